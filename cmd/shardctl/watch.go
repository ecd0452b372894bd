package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/cmd/internal/cli"
	"github.com/shardd/shardd/internal/flow"
)

// drainTimeout is how long a watch that was told to end waits for its reader to take the lines that it has begun to print.
const drainTimeout = time.Second

func watchCommand(a *app) *cobra.Command {
	var (
		bounds rangeFlags
		after  when
	)
	cmd := &cobra.Command{
		Use:   "watch {KEY | --prefix P | --from A --to B}",
		Short: "Print every change to a key or a range, in revision order",
		Long: `Print every change to a key or a range, once and in revision order, until interrupted.
Each line is a revision, put or delete, a key and any value, with tabs between. An expiry is a delete.

With --json a "progress" line comes once the watch is established, after each revision's changes, and every five seconds
while nothing changes. Its revision is safe for --after. A change's is not, since a transaction's changes share one.

--timeout bounds only the start. From then on the watch rides out any outage.`,
		Example: `  shardctl watch config/flags
  shardctl watch --prefix users/ --json
  shardctl watch --prefix "" --after 1798761600000123`,
		Args: cli.Operands(0, 1),
	}
	bounds.add(cmd)
	after.add(cmd, "after", "begin not from now, but with the changes after")
	cmd.RunE = a.reading(func(args []string) error {
		if !exactlyOne(len(args) == 1, namesRange(cmd)) {
			return badInput(`give exactly one of: a KEY, --prefix, or --from and --to; --prefix "" watches every key`)
		}
		keys, err := bounds.keyRange(a.out.notation)
		if len(args) == 1 {
			var key string
			key, err = a.out.parseKey(args[0])
			keys = client.Key(key)
		}
		if err != nil {
			return err
		}
		return a.job(func(ctx context.Context, db *client.Client) error {
			revision, err := a.revisionOf(ctx, db, after)
			if err != nil {
				return err
			}
			return a.watch(ctx, db, keys, revision)
		})
	})
	return cmd
}

// watch prints changes until ctx ends or the reader leaves. It prints from a goroutine with a buffer of its own, which it
// can leave behind if the reader has stalled.
func (a *app) watch(ctx context.Context, db *client.Client, keys client.Range, after int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out := newOutput(a.out.file)
	out.json = a.out.json
	out.notation = a.out.notation
	ended := make(chan error, 1)
	go func() {
		ended <- a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
			return follow(out, db.Watch(ctx, keys, after), after, stall)
		})
	}()
	for ctx.Err() == nil && !out.readerGone() {
		select {
		case err := <-ended:
			if ctx.Err() != nil {
				return nil
			}
			return err
		case <-ctx.Done():
		case <-time.After(pollInterval):
		}
	}
	cancel()
	select {
	case <-ended: // It can only say that the watch was ended.
	case <-time.After(drainTimeout):
	}
	return nil
}

// follow prints each change of a watch. The first one pauses the stall timer for good, since --timeout bounds only the
// start.
func follow(out *output, changes iter.Seq2[client.Change, error], after int64, stall *flow.StallTimer) error {
	reached := after
	for change, err := range changes {
		if errors.Is(err, client.ErrCompacted) {
			return missedChanges(err, after, reached)
		}
		if err != nil {
			return err
		}
		stall.Pause()
		if err := printChange(out, change); err != nil {
			return printFailure(err, exitUnchanged)
		}
		reached = change.Revision
	}
	return nil
}

// missedChanges explains ErrCompacted. That is bad input if --after was too old, and a failure if the watch had begun and
// then fell behind.
func missedChanges(err error, after, reached int64) error {
	code := exitUnchanged
	if after != 0 && reached == after {
		code = exitBadInput
	}
	const advice = "to start afresh, take R from 'shardctl revision', read the keys with 'scan --at R', and watch with --after R"
	return failure{fmt.Errorf("%w; %s", err, advice), code}
}

// printChange prints one revision's events, and flushes them.
func printChange(out *output, change client.Change) error {
	for _, event := range change.Events {
		if err := printEvent(out, event); err != nil {
			return err
		}
	}
	if out.json {
		if err := out.encoder.Encode(typedJSON{"progress", rowJSON{Revision: change.Revision}}); err != nil {
			return err
		}
	}
	return out.Flush()
}

func printEvent(out *output, e client.Event) (err error) {
	switch {
	case out.json && e.Deleted:
		err = out.encoder.Encode(typedJSON{"delete", keyJSON(e.KV)})
	case out.json:
		err = out.encoder.Encode(typedJSON{"put", keyValueJSON(e.KV)})
	case e.Deleted:
		_, err = fmt.Fprintf(out, "%d\tdelete\t%s\n", e.Revision, out.show(e.Key))
	default:
		_, err = fmt.Fprintf(out, "%d\tput\t%s\n", e.Revision, out.showRow(e.KV))
	}
	return err
}

// readerGone reports whether the reader of a pipe has left, as head does. A watch with no changes makes no write that
// would tell.
func (o *output) readerGone() bool {
	polled := []unix.PollFd{{Fd: int32(o.file.Fd()), Events: unix.POLLOUT}}
	_, err := unix.Poll(polled, 0)
	return err == nil && polled[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
