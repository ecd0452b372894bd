package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
)

// moveJSON is the result of move, or without From of transfer.
type moveJSON struct {
	Shard client.ShardID `json:"shard"`
	From  string         `json:"from,omitempty"`
	To    string         `json:"to"`
}

func moveCommand(a *app) *cobra.Command {
	var from, to string
	cmd := &cobra.Command{
		Use:   "move SHARD --from NODE --to NODE",
		Short: "Move one replica of a shard to another node",
		Long: `Move one replica of a shard to another node, and return when that is done.
The shard serves throughout. NODE is an id or an address.`,
		Example: `  shardctl move 2 --from n1 --to n4
  shardctl move 2 --from 127.0.0.1:7400 --to 127.0.0.1:7403`,
		Args: cli.Operands(1, 1),
		RunE: a.changing(withOperands(shardOperand, a.job, func(ctx context.Context, db *client.Client, shard client.ShardID) error {
			return a.move(ctx, db.Admin(), shard, from, to)
		})),
	}
	cmd.Flags().StringVar(&from, "from", "", "the `node` that gives its replica up")
	cmd.Flags().StringVar(&to, "to", "", "the `node` that gets one")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("from"), cmd.MarkFlagRequired("to")))
	return cmd
}

// move moves a replica, and waits for as long as its shard has a leader.
func (a *app) move(ctx context.Context, admin *client.Admin, shard client.ShardID, fromArg, toArg string) error {
	ids, err := a.findNodes(ctx, admin, fromArg, toArg)
	if err != nil {
		return err
	}
	from, to := ids[0], ids[1]
	shown := startProgress(fmt.Sprintf("moving shard %d from %v to %v", shard, from, to))
	defer shown.finish()
	err = a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
		ask := admin.Shards
		if shard == meta.SystemShard {
			ask = admin.SystemShards
		}
		go a.resetWhileLed(ctx, stall, ask, func(s client.Shard) bool { return s.ID == shard })
		return admin.Move(ctx, shard, from, to)
	})
	if err != nil {
		return err
	}
	return a.out.result(moveJSON{Shard: shard, From: from.String(), To: to.String()},
		fmt.Sprintf("ok, shard %d moved from %v to %v", shard, from, to))
}

func transferCommand(a *app) *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:     "transfer SHARD --to NODE",
		Short:   "Hand a shard's leadership to another of its replicas",
		Long:    "Hand a shard's leadership to another of its replicas. NODE is an id or an address.",
		Example: "  shardctl transfer 2 --to n3",
		Args:    cli.Operands(1, 1),
		RunE: a.changing(withOperands(shardOperand, a.call, func(ctx context.Context, db *client.Client, shard client.ShardID) error {
			ids, err := a.findNodes(ctx, db.Admin(), to)
			if err != nil {
				return err
			}
			if err := db.Admin().Transfer(ctx, shard, ids[0]); err != nil {
				return err
			}
			return a.out.result(moveJSON{Shard: shard, To: ids[0].String()}, fmt.Sprintf("ok, %v leads shard %d", ids[0], shard))
		})),
	}
	cmd.Flags().StringVar(&to, "to", "", "the `node` that is to lead")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	return cmd
}
