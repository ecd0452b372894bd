package main

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// rangeFlags choose a range of keys. With none it is all of them.
type rangeFlags struct{ prefix, from, to string }

func (f *rangeFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.prefix, "prefix", "", "only keys that begin with this `text`")
	cmd.Flags().StringVar(&f.from, "from", "", "the first `key`")
	cmd.Flags().StringVar(&f.to, "to", "", "stop before this `key`")
	cmd.MarkFlagsMutuallyExclusive("prefix", "from")
	cmd.MarkFlagsMutuallyExclusive("prefix", "to")
}

// namesRange reports whether any of the rangeFlags was given, even if empty.
func namesRange(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("prefix") || cmd.Flags().Changed("from") || cmd.Flags().Changed("to")
}

// keyRange returns the range that the flags choose.
func (f rangeFlags) keyRange(n notation) (client.Range, error) {
	if f.prefix != "" {
		prefix, err := n.parse("--prefix", f.prefix)
		return client.Prefix(prefix), err
	}
	from, fromErr := n.parse("--from", f.from)
	to, toErr := n.parse("--to", f.to)
	if to != "" && from > to {
		return client.Range{}, badInput("--from %s sorts after --to %s: --from is always the lower bound", n.show(from), n.show(to))
	}
	return client.Range{Start: from, End: to}, cmp.Or(fromErr, toErr)
}

// writeFlags give a write a condition or a time to live. Each command adds those that apply to it.
type writeFlags struct {
	ifAbsent   bool
	ifRevision *int64
	ttl        time.Duration
}

func (f *writeFlags) addIfAbsent(cmd *cobra.Command, usage string) {
	cmd.Flags().BoolVar(&f.ifAbsent, "if-absent", false, usage)
}

func (f *writeFlags) addIfRevision(cmd *cobra.Command, usage string) {
	addRevision(cmd, "if-revision", usage, func(revision int64) { f.ifRevision = &revision })
}

func (f *writeFlags) addTTL(cmd *cobra.Command, usage string) {
	cmd.Flags().Func("ttl", usage, func(typed string) (err error) {
		f.ttl, err = parseTTL(typed)
		return err
	})
}

// options returns the client's options for the flags that were given.
func (f writeFlags) options() (options []client.WriteOption) {
	if f.ifAbsent {
		options = append(options, client.IfAbsent())
	}
	if f.ifRevision != nil {
		options = append(options, client.IfRevision(*f.ifRevision))
	}
	if f.ttl != 0 {
		options = append(options, client.TTL(f.ttl))
	}
	return options
}

// parseTTL parses a time to live, and checks its bounds.
func parseTTL(typed string) (time.Duration, error) {
	ttl, err := time.ParseDuration(typed)
	if err != nil || ttl <= 0 || ttl > meta.MaxTTL {
		return 0, errors.New("a time to live is above zero and at most 100 years, and has a unit, as in 30s, 15m or 24h")
	}
	return ttl, nil
}

// addRevision adds a flag that takes a revision, and calls set if the flag is given.
func addRevision(cmd *cobra.Command, name, usage string, set func(int64)) {
	cmd.Flags().Func(name, usage, func(typed string) error {
		revision, err := strconv.ParseInt(typed, 10, 64)
		if err != nil || revision < 0 {
			return badInput("a revision is a number from 0 up, as 'shardctl get --json' and 'shardctl revision' show it")
		}
		set(revision)
		return nil
	})
}
