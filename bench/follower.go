package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

// tally sums up some puts, so that those acknowledged can be compared with those watched without keeping either.
type tally struct{ puts, revisions atomic.Int64 }

func (t *tally) add(revision int64) {
	t.puts.Add(1)
	t.revisions.Add(revision)
}

// tallying is a store that keeps a tally for each run of width keys.
type tallying struct {
	workload.Store
	db      *client.Client
	data    workload.Dataset
	width   int
	tallies []tally
}

func (c *sharddCluster) tallying(data workload.Dataset, width int) tallying {
	return tallying{c.native(), c.db, data, width, make([]tally, data.Keys/width)}
}

func (s tallying) Put(ctx context.Context, key string, value []byte) error {
	revision, err := s.db.Put(ctx, key, value)
	if err != nil {
		return err
	}
	number, err := numberOf(s.data, key)
	s.tallies[number/s.width].add(revision)
	return err
}

func numberOf(data workload.Dataset, key string) (int, error) {
	return strconv.Atoi(key[len(data.Prefix):])
}

// follower is a watcher of puts. A deletion tells it that there will be no more.
type follower struct {
	keys client.Range
	// cursor is the revision to resume from.
	cursor int64
	seen   tally
}

// follow goes on from the cursor until the deletion, or until goOn, which is asked after each change, says no.
func (f *follower) follow(ctx context.Context, db *client.Client, goOn func() bool) error {
	for change, err := range db.Watch(ctx, f.keys, f.cursor) {
		if err != nil {
			return err
		}
		if len(change.Events) > 0 && change.Revision <= f.cursor {
			return fmt.Errorf("%w: the watcher of %q got revision %d after %d", workload.ErrWrongData, f.keys.Start, change.Revision, f.cursor)
		}
		for _, event := range change.Events {
			if event.Deleted {
				return nil
			}
			f.seen.add(change.Revision)
		}
		f.cursor = change.Revision
		if !goOn() {
			break
		}
	}
	return nil
}

func (f *follower) check(written *tally) error {
	if f.seen.puts.Load() != written.puts.Load() || f.seen.revisions.Load() != written.revisions.Load() {
		return fmt.Errorf("%w: the watcher of %q got %d puts whose revisions add up to %d; %d were made, adding up to %d", workload.ErrWrongData,
			f.keys.Start, f.seen.puts.Load(), f.seen.revisions.Load(), written.puts.Load(), written.revisions.Load())
	}
	return nil
}
