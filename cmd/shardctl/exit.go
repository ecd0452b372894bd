package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
)

// exitCode is shardctl's exit status. The root command's help lists the meanings.
type exitCode int

const (
	exitDone exitCode = iota
	// exitNo is a negative answer: the key is absent, the condition false or the cluster unhealthy.
	exitNo
	exitBadInput
	// exitUnchanged is a failure that is known to have changed nothing.
	exitUnchanged
	// exitMaybeChanged is a failure after which the change may have been made, whole or in part.
	exitMaybeChanged
)

// failure is an error whose exit code is decided.
type failure struct {
	error
	code exitCode
}

func (f failure) Unwrap() error { return f.error }

// withCode gives an error its exit code. It returns nil for nil.
func withCode(code exitCode, err error) error {
	if err == nil {
		return nil
	}
	return failure{err, code}
}

// badInput makes an error with exit code 2.
func badInput(format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), exitBadInput}
}

// childExit is the exit code of a command that lock ran. That command has said for itself what went wrong.
type childExit exitCode

func (p childExit) Error() string { return fmt.Sprintf("the command exited with %d", int(p)) }

// explainCompacted turns ErrCompacted into bad input if --at asked for a revision older than the history. A read without
// --at has only failed.
func explainCompacted(at int64, err error) error {
	if at != 0 && errors.Is(err, client.ErrCompacted) {
		return badInput("%w; give a later --at ('shardctl status' shows how far back the history goes)", err)
	}
	return err
}

// classify gives an error its exit code.
func classify(err error) error {
	switch {
	case err == nil, errors.As(err, &failure{}):
		return err
	case errors.Is(err, client.ErrUnknownOutcome):
		return failure{err, exitMaybeChanged}
	case errors.Is(err, client.ErrNotFound), errors.Is(err, client.ErrConditionFailed):
		return failure{err, exitNo}
	case errors.Is(err, client.ErrTooLarge), errors.Is(err, client.ErrInvalid):
		return failure{err, exitBadInput}
	default:
		return failure{err, exitUnchanged}
	}
}

// report prints what went wrong, if anything. An error with no exit code is cobra's, about the command line.
func report(w io.Writer, cmd *cobra.Command, err error) exitCode {
	if err == nil {
		return exitDone
	}
	if code, ok := errors.AsType[childExit](err); ok {
		return exitCode(code)
	}
	message := forPeople(strings.TrimSpace(err.Error()))
	if f, ok := errors.AsType[failure](err); ok {
		fmt.Fprintf(w, "shardctl: %s\n", message)
		return f.code
	}
	fmt.Fprintf(w, "shardctl: %s\nRun '%s --help' for usage and examples.\n", message, cmd.CommandPath())
	return exitBadInput
}

// runFunc is cobra's type for the body of a command.
type runFunc = func(cmd *cobra.Command, args []string) error

// reading makes the body of a command that changes nothing.
func (a *app) reading(run func(args []string) error) runFunc { return a.body(run, exitUnchanged) }

// changing makes the body of a command that has made its change by the time it prints.
func (a *app) changing(run func(args []string) error) runFunc { return a.body(run, exitMaybeChanged) }

// body runs a command and flushes its output. unprinted is the exit code if the command succeeds and its result cannot be
// printed.
func (a *app) body(run func(args []string) error, unprinted exitCode) runFunc {
	return func(_ *cobra.Command, args []string) error {
		err := run(args)
		// A buffered writer keeps its first error, so this also reports any that run met.
		printErr := a.out.Flush()
		if err != nil && !errors.Is(err, printErr) {
			return classify(err)
		}
		return printFailure(printErr, unprinted)
	}
}

// printFailure gives an error of standard output an exit code. A closed pipe is no failure, since readers such as head
// leave early.
func printFailure(err error, code exitCode) error {
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return failure{fmt.Errorf("cannot print the result: %w", err), code}
}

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
