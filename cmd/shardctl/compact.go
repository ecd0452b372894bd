package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

// compactionJSON is one node's result of compact.
type compactionJSON struct {
	ID          string `json:"id"`
	Done        bool   `json:"done"`
	BeforeBytes int64  `json:"before_bytes"`
	AfterBytes  int64  `json:"after_bytes"`
	Error       string `json:"error,omitempty"`
}

func compactCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "compact",
		Short: "Give unused disk space back on every node",
		Long: `Give unused disk space back on every node, and show what each took before and after.
It drops all history that is older than the history setting, so no rewind or read can then go further back than that.
Calls go on meanwhile. It is safe on a full disk, and safe to interrupt and to repeat.

Nodes do this by themselves when much has been deleted, or when their disk is nearly full.`,
		Example: `  shardctl compact
  shardctl compact --json`,
		Args: cli.Operands(0, 0),
		RunE: a.changing(connected(a.job, func(ctx context.Context, db *client.Client, _ []string) error {
			shown := startProgress("compacting")
			nodes, err := db.Admin().Compact(ctx, func(nodes []client.Compaction) { shown.set(compactionProgress(nodes)) })
			shown.finish()
			if len(nodes) == 0 {
				return err
			}
			return cmp.Or(err, list(a.out, nodes, compactionObject, []string{"NODE", "BEFORE", "AFTER", "FREED", "STATE"}, compactionCells))
		})),
	}
}

// compactionProgress words the state of all nodes: MVCC GC comes first, and then the rewriting of files.
func compactionProgress(nodes []client.Compaction) string {
	var cleaning int
	var share float64
	var freed int64
	for _, n := range nodes {
		cleaning += n.Cleaning
		share += n.Share
		freed += n.BeforeBytes - n.AfterBytes
	}
	if cleaning > 0 {
		return "compacting: cleaning up " + english.Plural(cleaning, "replica", "")
	}
	return fmt.Sprintf("compacting: %.0f%%, %s freed", 100*share/float64(len(nodes)), sizeCell(freed))
}

func compactionObject(c client.Compaction) compactionJSON {
	object := compactionJSON{ID: c.Node.String(), Done: c.Done, BeforeBytes: c.BeforeBytes, AfterBytes: c.AfterBytes}
	if c.Err != nil {
		object.Error = c.Err.Error()
	}
	return object
}

func compactionCells(c client.Compaction) []string {
	state := "done"
	if !c.Done {
		state = "unfinished"
	}
	return []string{c.Node.String(), sizeCell(c.BeforeBytes), sizeCell(c.AfterBytes), sizeCell(c.BeforeBytes - c.AfterBytes), state}
}
