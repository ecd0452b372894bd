package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
)

// rowsPerUpdate keeps the cost of showing progress out of a fast scan.
const rowsPerUpdate = 1000

type scanFlags struct {
	prefix, from, to         string
	limit                    int
	reverse, keysOnly, count bool
}

func scanCommand(a *app) *cobra.Command {
	var f scanFlags
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "List keys in order, from one snapshot of any number of shards",
		Long: `List keys in order, from one snapshot of any number of shards.
Each line is a key, a tab and a value; one that is not plain text is quoted and escaped.`,
		Example: `  shardctl scan --prefix users/
  shardctl scan --from a --to m --keys-only
  shardctl scan --prefix events/ --reverse --limit 10
  shardctl scan --json > export.jsonl`,
		Args: operands(0, 0),
		RunE: a.reading(func([]string) error {
			keys, err := f.keyRange(a.out.notation)
			if err != nil {
				return err
			}
			if f.limit < 0 {
				return badInput("--limit is %d: give a number of rows, or 0 for all", f.limit)
			}
			return a.job(func(ctx context.Context, db *client.Client) error {
				return a.watched(ctx, func(ctx context.Context, stall *time.Timer) error {
					return a.printRows(db.Scan(ctx, keys, f.options()...), f, stall)
				})
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.prefix, "prefix", "", "only keys that begin with this `text`")
	flags.StringVar(&f.from, "from", "", "the first `key`")
	flags.StringVar(&f.to, "to", "", "stop before this `key`")
	flags.IntVar(&f.limit, "limit", 0, "at most this many `rows` (default all)")
	flags.BoolVar(&f.reverse, "reverse", false, "start from the range's last key")
	flags.BoolVar(&f.keysOnly, "keys-only", false, "leave the values out")
	flags.BoolVar(&f.count, "count", false, "print only the number of rows")
	cmd.MarkFlagsMutuallyExclusive("prefix", "from")
	cmd.MarkFlagsMutuallyExclusive("prefix", "to")
	return cmd
}

func (f scanFlags) keyRange(n notation) (client.Range, error) {
	if f.prefix != "" {
		prefix, err := n.parse("--prefix", f.prefix)
		return client.Prefix(prefix), err
	}
	from, fromErr := n.parse("--from", f.from)
	to, toErr := n.parse("--to", f.to)
	if to != "" && from > to {
		return client.Range{}, badInput("--from %s sorts after --to %s: --from is the lower bound, with --reverse too", n.show(from), n.show(to))
	}
	return client.Range{Start: from, End: to}, errors.Join(fromErr, toErr)
}

func (f scanFlags) options() (options []client.ReadOption) {
	if f.limit > 0 {
		options = append(options, client.Limit(f.limit))
	}
	if f.reverse {
		options = append(options, client.Reverse())
	}
	if f.keysOnly || f.count {
		options = append(options, client.KeysOnly())
	}
	return options
}

func (a *app) printRows(scan iter.Seq2[client.KV, error], f scanFlags, stall *time.Timer) error {
	var shown *progress
	if f.count || a.out.isFile() {
		shown = startProgress("scanning")
		defer shown.finish()
	}
	var rows int64
	for kv, err := range scan {
		if err != nil {
			return err
		}
		if rows++; shown != nil && rows%rowsPerUpdate == 0 {
			shown.set(fmt.Sprintf("scanned %s rows", humanize.Comma(rows)))
		}
		stall.Stop() // a slow reader, such as a pager, is no fault of the cluster
		if err := f.print(a.out, kv); err != nil {
			return err
		}
		stall.Reset(a.timeout)
	}
	if f.count {
		return a.out.result(map[string]int64{"count": rows}, strconv.FormatInt(rows, 10))
	}
	return nil
}

func (f scanFlags) print(out *output, kv client.KV) (err error) {
	switch {
	case f.count:
	case out.json && f.keysOnly:
		err = out.encoder.Encode(keyJSON(kv))
	case out.json:
		err = out.encoder.Encode(keyValueJSON(kv))
	case f.keysOnly:
		_, err = out.WriteString(out.show(kv.Key) + "\n")
	default:
		_, err = out.WriteString(out.show(kv.Key) + "\t" + out.show(string(kv.Value)) + "\n")
	}
	return err
}
