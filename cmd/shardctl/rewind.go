package main

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// rewindJSON is the last line of rewind's output.
type rewindJSON struct {
	Type      string `json:"type"`
	Applied   bool   `json:"applied"`
	To        int64  `json:"to"`
	PutBack   int64  `json:"put_back"`
	Removed   int64  `json:"removed"`
	Expired   int64  `json:"expired"`
	Conflicts int64  `json:"conflicts"`
	LeaseGone int64  `json:"lease_gone,omitempty"`
	Revision  int64  `json:"revision,omitempty"`
	Undo      string `json:"undo,omitempty"`
}

// rewindFlags are the flags of rewind. Its --to is a point in time, so the end of its range has a flag of its own.
type rewindFlags struct {
	prefix, from, end string
	all, apply        bool
	to                when
}

func rewindCommand(a *app) *cobra.Command {
	var f rewindFlags
	cmd := &cobra.Command{
		Use:   "rewind {--prefix P | --from A --end B | --all} --to WHEN",
		Short: "Put a range of keys back as it was earlier",
		Long: `Put a range of keys back as it was earlier. It only lists what it would put back and remove, unless given --apply.
WHEN is ` + whenForms + `.
'shardctl status' says how far back the history goes.

The changes are new writes, which watchers see, in atomic pieces of a few thousand keys. If that fails part of the way it
exits 4, and running it again does the rest. A key that somebody writes while the rewind runs keeps that write: it is listed
as a conflict, and the exit code is 1. A key with a time to live expires when it would have, so it may stay absent.
In an etcd cluster each key is a write of its own, and gets its lease back. One whose lease is gone is listed, and skipped.`,
		Example: `  shardctl rewind --prefix users/ --to -20m
  shardctl rewind --prefix users/ --to 2027-01-04T09:30:00Z --apply
  shardctl rewind --from logs/2025 --end logs/2026 --to 1798761600000123 --apply`,
		Args: cli.Operands(0, 0),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.prefix, "prefix", "", "the keys that begin with this `text`")
	flags.StringVar(&f.from, "from", "", "the first `key`")
	flags.StringVar(&f.end, "end", "", "stop before this `key`")
	flags.BoolVar(&f.all, "all", false, "every key in the cluster")
	flags.BoolVar(&f.apply, "apply", false, "make the changes")
	f.to.add(cmd, "to", "go back to")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if err = cli.ExplainFlag(err); strings.HasPrefix(err.Error(), "--to ") {
			return fmt.Errorf("%w. Here --to is a point in time, and --end is the end of a range", err)
		}
		return err
	})
	parse := func([]string) (client.Range, error) { return f.keyRange(cmd, a.out.notation) }
	run := withOperands(parse, a.job, func(ctx context.Context, db *client.Client, keys client.Range) error {
		return a.rewind(ctx, db, keys, f)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.apply {
			return a.changing(run)(cmd, args)
		}
		return a.reading(run)(cmd, args)
	}
	return cmd
}

// keyRange checks the flags, and returns the range that they choose. A shell variable that is not set must not widen it.
func (f rewindFlags) keyRange(cmd *cobra.Command, n notation) (client.Range, error) {
	given := cmd.Flags().Changed
	prefix, prefixErr := n.parse("--prefix", f.prefix)
	from, fromErr := n.parse("--from", f.from)
	end, endErr := n.parse("--end", f.end)
	switch err := cmp.Or(prefixErr, fromErr, endErr); {
	case err != nil:
		return client.Range{}, err
	case !exactlyOne(given("prefix"), given("from") || given("end"), f.all):
		return client.Range{}, badInput("give exactly one of: --prefix, --from with --end, or --all")
	case f.to == when{}:
		return client.Range{}, badInput("say how far to go back with --to: %s", whenForms)
	case f.all:
		return client.Range{}, nil
	case prefix != "":
		return client.Prefix(prefix), nil
	case from == "" || end == "":
		return client.Range{}, badInput("a rewind needs a --prefix that is not empty, or both --from and --end; for every key, say --all")
	case from > end:
		return client.Range{}, badInput("--from %s sorts after --end %s: --from is always the lower bound", n.show(from), n.show(end))
	}
	return client.Range{Start: from, End: end}, nil
}

// rewind plans or makes a rewind, for as long as it makes progress.
func (a *app) rewind(ctx context.Context, db *client.Client, keys client.Range, f rewindFlags) error {
	to, err := a.revisionOf(ctx, db, f.to)
	if err != nil {
		return err
	}
	var done client.Rewound
	err = a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) (err error) {
		opts := client.RewindOptions{Apply: f.apply, Progress: func(client.Rewound) { stall.Reset(a.timeout) }}
		if f.apply {
			shown := startProgress("rewinding")
			defer shown.finish()
			opts.Progress = func(r client.Rewound) {
				stall.Reset(a.timeout)
				shown.set("rewound " + countKeys(r.PutBack+r.Removed))
			}
		}
		opts.Each = func(u client.Undo) error {
			if f.apply && u.Action != client.UndoConflict && u.Action != client.UndoLeaseGone {
				return nil
			}
			stall.Pause() // a slow reader, such as a pager, is no fault of the cluster
			defer stall.Reset(a.timeout)
			if err := printUndo(a.out, u); !f.apply {
				return err
			}
			return nil // A reader that has left must not cut the writes short.
		}
		done, err = db.Admin().Rewind(ctx, client.Range{Start: keys.Start, End: cmp.Or(keys.End, client.KeyMax)}, to, opts)
		return err
	})
	switch {
	case errors.Is(err, client.ErrUnknownOutcome):
		return fmt.Errorf("the range may be rewound in part: %w\nundo: %s", err, a.undoCommand(keys, done.Before))
	case errors.Is(err, client.ErrCompacted):
		return badInput("%w; give a later --to ('shardctl status' shows how far back the history goes), or restore a backup", err)
	case err != nil:
		return err
	}
	return a.printRewound(keys, to, f.apply, done)
}

