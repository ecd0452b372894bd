// Package expect holds the few assertions that the tests of every package share. It imports nothing from this module,
// so any package's tests can use it.
package expect

import (
	"errors"
	"strings"
	"testing"
)

// NoError ends the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Error ends the test unless errors.Is(err, want), and fails it for each of the words that the message lacks.
func Error(t testing.TB, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("the error is %v, want %v", err, want)
	}
	ErrorSaying(t, err, words...)
}

// ErrorSaying fails the test for each of the words that is not in the message of err. A nil error has no words.
func ErrorSaying(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("the error is %v; want it to say %q", err, word)
		}
	}
}

// Equal fails the test if got differs from want. The message calls the value what.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

// Must returns the result of a call that cannot fail in a test's setup, and panics if the call did fail.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
