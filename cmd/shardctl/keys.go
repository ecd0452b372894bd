package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

func putCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put KEY [VALUE]",
		Short: "Store a value, from standard input if none is given",
		Example: `  shardctl put greeting hello
  shardctl put photos/cat.jpg < cat.jpg
  shardctl put owner alice --if-absent
  shardctl put sessions/42 alice --ttl 30m
  shardctl put --hex 00ff c0ffee
  shardctl put -- options --verbose`,
		Args: cli.Operands(1, 2),
	}
	var f writeFlags
	f.addTTL(cmd, "let the key expire after this `time`; without it, a put clears any expiry")
	f.addIfAbsent(cmd, "write only if the key does not exist")
	f.addIfRevision(cmd, "write only if the key has this `revision`; 0 means absent")
	cmd.MarkFlagsMutuallyExclusive("if-absent", "if-revision")
	cmd.RunE = a.changing(func(args []string) error {
		key, err := a.out.parseKey(args[0])
		if err != nil {
			return err
		}
		value, err := a.readValue(args[1:])
		if err != nil {
			return err
		}
		return a.writeAndPrint(func(ctx context.Context, db *client.Client) (int64, error) {
			return db.Put(ctx, key, value, f.options()...)
		})
	})
	return cmd
}

// writeAndPrint makes one write, and prints its revision.
func (a *app) writeAndPrint(do func(context.Context, *client.Client) (revision int64, err error)) error {
	return a.call(func(ctx context.Context, db *client.Client) error {
		revision, err := do(ctx, db)
		if err != nil {
			return err
		}
		return a.out.result(rowJSON{Revision: revision}, fmt.Sprintf("ok, revision %d", revision))
	})
}

func getCommand(a *app) *cobra.Command {
	var past when
	cmd := &cobra.Command{
		Use:   "get KEY",
		Short: "Print a value's bytes; a newline follows only on a terminal",
		Example: `  shardctl get greeting
  shardctl get photos/cat.jpg > cat.jpg
  shardctl get greeting --json    # with its revision, and its expiry if it has one
  shardctl get greeting --at 1798761600000123
  shardctl get greeting --at -20m`,
		Args: cli.Operands(1, 1),
		RunE: a.reading(withOperands(a.keyOperand, a.call, func(ctx context.Context, db *client.Client, key string) error {
			at, err := a.revisionOf(ctx, db, past)
			if err != nil {
				return err
			}
			kv, err := db.Get(ctx, key, client.At(at))
			if err != nil {
				return explainCompacted(at, err)
			}
			return printValue(a.out, kv)
		})),
	}
	past.addAt(cmd)
	return cmd
}

// printValue prints a value's exact bytes. It adds a newline only on a terminal, so that output can be redirected to a
// file.
func printValue(out *output, kv client.KV) error {
	if out.json {
		return out.encoder.Encode(keyValueJSON(kv))
	}
	format := "%s"
	if out.notation == asHex {
		format = "%x"
	}
	if isTerminal(out.file) {
		format += "\n"
	}
	_, err := fmt.Fprintf(out, format, kv.Value)
	return err
}

func addCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "add KEY DELTA",
		Short: "Add to a counter atomically, and print its new value",
		Long:  "Add to a counter atomically, and print its new value.\nA counter is stored as decimal text, and an absent key counts as zero.",
		Example: `  shardctl add visits 1
  shardctl add stock/apples -5`,
		Args: cli.Operands(2, 2),
		RunE: a.changing(func(args []string) error {
			key, err := a.out.parseKey(args[0])
			if err != nil {
				return err
			}
			delta, err := strconv.ParseInt(args[1], 10, 64)
			if err != nil {
				return badInput("DELTA is %q: it must be a whole number that fits in 64 bits, such as 1 or -5", args[1])
			}
			return a.call(func(ctx context.Context, db *client.Client) error {
				sum, err := db.Add(ctx, key, delta)
				if err != nil {
					return err
				}
				text := strconv.FormatInt(sum, 10)
				return a.out.result(keyValueJSON(client.KV{Key: key, Value: []byte(text)}), text)
			})
		}),
	}
}

func renewCommand(a *app) *cobra.Command {
	var f writeFlags
	cmd := &cobra.Command{
		Use:   "renew KEY",
		Short: "Put off a key's expiry, and print the new time",
		Long: `Put off a key's expiry, and print the new time. It never brings an expiry forward.
The key keeps its revision, and no watch hears of it. It exits 1 if the key is absent or does not expire.`,
		Example: `  shardctl renew sessions/42
  shardctl renew sessions/42 --ttl 1h --if-revision 1798761600000123`,
		Args: cli.Operands(1, 1),
		RunE: a.changing(withOperands(a.keyOperand, a.call, func(ctx context.Context, db *client.Client, key string) error {
			expires, err := db.Renew(ctx, key, f.options()...)
			if err != nil {
				return err
			}
			return a.out.result(keyJSON(client.KV{Key: key, Expires: expires}), "ok, expires "+expires.UTC().Format(time.RFC3339))
		})),
	}
	f.addTTL(cmd, "the `time` from now (default the one that the key was last given)")
	f.addIfRevision(cmd, "renew only if the key still has this `revision`")
	return cmd
}

// deletionJSON is the result of deleting a range.
type deletionJSON struct {
	Deleted  int64 `json:"deleted"`
	Revision int64 `json:"revision"`
	// Before is the revision that Undo, a command line, rewinds to.
	Before int64  `json:"before,omitempty"`
	Undo   string `json:"undo,omitempty"`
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
progress for --timeout, it exits 4, and running it again deletes the rest. It prints the rewind command that undoes it.`,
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
	bounded := client.Range{Start: keys.Start, End: cmp.Or(keys.End, client.KeyMax)}
	return a.job(func(ctx context.Context, db *client.Client) error {
		shown := startProgress("deleting")
		defer shown.finish()
		var done client.Deletion
		err := a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
			return db.DeleteRangeWithProgress(ctx, bounded, func(d client.Deletion) {
				done = d
				stall.Reset(a.timeout)
				shown.set("deleted " + countKeys(d.Deleted))
			})
		})
		if errors.Is(err, client.ErrUnknownOutcome) {
			return fmt.Errorf("the range may be deleted in part: %w\nundo: %s", err, a.undoCommand(keys, done.Before))
		}
		if err != nil {
			return err
		}
		object := deletionJSON{Deleted: done.Deleted, Revision: done.Revision}
		words := fmt.Sprintf("ok, deleted %s, revision %d", countKeys(done.Deleted), done.Revision)
		if done.Deleted > 0 {
			object.Before, object.Undo = done.Before, a.undoCommand(keys, done.Before)
			words += "\nundo: " + object.Undo
		}
		return a.out.result(object, words)
	})
}
