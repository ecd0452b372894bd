package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// splitStepKeys is how many boundaries one call makes. Each call has --timeout to itself.
const splitStepKeys = 500

func splitCommand(a *app) *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "split KEY...",
		Short: "Make each key the start of a shard",
		Long:  "Make each key the start of a shard. A key that starts one already is left as it is.\nThe boundary stays until the merge command removes it.",
		Example: `  shardctl split m
  shardctl split orders/ users/
  shardctl split --file boundaries.txt`,
		RunE: a.changing(withOperands(func(args []string) ([]string, error) { return a.splitKeys(args, file) }, a.job, a.split)),
	}
	cmd.Flags().StringVar(&file, "file", "", "read keys from this `file`, one on each line; - is standard input")
	return cmd
}

// split makes the boundaries in steps of splitStepKeys.
func (a *app) split(ctx context.Context, db *client.Client, keys []string) error {
	shown := startProgress("splitting")
	defer shown.finish()
	done := 0
	for step := range slices.Chunk(keys, splitStepKeys) {
		ctx, cancel := context.WithTimeout(ctx, a.timeout)
		err := db.Admin().Split(ctx, step...)
		cancel()
		if err != nil && done > 0 {
			err = fmt.Errorf("%d of %d boundaries are made, and running the command again is safe: %w", done, len(keys), err)
			return failure{err, exitMaybeChanged}
		}
		if err != nil {
			return err
		}
		done += len(step)
		shown.set(fmt.Sprintf("made %d of %d boundaries", done, len(keys)))
	}
	return a.out.result(map[string]int{"boundaries": done}, "ok, "+english.Plural(done, "boundary", "")+" in place")
}

// splitKeys returns the keys of the arguments and of --file in order, each once. It checks them all before any is used.
func (a *app) splitKeys(args []string, file string) ([]string, error) {
	keys, err := a.readKeyFile(file)
	if err != nil {
		return nil, err
	}
	for _, arg := range args {
		key, err := a.out.parseKey(arg)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, badInput("there are no keys to split at: give them as arguments, or one on each line of --file")
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// readKeyFile reads the keys of --file, if that was given.
func (a *app) readKeyFile(path string) ([]string, error) {
	switch path {
	case "":
		return nil, nil
	case "-":
		return readKeys(a.out.notation, "standard input", a.in)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, badInput("cannot read --file: %w", err)
	}
	defer file.Close()
	return readKeys(a.out.notation, path, file)
}

// readKeys takes one key from each line that is not blank.
func readKeys(n notation, name string, r io.Reader) (keys []string, err error) {
	lines := bufio.NewScanner(decoded(r))
	number := 1
	for ; lines.Scan(); number++ {
		line := lines.Text()
		if strings.TrimSpace(line) == "" {
			continue
		}
		if strings.ContainsAny(line, "\x00\r") {
			return nil, badInput("%s, line %d: it holds a NUL or CR byte: "+
				"save the file as UTF-8 with LF or CRLF line ends, or write such keys with --hex", name, number)
		}
		key, err := n.parseKey(line)
		if err != nil {
			return nil, badInput("%s, line %d: %w", name, number, err)
		}
		keys = append(keys, key)
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, badInput("%s, line %d: it is far too long for a key, whose limit is 4 KiB: put one key on each line", name, number)
	}
	if err := lines.Err(); err != nil {
		return nil, badInput("cannot read %s: %w", name, err)
	}
	return keys, nil
}

func mergeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "merge KEY",
		Short: "Remove the boundary at a key, joining two shards",
		Long: `Remove the boundary at a key, so that the two shards which meet there become one.
If they are on different nodes, the smaller one's replicas are moved first. Both serve throughout.
A merged shard that is too large or too hot is split again, unless the setting balance is off.`,
		Example: "  shardctl merge m",
		Args:    cli.Operands(1, 1),
		RunE:    a.changing(withOperands(a.keyOperand, a.job, a.merge)),
	}
}

// merge removes the boundary at key, and waits for as long as both shards have leaders.
func (a *app) merge(ctx context.Context, db *client.Client, key string) error {
	shown := startProgress("merging the shards at " + a.out.show(key))
	defer shown.finish()
	err := a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
		go a.resetWhileLed(ctx, stall, db.Admin().Shards, func(s client.Shard) bool { return s.Range.Start == key || s.Range.End == key })
		return db.Admin().Merge(ctx, key)
	})
	if err != nil {
		return err
	}
	return a.out.result(map[string]bool{"merged": true}, "ok, the boundary at "+a.out.show(key)+" is gone")
}
