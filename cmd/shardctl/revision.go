package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
)

func revisionCommand(a *app) *cobra.Command {
	var bounds rangeFlags
	var past when
	parse := func([]string) (client.Range, error) { return bounds.keyRange(a.out.notation) }
	cmd := &cobra.Command{
		Use:   "revision",
		Short: "Print a revision at or above every acknowledged write, for --at and watch",
		Long: `Print a revision at or above every acknowledged write, for --at and watch --after.
Given a range, it asks only that range's shards, and speaks only for them. Given --at, it prints the revision of that time.`,
		Example: `  r=$(shardctl revision --prefix users/)
  shardctl scan --prefix users/ --at $r && shardctl watch --prefix users/ --after $r
  shardctl revision --at -20m`,
		Args: cli.Operands(0, 0),
		RunE: a.reading(withOperands(parse, a.call, func(ctx context.Context, db *client.Client, keys client.Range) error {
			revision, err := a.revisionOf(ctx, db, past)
			if err == nil && revision == 0 {
				revision, err = db.Revision(ctx, keys)
			}
			if err != nil {
				return err
			}
			return a.out.result(rowJSON{Revision: revision}, strconv.FormatInt(revision, 10))
		})),
	}
	bounds.add(cmd)
	past.add(cmd, "at", "print the revision that the cluster had at")
	return cmd
}
