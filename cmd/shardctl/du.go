package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// grouping is the keys that du counts, and how it groups them.
type grouping struct{ prefix, delimiter string }

func duCommand(a *app) *cobra.Command {
	var typed grouping
	cmd := &cobra.Command{
		Use:   "du",
		Short: "Count keys and bytes by prefix",
		Long: `Count keys and bytes by prefix, in one snapshot. It needs the right to read the prefix.

Keys are grouped as by scan --delimiter. Those that have no delimiter after the prefix are counted together, as
(ungrouped). The bytes are those of the keys and their present values, without history, compression or replicas.`,
		Example: `  shardctl du
  shardctl du --prefix tenants/
  shardctl du --prefix session --delimiter :
  shardctl du --prefix photos/ --delimiter ''    # only the total`,
		Args: cli.Operands(0, 0),
	}
	parse := func([]string) (grouping, error) {
		prefix, prefixErr := a.out.parse("--prefix", typed.prefix)
		if !cmd.Flags().Changed("delimiter") { // The default is no hexadecimal.
			return grouping{prefix, typed.delimiter}, prefixErr
		}
		delimiter, delimiterErr := a.out.parse("--delimiter", typed.delimiter)
		return grouping{prefix, delimiter}, cmp.Or(prefixErr, delimiterErr)
	}
	cmd.RunE = a.reading(withOperands(parse, a.job, func(ctx context.Context, db *client.Client, g grouping) error {
		return a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error { return a.printSizes(ctx, db, g, stall) })
	}))
	cmd.Flags().StringVar(&typed.prefix, "prefix", "", "only keys that begin with this `text`")
	cmd.Flags().StringVar(&typed.delimiter, "delimiter", "/", "group the keys that have this `text` after the prefix")
	return cmd
}

// sizeJSON is a line of du. The lines add up to the total, which is left out.
type sizeJSON struct {
	Prefix       *string `json:"prefix,omitempty"`
	PrefixBase64 []byte  `json:"prefix_base64,omitempty"`
	Keys         int64   `json:"keys"`
	Bytes        int64   `json:"bytes"`
	Ungrouped    bool    `json:"ungrouped,omitempty"`
}

// printSizes prints each group as it comes, since there may be millions.
func (a *app) printSizes(ctx context.Context, db *client.Client, g grouping, stall *flow.StallTimer) error {
	table := sizeTable{out: a.out, grouping: g}
	step := func() { stall.Reset(a.timeout) }
	for size, err := range db.SizesWithProgress(ctx, g.prefix, g.delimiter, step) {
		if err != nil {
			return err
		}
		stall.Pause() // a slow reader, such as a pager, is no fault of the cluster
		if err := table.add(size); err != nil {
			return err
		}
		step()
	}
	return table.finish()
}

// sizeTable prints the rows of du, in columns of a fixed width.
type sizeTable struct {
	grouping
	out    *output
	headed bool
	total  client.GroupSize
}

func (t *sizeTable) add(size client.GroupSize) error {
	t.total.Keys += size.Keys
	t.total.Bytes += size.Bytes
	switch ungrouped := size.Prefix == t.prefix; {
	case t.out.json:
		line := sizeJSON{Keys: size.Keys, Bytes: size.Bytes, Ungrouped: ungrouped}
		line.Prefix, line.PrefixBase64 = textOrBase64(size.Prefix)
		return t.out.encoder.Encode(line)
	case t.delimiter == "":
		return nil
	case ungrouped:
		return t.print(size, "(ungrouped)")
	}
	return t.print(size, t.out.showName(size.Prefix))
}

func (t *sizeTable) finish() error {
	if t.out.json {
		return nil
	}
	return t.print(t.total, "(total)")
}

func (t *sizeTable) print(size client.GroupSize, name string) error {
	const columns = "%13s  %8s  %s\n"
	if !t.headed {
		t.headed = true
		fmt.Fprintf(t.out, columns, "KEYS", "SIZE", "PREFIX")
	}
	_, err := fmt.Fprintf(t.out, columns, humanize.Comma(size.Keys), sizeCell(size.Bytes), name)
	return err
}
