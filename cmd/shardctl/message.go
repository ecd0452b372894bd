package main

import (
	"context"
	"regexp"
	"strconv"
	"strings"
)

// forPeople makes a message fit for standard error: it drops Go's words about contexts, and escapes control characters.
func forPeople(message string) string { return escapeControls(withoutContexts(message, "interrupted")) }

// contextWords matches what Go and gRPC say of an ended context. It also matches quoted text, so that a key which holds
// those words is passed over.
var contextWords = regexp.MustCompile(`"(?:[^"\\]|\\.)*"| \[context [a-z ]+\]|context canceled|context deadline exceeded`)

// withoutContexts replaces what Go says of a context that has ended, which tells nothing to somebody at a shell.
func withoutContexts(message, cancelled string) string {
	return contextWords.ReplaceAllStringFunc(message, func(words string) string {
		switch {
		case words[0] == '"':
			return words
		case words == context.Canceled.Error():
			return cancelled
		case words == context.DeadlineExceeded.Error():
			return "timed out"
		default:
			return "" // It is gRPC's echo of the same.
		}
	})
}

func unprintable(r rune) bool { return !strconv.IsPrint(r) }

// escapeControls makes a message safe for a terminal, whatever bytes it quotes. Its lines and tabs stay.
func escapeControls(message string) string {
	var escaped strings.Builder
	for _, r := range message {
		if unprintable(r) && r != '\n' && r != '\t' {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
