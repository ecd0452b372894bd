package main

import (
	"context"
	"fmt"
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
