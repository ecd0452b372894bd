package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

// restoredJSON is the result of restore.
type restoredJSON struct {
	Keys     int64      `json:"keys"`
	Revision int64      `json:"revision"`
	Backup   backupJSON `json:"backup"`
	Notes    []string   `json:"notes,omitempty"`
}

func restoreCommand(a *app) *cobra.Command {
	var verify, abandon bool
	var keys rangeFlags
	cmd := &cobra.Command{
		Use:   "restore {FULL [INCREMENT...] | --abandon}",
		Short: "Load a backup into an empty cluster, or one range of it into any",
		Long: `Check a full backup and its increments, then load them into a cluster of any size that is initialised and holds no keys.
Each is a directory, a file, or - for standard input, which is kept in $TMPDIR meanwhile.
Keys get new revisions, and reads and watches from before are told that their history is gone.
It lets nobody in: another cluster's grants are withheld until 'shardctl reinstate'.
With --prefix, --from or --to only that range must be empty, and nothing else in the cluster changes.
If it fails part of the way it exits 4; run it again before anything else writes to its keys.
Until it has finished, or you --abandon it, status says so and backup refuses.`,
		Example: `  shardctl restore backups/monday backups/tuesday
  shardctl restore backups/monday --verify
  shardctl restore backups/monday --prefix users/
  aws s3 cp s3://bucket/monday - | shardctl restore -
  shardctl restore --abandon`,
		Args: func(cmd *cobra.Command, args []string) error {
			if abandon {
				return cli.Operands(0, 0)(cmd, args)
			}
			return cli.Operands(1, math.MaxInt)(cmd, args)
		},
	}
	keys.add(cmd)
	cmd.Flags().BoolVar(&verify, "verify", false, "only check the backups, with no cluster")
	cmd.Flags().BoolVar(&abandon, "abandon", false, "stop a restore that has not finished, and keep the keys as they are")
	cmd.MarkFlagsMutuallyExclusive("verify", "abandon")
	for _, bound := range []string{"prefix", "from", "to"} {
		cmd.MarkFlagsMutuallyExclusive("abandon", bound)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case verify:
			return a.reading(a.verify)(cmd, args)
		case abandon:
			return a.changing(a.abandonRestore)(cmd, args)
		case namesRange(cmd):
			return a.changing(func(args []string) error { return a.restoreRange(keys, args) })(cmd, args)
		default:
			return a.changing(a.restore)(cmd, args)
		}
	}
	return cmd
}

// backupChain checks the names of a full backup and its increments.
func (a *app) backupChain(names []string) (chain []client.BackupSource, err error) {
	for i, name := range names {
		if name == "-" && slices.Contains(names[:i], name) {
			return nil, badInput("- is named twice; name it once, and send the backups through it one after another")
		}
		source, err := a.backupSource(name, "shardctl restore -")
		if err != nil {
			return nil, err
		}
		chain = append(chain, source)
	}
	return chain, nil
}

// verify checks a chain of backups, with no cluster. It prints a result for each.
func (a *app) verify(names []string) error {
	chain, err := a.backupChain(names)
	if err != nil {
		return err
	}
	ctx, stop := cli.Interruptible()
	defer stop()
	shown := startProgress(string(client.StageVerifying))
	backups, err := client.VerifyChain(ctx, chain, func(p client.Progress) { shown.set(describeProgress(p)) })
	shown.finish()
	for _, b := range backups {
		if err := a.out.result(backupJSON(b), "ok, the backup is whole: "+describeBackup(b)); err != nil {
			return err
		}
	}
	return err
}

func (a *app) restore(names []string) error {
	chain, err := a.backupChain(names)
	if err != nil {
		return err
	}
	return a.jobWithProgress(func(ctx context.Context, admin *client.Admin, report func(client.Progress)) error {
		done, err := admin.RestoreChain(ctx, chain, report)
		if err != nil {
			return err
		}
		what := describeBackup(done.Backup)
		if done.Backup.Previous != "" {
			what = countKeys(done.Keys) + " " + asOf(done.Backup)
		}
		return a.printRestored(done, fmt.Sprintf("%s; history begins at revision %d", what, done.Revision))
	})
}

func (a *app) restoreRange(flags rangeFlags, names []string) error {
	keys, err := flags.keyRange(a.out.notation)
	if err != nil {
		return err
	}
	if keys == (client.Range{}) {
		return badInput("an empty --prefix, --from or --to names all keys; to restore the whole cluster, leave it out")
	}
	chain, err := a.backupChain(names)
	if err != nil {
		return err
	}
	return a.jobWithProgress(func(ctx context.Context, admin *client.Admin, report func(client.Progress)) error {
		done, err := admin.RestoreRange(ctx, keys, chain, report)
		if err != nil {
			return err
		}
		if done.Keys == 0 {
			done.Notes = append(done.Notes, "the backup has no key in that range")
		}
		return a.printRestored(done, countKeys(done.Keys)+" "+asOf(done.Backup))
	})
}

func (a *app) printRestored(done client.Restored, what string) error {
	words := strings.Join(append([]string{"ok, restored " + what}, done.Notes...), "\nnote: ")
	return a.out.result(restoredJSON{done.Keys, done.Revision, backupJSON(done.Backup), done.Notes}, escapeControls(words))
}

func (a *app) abandonRestore([]string) error {
	return a.jobWithProgress(func(ctx context.Context, admin *client.Admin, report func(client.Progress)) error {
		abandoned, err := admin.AbandonRestore(ctx, report)
		if err != nil {
			return err
		}
		words := "no restore is unfinished, and no key was changed; if one is still checking its backups, it will stop"
		if abandoned {
			words = "ok, the restore is given up, and the keys stay as they are"
		}
		return a.out.result(map[string]bool{"abandoned": abandoned}, words)
	})
}
