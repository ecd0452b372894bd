package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
)

type exitCode int

const (
	exitDone exitCode = iota
	exitNo
	exitBadInput
	exitUnchanged
	exitMaybeChanged
)

// failure is an error whose exit code is decided.
type failure struct {
	error
	code exitCode
}

func (f failure) Unwrap() error { return f.error }

func badInput(format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), exitBadInput}
}

// passedOn is the exit code of a command that shardctl ran, and that has said for itself what went wrong.
type passedOn exitCode

func (p passedOn) Error() string { return fmt.Sprintf("the command exited with %d", int(p)) }

// blameAt makes bad input of an --at that is older than the history. Without one, a read only failed.
func blameAt(at int64, err error) error {
	if at != 0 && errors.Is(err, client.ErrCompacted) {
		return badInput("%w; give a later --at ('shardctl config get history' shows how long the past is kept)", err)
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
	if code, ok := errors.AsType[passedOn](err); ok {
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

// printFailure judges an error of standard output. A reader that has left is none.
func printFailure(err error, code exitCode) error {
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return failure{fmt.Errorf("cannot print the result: %w", err), code}
}
