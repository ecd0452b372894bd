package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

func decommissionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "decommission NODE",
		Short: "Move everything off a node, live or dead, and retire its id",
		Long: `Move everything off a node, live or dead, and retire its id. This cannot be undone.
It is refused if fewer nodes would remain than a shard has replicas. NODE is an id or an address.

It waits for as long as that takes, and says what blocks it. The cluster carries on if it is interrupted, and running it
again waits for the end. A node that is running then stops by itself, and its directory can be deleted.`,
		Example: "  shardctl decommission n4",
		Args:    cli.Operands(1, 1),
		RunE:    a.changing(connected(a.job, a.decommission)),
	}
}

// decommission drains and retires a node. No --timeout applies to that, since the cluster says what blocks it.
func (a *app) decommission(ctx context.Context, db *client.Client, args []string) error {
	ids, err := a.findNodes(ctx, db.Admin(), args[0])
	if err != nil {
		return err
	}
	node := ids[0]
	shown := startProgress(fmt.Sprintf("decommissioning %v", node))
	defer shown.finish()
	err = db.Admin().Decommission(ctx, node, func(p client.DecommissionProgress) {
		if p.Blocked != "" {
			shown.waiting(p.Blocked)
		} else {
			shown.set(fmt.Sprintf("decommissioning %v: %s left (%s)",
				node, english.Plural(p.Replicas, "replica", ""), sizeCell(p.Bytes)))
		}
	})
	if err != nil {
		return err
	}
	return a.out.result(map[string]string{"id": node.String(), "state": string(client.NodeRetired)},
		fmt.Sprintf("ok, %v is retired, and its directory can be deleted", node))
}
