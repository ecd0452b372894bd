// Command shardctl reads and writes a shardd cluster's keys, and looks after its shards.
// It holds flags and output only; package client does the work.
//
// Each command has a file of its name, or shares one with its kin: put, get, del, add and renew are in keys.go, merge is
// with split, transfer with move, decommission with nodes, and the access commands are in grants.go and
// bars.go. main.go lists the commands. The other files are what the commands share:
//
//   - app.go connects, and applies --timeout to short calls. progress.go shows long jobs, and applies --timeout to those.
//   - flags.go, operands.go and input.go read the command line and standard input.
//   - output.go prints results, for people or as JSON.
//   - exit.go turns an error into an exit code and a message.
package main

import (
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/version"
)

func main() {
	if os.Args[0] == guardName {
		runGuard()
		return
	}
	// A reader that leaves early, as head does, then shows up as EPIPE, which is no failure.
	// Ignoring the signal would do that too, but the command that lock runs would inherit it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(int(invoke(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)))
}

// invoke runs one command line, and returns its exit code. Tests call it in place of main.
func invoke(args []string, stdin, stdout *os.File, stderr io.Writer) exitCode {
	root := rootCommand(&app{in: stdin, out: newOutput(stdout)})
	root.SetArgs(protectNegativeNumbers(root, args))
	cmd, err := root.ExecuteC()
	return report(stderr, cmd, err)
}

// rootCommand declares the global flags, and lists every command.
func rootCommand(a *app) *cobra.Command {
	root := cli.Root(&cobra.Command{
		Use:   "shardctl",
		Short: "Read and write a shardd cluster's keys, and look after its shards",
		Long: `shardctl reads and writes a shardd cluster's keys, and looks after its shards.

Exit codes:
  0  done
  1  the answer is no: key absent, condition false, cluster unhealthy, replicas differ
  2  wrong usage or bad input
  3  failed, and nothing was changed
  4  failed, and the change may have been made, whole or (for a long job) in part`,
		Example: `  shardctl put greeting hello
  shardctl get greeting
  shardctl --endpoints db1:7400,db2:7400 status`,
	}, "  shardctl help scan")
	flags := root.PersistentFlags()
	flags.StringVar(&a.endpoints, "endpoints", defaultEndpoints(),
		"`addresses` of nodes, with commas between; one live node is enough ($"+endpointsVariable+")")
	flags.StringVar(&a.certs, "certs", defaultCerts(),
		"`directory` with ca.crt, tls.crt and tls.key, for a cluster that uses TLS ($"+certsVariable+")")
	flags.DurationVar(&a.timeout, "timeout", 10*time.Second, "limit for one call; a long job may take any time while it makes progress")
	flags.BoolVar(&a.out.json, "json", false, "print each result as one JSON object on a line")
	flags.BoolVar((*bool)(&a.out.notation), "hex", false, "read and show keys and values in hexadecimal (JSON output stays as it is)")

	addGroup(root, &cobra.Group{ID: "data", Title: "Data:"},
		putCommand(a), getCommand(a), delCommand(a), addCommand(a), scanCommand(a), duCommand(a),
		txnCommand(a), revisionCommand(a), rewindCommand(a), watchCommand(a), renewCommand(a), lockCommand(a), importCommand(a))
	addGroup(root, &cobra.Group{ID: "cluster", Title: "Cluster:"},
		initCommand(a), statusCommand(a), topCommand(a), nodesCommand(a), shardsCommand(a), locateCommand(a),
		splitCommand(a), mergeCommand(a), moveCommand(a), transferCommand(a), decommissionCommand(a), configCommand(a))
	addGroup(root, &cobra.Group{ID: "backup", Title: "Backup:"}, backupCommand(a), restoreCommand(a))
	addGroup(root, &cobra.Group{ID: "repair", Title: "Repair:"}, checkCommand(a), compactCommand(a), recoverCommand(a))
	addGroup(root, &cobra.Group{ID: "access", Title: "Access:"}, certsCommand(a), grantCommand(a), revokeCommand(a), grantsCommand(a),
		reinstateCommand(a), barCommand(a), unbarCommand(a), barsCommand(a))
	root.AddCommand(benchCommand(a), completionCommand(a), versionCommand(a))
	return root
}

func addGroup(root *cobra.Command, group *cobra.Group, commands ...*cobra.Command) {
	root.AddGroup(group)
	for _, cmd := range commands {
		cmd.GroupID = group.ID
		root.AddCommand(cmd)
	}
}

func versionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print shardctl's version; the nodes command shows the nodes' versions",
		Example: "  shardctl version",
		Args:    cli.Operands(0, 0),
		RunE: a.reading(func([]string) error {
			return a.out.result(map[string]string{"version": version.String()}, "shardctl "+version.String())
		}),
	}
}

// completionCommand replaces cobra's own, which exits 0 when it is given an unknown shell.
func completionCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print the completion script for bash, zsh, fish or powershell",
		Example: `  source <(shardctl completion bash)
  shardctl completion fish > ~/.config/fish/completions/shardctl.fish`,
		Args:      cli.Operands(1, 1),
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
	}
	cmd.RunE = a.reading(func(args []string) error {
		switch root := cmd.Root(); args[0] {
		case "bash":
			return root.GenBashCompletionV2(a.out, true)
		case "zsh":
			return root.GenZshCompletion(a.out)
		case "fish":
			return root.GenFishCompletion(a.out, true)
		case "powershell":
			return root.GenPowerShellCompletionWithDesc(a.out)
		default:
			return badInput("there is no completion for %q: choose one of %v", args[0], cmd.ValidArgs)
		}
	})
	return cmd
}
