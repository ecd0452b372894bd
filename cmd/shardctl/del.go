package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// deletionJSON is the result of deleting a range.
type deletionJSON struct {
	Deleted  int64 `json:"deleted"`
	Revision int64 `json:"revision"`
}

func delCommand(a *app) *cobra.Command {
	var (
		condition writeFlags
		bounds    rangeFlags
		all       bool
	)
	cmd := &cobra.Command{
		Use:   "del {KEY | --prefix P | --from A --to B | --all}",
		Short: "Delete a key or a range; it is no error if there is none",
		Long: `Delete a key or a range; it is no error if there is none.
A range of any size goes in atomic pieces of a few thousand keys, in order. If that fails part of the way, or makes no
progress for --timeout, it exits 4, and running it again deletes the rest.`,
		Example: `  shardctl del greeting
  shardctl del owner --if-revision 1798761600000123
  shardctl del --prefix sessions/
  shardctl del --from logs/2025 --to logs/2026`,
		Args: cli.Operands(0, 1),
	}
	condition.addIfRevision(cmd, "delete KEY only if it has this `revision`")
	bounds.add(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "delete every key in the cluster")
	cmd.RunE = a.changing(func(args []string) error {
		switch one, some := len(args) == 1, namesRange(cmd); {
		case !exactlyOne(one, some, all):
			return badInput("give exactly one of: a KEY, --prefix, --from with --to, or --all")
		case one:
			return a.deleteKey(args[0], condition)
		case condition.ifRevision != nil:
			return badInput("--if-revision applies to one KEY, not to a range")
		case all:
			return a.deleteRange(client.Range{})
		}
		keys, err := bounds.keyRange(a.out.notation)
		if err != nil {
			return err
		}
		// A shell variable that is not set must not widen a deletion.
		if keys.Start == "" || keys.End == "" && bounds.prefix == "" {
			return badInput("a deletion needs a --prefix that is not empty, or both --from and --to; to delete every key, say --all")
		}
		return a.deleteRange(keys)
	})
	return cmd
}

func (a *app) deleteKey(typed string, condition writeFlags) error {
	key, err := a.out.parseKey(typed)
	if err != nil {
		return err
	}
	return a.writeAndPrint(func(ctx context.Context, db *client.Client) (int64, error) {
		return db.Delete(ctx, key, condition.options()...)
	})
}

// deleteRange deletes a range in pieces, for as long as it makes progress.
func (a *app) deleteRange(keys client.Range) error {
	keys.End = cmp.Or(keys.End, client.KeyMax)
	return a.job(func(ctx context.Context, db *client.Client) error {
		shown := startProgress("deleting")
		defer shown.finish()
		var done client.Deletion
		err := a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
			return db.DeleteRangeWithProgress(ctx, keys, func(d client.Deletion) {
				done = d
				stall.Reset(a.timeout)
				shown.set("deleted " + countKeys(d.Deleted))
			})
		})
		if errors.Is(err, client.ErrUnknownOutcome) {
			return fmt.Errorf("the range may be deleted in part: %w", err)
		}
		if err != nil {
			return err
		}
		return a.out.result(deletionJSON(done), fmt.Sprintf("ok, deleted %s, revision %d", countKeys(done.Deleted), done.Revision))
	})
}
