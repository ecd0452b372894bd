package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

// backupJSON is a backup as backup and restore print it with --json.
type backupJSON struct {
	ID       string    `json:"id"`
	Taken    time.Time `json:"taken"`
	Revision int64     `json:"revision"`
	Keys     int64     `json:"keys"`
	Bytes    int64     `json:"bytes"`
	Shards   int       `json:"shards"`
	Grants   int       `json:"grants"`
}

func backupCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup DIR",
		Short: "Write one snapshot of the whole cluster to a directory",
		Long: `Write one snapshot of the whole cluster to a directory on this machine: keys, expiries, settings, grants and boundaries.
The cluster serves as usual meanwhile. DIR is made if need be, and must not hold a backup. Only you can read the files.
It refuses a cluster whose restore has not finished.`,
		Example: `  shardctl backup backups/$(date +%F)
  shardctl restore backups/2027-01-31 --verify`,
		Args: cli.Operands(1, 1),
		RunE: a.changing(func(args []string) error {
			return a.jobWithProgress(func(ctx context.Context, admin *client.Admin, report func(client.Progress)) error {
				b, err := admin.Backup(ctx, args[0], report)
				if err != nil {
					return err
				}
				return a.out.result(backupJSON(b), "ok, backed up "+describeBackup(b))
			})
		}),
	}
}

func describeBackup(b client.Backup) string {
	return fmt.Sprintf("%s in %s, %s, as of revision %d (%s)", countKeys(b.Keys), english.Plural(b.Shards, "shard", ""),
		humanize.IBytes(uint64(b.Bytes)), b.Revision, b.Taken.Format(time.RFC3339))
}

// restoredJSON is the result of restore.
type restoredJSON struct {
	Keys     int64      `json:"keys"`
	Revision int64      `json:"revision"`
	Backup   backupJSON `json:"backup"`
	Notes    []string   `json:"notes,omitempty"`
}

func restoreCommand(a *app) *cobra.Command {
	var verify, abandon bool
	cmd := &cobra.Command{
		Use:   "restore {DIR | --abandon}",
		Short: "Load a backup into an empty cluster of any size",
		Long: `Check a backup, then load it into a cluster of any size that is initialised and holds no keys.
Keys get new revisions, and reads and watches from before are told that their history is gone.
It lets nobody in: another cluster's grants are withheld until 'shardctl reinstate'.
If it fails part of the way it exits 4; run it again before anything else writes to the cluster.
Until it has finished, or you --abandon it, status says so and backup refuses.`,
		Example: `  shardctl restore backups/2027-01-31
  shardctl restore backups/2027-01-31 --verify
  shardctl restore --abandon`,
		Args: func(cmd *cobra.Command, args []string) error {
			if abandon {
				return cli.Operands(0, 0)(cmd, args)
			}
			return cli.Operands(1, 1)(cmd, args)
		},
	}
	cmd.Flags().BoolVar(&verify, "verify", false, "only check the backup, with no cluster")
	cmd.Flags().BoolVar(&abandon, "abandon", false, "give up a restore that has not finished, and keep the keys as they are")
	cmd.MarkFlagsMutuallyExclusive("verify", "abandon")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case verify:
			return a.reading(a.verify)(cmd, args)
		case abandon:
			return a.changing(a.abandonRestore)(cmd, args)
		default:
			return a.changing(a.restore)(cmd, args)
		}
	}
	return cmd
}

// verify checks a backup's files, with no cluster.
func (a *app) verify(args []string) error {
	ctx, stop := cli.Interruptible()
	defer stop()
	shown := startProgress(string(client.StageVerifying))
	b, err := client.VerifyBackup(ctx, args[0], func(p client.Progress) { shown.set(describeProgress(p)) })
	shown.finish()
	if err != nil {
		return err
	}
	return a.out.result(backupJSON(b), "ok, the backup is whole: "+describeBackup(b))
}

func (a *app) restore(args []string) error {
	return a.jobWithProgress(func(ctx context.Context, admin *client.Admin, report func(client.Progress)) error {
		done, err := admin.Restore(ctx, args[0], report)
		if err != nil {
			return err
		}
		summary := fmt.Sprintf("ok, restored %s; history begins at revision %d", describeBackup(done.Backup), done.Revision)
		words := strings.Join(append([]string{summary}, done.Notes...), "\nnote: ")
		return a.out.result(restoredJSON{done.Backup.Keys, done.Revision, backupJSON(done.Backup), done.Notes}, escapeControls(words))
	})
}

func (a *app) abandonRestore([]string) error {
	return a.jobWithProgress(func(ctx context.Context, admin *client.Admin, report func(client.Progress)) error {
		abandoned, err := admin.AbandonRestore(ctx, report)
		if err != nil {
			return err
		}
		words := "no restore is unfinished; nothing was changed"
		if abandoned {
			words = "ok, the restore is given up, and the keys stay as they are"
		}
		return a.out.result(map[string]bool{"abandoned": abandoned}, words)
	})
}
