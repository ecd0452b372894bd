package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

func mergeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "merge KEY",
		Short: "Remove the boundary at a key, joining two shards",
		Long: `Remove the boundary at a key, so that the two shards which meet there become one.
If they are on different nodes, the smaller one's replicas are moved first. Both serve throughout.
A merged shard that is too large or too hot is split again, unless the setting balance is off.`,
		Example: "  shardctl merge m",
		Args:    cli.Operands(1, 1),
		RunE: a.changing(func(args []string) error {
			key, err := a.out.parseKey(args[0])
			if err != nil {
				return err
			}
			return a.job(func(ctx context.Context, db *client.Client) error { return a.merge(ctx, db.Admin(), key) })
		}),
	}
}

func (a *app) merge(ctx context.Context, admin *client.Admin, key string) error {
	shown := startProgress("merging the shards at " + a.out.show(key))
	defer shown.finish()
	err := a.watched(ctx, func(ctx context.Context, stall *time.Timer) error {
		go a.resetWhileLed(ctx, stall, admin.Shards, func(s client.Shard) bool { return s.Range.Start == key || s.Range.End == key })
		return admin.Merge(ctx, key)
	})
	if err != nil {
		return err
	}
	return a.out.result(map[string]bool{"merged": true}, "ok, the boundary at "+a.out.show(key)+" is gone")
}
