package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// rowsPerUpdate keeps the cost of showing progress out of a fast scan.
const rowsPerUpdate = 1000

// scanFlags are the flags of scan.
type scanFlags struct {
	rangeFlags
	after, delimiter         string
	at                       when
	limit                    int
	reverse, keysOnly, count bool
}

func scanCommand(a *app) *cobra.Command {
	var f scanFlags
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "List keys in order, from one snapshot of any number of shards",
		Long: `List keys in order, from one snapshot of any number of shards.
Each line is a key, a tab and a value; one that is not plain text is quoted and escaped.

--delimiter lists a prefix like a directory: the keys that have the delimiter after the prefix make one row for each
group. That row's key ends with the delimiter, and it has (group) for a value, or "is_prefix" in JSON.`,
		Example: `  shardctl scan --prefix users/
  shardctl scan --from a --to m --keys-only
  shardctl scan --prefix events/ --reverse --limit 10
  shardctl scan --prefix photos/ --delimiter /
  shardctl scan --limit 100 --after users/ada --at 1798761600000123
  shardctl scan --prefix users/ --at -20m
  shardctl scan --json > export.jsonl`,
		Args: cli.Operands(0, 0),
		RunE: a.reading(func([]string) error {
			keys, err := f.keyRange(a.out.notation)
			if err != nil {
				return err
			}
			options, err := f.options(a.out.notation)
			if err != nil {
				return err
			}
			return a.job(func(ctx context.Context, db *client.Client) error {
				at, err := a.revisionOf(ctx, db, f.at)
				if err != nil {
					return err
				}
				return a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
					return explainCompacted(at, a.printRows(db.Scan(ctx, keys, append(options, client.At(at))...), f, stall))
				})
			})
		}),
	}
	f.add(cmd)
	f.at.addAt(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.after, "after", "", "resume past this `key`, or past this whole group")
	flags.StringVar(&f.delimiter, "delimiter", "", "group the keys that have this `text` after the prefix")
	flags.IntVar(&f.limit, "limit", 0, "at most this many `rows` (default all)")
	flags.BoolVar(&f.reverse, "reverse", false, "start from the range's last key")
	flags.BoolVar(&f.keysOnly, "keys-only", false, "leave the values out")
	flags.BoolVar(&f.count, "count", false, "print only the number of rows")
	cmd.MarkFlagsMutuallyExclusive("delimiter", "from")
	cmd.MarkFlagsMutuallyExclusive("delimiter", "to")
	return cmd
}

func (f scanFlags) options(n notation) ([]client.ReadOption, error) {
	if f.limit < 0 {
		return nil, badInput("--limit is %d: give a number of rows, or 0 for all", f.limit)
	}
	after, afterErr := n.parse("--after", f.after)
	delimiter, delimiterErr := n.parse("--delimiter", f.delimiter)
	options := []client.ReadOption{client.Limit(f.limit), client.After(after), client.Delimiter(delimiter)}
	if f.reverse {
		options = append(options, client.Reverse())
	}
	if f.keysOnly || f.count {
		options = append(options, client.KeysOnly())
	}
	return options, cmp.Or(afterErr, delimiterErr)
}

// printRows prints a scan's rows, or their number. It shows progress only if the rows do not go to the screen.
func (a *app) printRows(scan iter.Seq2[client.KV, error], f scanFlags, stall *flow.StallTimer) error {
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
		rows++
		if shown != nil && rows%rowsPerUpdate == 0 {
			shown.set(fmt.Sprintf("scanned %s rows", humanize.Comma(rows)))
		}
		stall.Pause() // a slow reader, such as a pager, is no fault of the cluster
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

// print prints one row in the form that the flags choose.
func (f scanFlags) print(out *output, kv client.KV) (err error) {
	switch {
	case f.count:
	case out.json && (f.keysOnly || kv.IsPrefix):
		err = out.encoder.Encode(keyJSON(kv))
	case out.json:
		err = out.encoder.Encode(keyValueJSON(kv))
	case f.keysOnly:
		_, err = out.WriteString(out.show(kv.Key) + "\n")
	case kv.IsPrefix:
		_, err = out.WriteString(out.show(kv.Key) + "\t(group)\n")
	default:
		_, err = out.WriteString(out.showRow(kv) + "\n")
	}
	return err
}