// printUndo prints what becomes of one key. For people, a value that comes back is cut short.
func printUndo(out *output, u client.Undo) error {
	const shownBytes = 60
	if out.json {
		row := keyJSON(client.KV{Key: u.Key})
		if u.Action == client.UndoPutBack {
			row = keyValueJSON(u.KV)
		}
		return out.encoder.Encode(typedJSON{strings.ReplaceAll(string(u.Action), " ", "_"), row})
	}
	cells := []string{string(u.Action), out.show(u.Key)}
	if value := string(u.Value); u.Action == client.UndoPutBack && len(value) <= shownBytes {
		cells = append(cells, out.show(value))
	} else if u.Action == client.UndoPutBack {
		cells = append(cells, "("+sizeCell(int64(len(value)))+")")
	}
	if !u.Expires.IsZero() {
		cells = append(cells, "(until "+u.Expires.UTC().Format(time.RFC3339)+")")
	}
	_, err := fmt.Fprintln(out, strings.Join(cells, "\t"))
	return err
}

// printRewound prints a rewind's counts. It fails with exitNo if there were conflicts.
func (a *app) printRewound(keys client.Range, to int64, applied bool, done client.Rewound) error {
	object := rewindJSON{
		Type: "summary", Applied: applied, To: to, Revision: done.Revision,
		PutBack: done.PutBack, Removed: done.Removed, Expired: done.Expired, Conflicts: done.Conflicts, LeaseGone: done.LeaseGone,
	}
	counts := fmt.Sprintf("would put back %s and remove %s", countKeys(done.PutBack), countKeys(done.Removed))
	if applied {
		counts = fmt.Sprintf("ok, put back %s and removed %s", countKeys(done.PutBack), countKeys(done.Removed))
	}
	words := fmt.Sprintf("%s, as of revision %d", counts, to)
	if done.Expired > 0 {
		words += fmt.Sprintf("; %s would have expired by now", countKeys(done.Expired))
	}
	if done.LeaseGone > 0 {
		words += fmt.Sprintf("; skipping %s whose lease is gone", countKeys(done.LeaseGone))
	}
	if done.Revision != 0 {
		object.Undo = a.undoCommand(keys, done.Before)
		words += "\nundo: " + object.Undo
	} else if !applied && done.PutBack+done.Removed > 0 {
		words += "\nNothing was changed. To do it: " + a.undoCommand(keys, to)
	}
	err := a.out.result(object, words)
	if done.Conflicts > 0 {
		return failure{fmt.Errorf("the rewind left out %s that others wrote while it ran; a second run would overwrite those writes",
			countKeys(done.Conflicts)), exitNo}
	}
	return err
}

// undoCommand is the command line that puts a range back as it was at a revision. It names the cluster as this one did.
func (a *app) undoCommand(keys client.Range, to int64) string {
	words := []string{"shardctl", "rewind"}
	if a.endpoints != defaultEndpoints() {
		words = append(words, "--endpoints", a.endpoints)
	}
	if a.certs != defaultCerts() {
		words = append(words, "--certs", a.certs)
	}
	// No argument can hold a zero byte, and no way of quoting other unprintable ones works in every shell.
	show := func(key string) string { return key }
	isPrefix := keys == client.Prefix(keys.Start)
	if a.out.notation == asHex || !isPlainText(keys.Start) || !isPrefix && !isPlainText(keys.End) {
		words = append(words, "--hex")
		show = func(key string) string { return hex.EncodeToString([]byte(key)) }
	}
	switch {
	case keys == client.Range{}:
		words = append(words, "--all")
	case isPrefix:
		words = append(words, "--prefix", show(keys.Start))
	default:
		words = append(words, "--from", show(keys.Start), "--end", show(keys.End))
	}
	return strings.Join(mapped(slices.Concat(words, []string{"--to", strconv.FormatInt(to, 10), "--apply"}), shellQuote), " ")
}

// isPlainText reports whether bytes survive being shown on a terminal and pasted from there into a shell. Within single
// quotes, fish alone gives a backslash a meaning.
func isPlainText(bytes string) bool {
	return utf8.ValidString(bytes) && !strings.ContainsFunc(bytes, unprintable) && !strings.Contains(bytes, `\`)
}

var shellSafe = regexp.MustCompile(`^[A-Za-z0-9_./:,+@-]+$`)

// shellQuote makes text one word of a POSIX shell's command line.
func shellQuote(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
