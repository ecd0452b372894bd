// Package cli holds what shardd and shardctl share: they answer a wrong command line alike, and better than cobra does
// by itself, and they stop alike on a signal.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardd/shardd/internal/version"
)

// Root prepares a program's root command. Its caller prints the errors.
func Root(root *cobra.Command, helpExample string) *cobra.Command {
	root.Version = version.String()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return ExplainFlag(err) })
	root.SetHelpCommand(helpCommand(helpExample))
	return root
}

// expected has the types of flag whose parsers speak in Go's terms.
var expected = map[string]string{
	"bool":     "give true or false, or the flag alone",
	"int":      "give a whole number",
	"duration": "give a time with its unit, such as 500ms, 10s or 5m",
}

// ExplainFlag says what a flag takes, if err is about its value.
func ExplainFlag(err error) error {
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	flag := invalid.GetFlag()
	return fmt.Errorf("--%s cannot be %q: %s", flag.Name, invalid.GetValue(), cmp.Or(expected[flag.Value.Type()], invalid.Unwrap().Error()))
}

// Operands checks the number of arguments, and shows the expected ones if it is wrong.
func Operands(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("too few arguments for: %s", cmd.UseLine())
		case len(args) > most:
			return fmt.Errorf("argument %q is one too many for: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}

// helpCommand replaces cobra's own, which exits 0 when it is given an unknown command.
func helpCommand(example string) *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]",
		Short:   "Explain a command",
		Example: example,
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, _, err := cmd.Root().Find(args)
			if err != nil {
				return fmt.Errorf("no help: %w", err)
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}

// Interruptible returns a context that ends at the first Ctrl-C or SIGTERM, so that the program can stop in order and
// say what became of its work. A second signal kills the program, in case stopping hangs.
func Interruptible() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
