package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/internal/dump"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// importBatchBytes is sorted and stored at a time. Batches take turns, so a key's last row wins.
	importBatchBytes = 4 << 20
	// splitPatience is how long an import waits for boundaries before it leaves them all to the cluster.
	splitPatience = 15 * time.Second
)

// Imported is what came of [Admin.Import].
type Imported struct {
	// Keys counts the rows that were stored, a repeated key each time. Leased counts etcd's keys that were skipped.
	Keys, Leased int64
	// Limited says that an etcd dump was made with --limit, and lacks some keys of its range.
	Limited bool
}

// Import stores the keys in the output of shardctl scan --json, or of etcdctl get -w json, in bounded memory. Rows
// replace the keys' values as puts would, the last for a key winning, so it is safe to repeat. It is not atomic.
// Expiries are kept, and etcd's keys with a lease are skipped. It needs only the right to write the keys, and given
// that of an admin it also splits shards ahead of them.
//
// It stops at a bad row, having stored all those before. That is [ErrInvalid] if there were none, and like any failure
// after some were stored, [ErrUnknownOutcome] otherwise. After a failure, a Read of in may still be in progress.
func (a *Admin) Import(ctx context.Context, in io.Reader, report func(Progress)) (Imported, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	im := &importer{Admin: a, tracker: &tracker{report: report}}
	err := im.run(ctx, readAhead(ctx, in))
	done := im.Imported
	done.Keys = im.tracker.Keys
	switch {
	case err == nil:
		return done, nil
	case done.Keys == 0 && !errors.Is(err, ErrUnknownOutcome):
		return done, fmt.Errorf("import: %w; nothing was imported", err)
	}
	count := humanize.Comma(done.Keys) + " " + english.PluralWord(int(done.Keys), "key was", "keys were")
	return done, fmt.Errorf("import: %w", unfinished(err, count+" imported, and it is safe to import the whole input again"))
}

type batchOrError struct {
	dump.Batch
	err error
}

// readAhead decodes a batch while the one before is stored. It closes the channel only at the end of the input.
func readAhead(ctx context.Context, in io.Reader) <-chan batchOrError {
	batches := make(chan batchOrError)
	go func() {
		for batch, err := range dump.Batches(in, importBatchBytes) {
			select {
			case batches <- batchOrError{batch, err}:
			case <-ctx.Done():
				return
			}
		}
		close(batches)
	}()
	return batches
}

type importer struct {
	*Admin
	Imported
	tracker *tracker
	// layout is nil if the splitting is left to the cluster.
	layout *dump.Layout
}

func (im *importer) run(ctx context.Context, batches <-chan batchOrError) error {
	if err := im.survey(ctx); err != nil {
		return err
	}
	for {
		im.tracker.enter(StageReading)
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: stopped before the end of the input (%w)", ErrUnavailable, ctx.Err())
		case batch, more := <-batches:
			if !more {
				return nil
			}
			if batch.err != nil {
				return fmt.Errorf("%w: %s", ErrInvalid, batch.err.Error())
			}
			if err := im.store(ctx, batch.Batch); err != nil {
				return err
			}
		}
	}
}

func (im *importer) store(ctx context.Context, batch dump.Batch) error {
	im.splitAhead(ctx, batch.Rows)
	im.tracker.enter(StageCopying)
	if err := im.conn.Load(ctx, batch.Rows, 0, im.tracker.count); err != nil {
		return err
	}
	im.tracker.Keys += batch.Replaced
	im.Leased, im.Limited = im.Leased+batch.Leased, batch.Limited
	return nil
}

// survey aims for shards of half the size allowed, which the cluster neither splits nor merges.
func (im *importer) survey(ctx context.Context) error {
	im.tracker.enter(StagePreparing)
	settings, err := im.Settings(ctx)
	var starts map[string]bool
	if err == nil {
		starts, err = im.boundaries(ctx)
	}
	if errors.Is(err, ErrPermission) {
		return nil
	}
	for _, s := range settings {
		if size, err := humanize.ParseBytes(s.Value); s.Name == "shard-size" && err == nil {
			im.layout = dump.NewLayout(slices.Sorted(maps.Keys(starts)), int64(size/2))
		}
	}
	return err
}

// splitAhead is only for speed, so the keys are stored whatever comes of it.
func (im *importer) splitAhead(ctx context.Context, rows meta.Rows) {
	if im.layout == nil {
		return
	}
	im.tracker.enter(StageSplitting)
	ctx, cancel := context.WithTimeout(ctx, splitPatience)
	defer cancel()
	if im.conn.SplitLoosely(ctx, im.layout.Add(rows)) != nil {
		im.layout = nil
	}
}
