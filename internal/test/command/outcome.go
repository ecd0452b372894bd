// Package command checks what a run of shardctl or shardd left behind. The tests of cmd/shardctl, which run it within
// their own process, share these checks with e2e, which runs the built programs.
package command

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// Outcome is a command that has ended. Code is the type of its exit code.
type Outcome[Code ~int] struct {
	T *testing.T
	// Line names the command in the messages of failures.
	Line           string
	Code           Code
	Stdout, Stderr string
}

// jargon is what no message may show: a gRPC status, a stack trace, or Go's words for an ended context or a bad number.
var jargon = regexp.MustCompile(`rpc error|goroutine \d|context canceled|deadline exceeded|strconv\.`)

// Want checks the exit code, and that standard error holds each of the words and no jargon.
func (o Outcome[Code]) Want(code Code, words ...string) Outcome[Code] {
	o.T.Helper()
	if o.Code != code {
		o.T.Fatalf("%s: exit %d, want %d\nstdout: %.500s\nstderr: %s", o.Line, o.Code, code, o.Stdout, o.Stderr)
	}
	for _, word := range words {
		if !strings.Contains(o.Stderr, word) {
			o.T.Errorf("%s: the message lacks %q: %s", o.Line, word, o.Stderr)
		}
	}
	if found := jargon.FindString(o.Stderr); found != "" {
		o.T.Errorf("%s: the message shows %q: %s", o.Line, found, o.Stderr)
	}
	return o
}

// Prints checks the whole of standard output.
func (o Outcome[Code]) Prints(want string) {
	o.T.Helper()
	if o.Stdout != want {
		o.T.Errorf("%s printed %.500q, want %.500q", o.Line, o.Stdout, want)
	}
}

// Printsf is Prints with a format.
func (o Outcome[Code]) Printsf(format string, args ...any) {
	o.T.Helper()
	o.Prints(fmt.Sprintf(format, args...))
}

// Shows checks that standard output holds each part, however it is spaced.
func (o Outcome[Code]) Shows(parts ...string) {
	o.T.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(o.Stdout), " "), part) {
			o.T.Errorf("%s did not print %q:\n%s", o.Line, part, o.Stdout)
		}
	}
}

// Objects decodes one JSON object from each line of standard output.
func Objects[T any, Code ~int](o Outcome[Code]) (all []T) {
	o.T.Helper()
	for line := range strings.Lines(o.Stdout) {
		var object T
		if err := json.Unmarshal([]byte(line), &object); err != nil {
			o.T.Fatalf("%s printed %q: %v", o.Line, line, err)
		}
		all = append(all, object)
	}
	return all
}

// Object decodes standard output, which must be one line of JSON.
func Object[T any, Code ~int](o Outcome[Code]) T {
	o.T.Helper()
	all := Objects[T](o)
	if len(all) != 1 {
		o.T.Fatalf("%s printed %d objects, want 1: %s", o.Line, len(all), o.Stdout)
	}
	return all[0]
}
