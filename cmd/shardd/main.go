// Command shardd runs one node of a shardd cluster, or a whole cluster to try things on.
//
// It holds flags only; package server runs the node. start.go and dev.go are the two commands. memory.go fits --memory
// to the machine, and paces the garbage collector.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/server"
)

const (
	// exitFailed is for a failure that another try may cure, so a supervisor should start the node again.
	exitFailed = 1
	// exitRefused is for a failure that will recur until the command line or the machine is changed.
	exitRefused = 2
)

func main() {
	// A node must keep running if the reader of its log goes away.
	signal.Ignore(syscall.SIGPIPE)
	ctx, _ := cli.Interruptible() // The signals stay caught until the process exits.
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// failure is an error that came after the command line was accepted.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// fail marks an error, if there is one, as a failure of the work and not a mistake in the command line.
func fail(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// run executes a command line until it is done or ctx ends, and returns the exit code.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintf(stderr, "shardd: %v\n", err)
	switch {
	case errors.Is(err, server.ErrConfig):
		return exitRefused
	case errors.As(err, &failure{}):
		return exitFailed
	case cmd == root:
		fmt.Fprintln(stderr, "Run 'shardd --help' for usage. To work with a running cluster, use shardctl.")
		return exitRefused
	default:
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitRefused
	}
}

func newRoot() *cobra.Command {
	root := cli.Root(&cobra.Command{
		Use:   "shardd",
		Short: "A sharded, replicated key-value store",
		Long: `shardd is a sharded, replicated key-value store. Use shardctl to work with a running cluster.

Every flag is also an environment variable: --data is SHARDD_DATA, --log-level is SHARDD_LOG_LEVEL. The flag wins.`,
		Example: `  shardd dev                  # a whole cluster on this machine
  shardd start --data data    # one node`,
	}, "  shardd help start")
	root.AddCommand(newDev(), newStart(), &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  shardd version",
		Args:    cli.Operands(0, 0),
		Run:     func(cmd *cobra.Command, _ []string) { cmd.Println("shardd", root.Version) },
	})
	addCompletion(root)
	return root
}

// addCompletion adds cobra's own completion command earlier than cobra would, so that it can be given examples.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	cmd, _, _ := root.Find([]string{"completion"})
	cmd.Example = "  source <(shardd completion bash)"
	// A command that cannot run has no arguments checked, and would exit 0 for an unknown shell.
	cmd.RunE = func(*cobra.Command, []string) error { return errors.New("name a shell: bash, zsh, fish or powershell") }
	for _, shell := range cmd.Commands() {
		shell.Example = fmt.Sprintf("  %s > shardd.%s", shell.CommandPath(), shell.Name())
	}
}

// readEnvironment sets each flag that the command line left out from its variable, unless that is empty.
func readEnvironment(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		name := "SHARDD_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed && err == nil {
			if invalid := cmd.Flags().Set(flag.Name, value); invalid != nil {
				err = fmt.Errorf("%s: %w", name, cli.ExplainFlag(invalid))
			}
		}
	})
	return err
}
