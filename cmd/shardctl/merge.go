package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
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
		RunE:    a.changing(withOperands(a.keyOperand, a.job, a.merge)),
	}
}

// merge removes the boundary at key, and waits for as long as both shards have leaders.
func (a *app) merge(ctx context.Context, db *client.Client, key string) error {
	shown := startProgress("merging the shards at " + a.out.show(key))
	defer shown.finish()
	err := a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
		go a.resetWhileLed(ctx, stall, db.Admin().Shards, func(s client.Shard) bool { return s.Range.Start == key || s.Range.End == key })
		return db.Admin().Merge(ctx, key)
	})
	if err != nil {
		return err
	}
	return a.out.result(map[string]bool{"merged": true}, "ok, the boundary at "+a.out.show(key)+" is gone")
}
