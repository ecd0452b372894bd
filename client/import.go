package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// importBatchBytes is sorted and stored at a time. Batches take turns, so a key's last row wins.
	importBatchBytes = 4 << 20
	// splitPatience is how long an import waits for boundaries before it leaves them all to the cluster.
	splitPatience = 15 * time.Second
)

// Import stores any number of rows in bounded memory, much faster than puts would, and counts them. They may come in any
// order, and may be another cluster's [Client.Scan]. Rows replace the keys' values as puts would, the last for a key
// winning, so it is safe to repeat. It is not atomic. It needs only the right to write the keys, and given that of an
// admin it also splits shards ahead of them.
//
// A row keeps its Expires and gets a new revision. The time from its old Revision to its Expires, if it has both, is
// the time to live for a later [Client.Renew].
//
// It stops at a row that cannot be stored, or at an error from rows, having stored all those before. Any failure after
// some were stored is [ErrUnknownOutcome]. It loops over rows in a goroutine of its own, which a failure does not wait for.
func (a *Admin) Import(ctx context.Context, rows iter.Seq2[KV, error], report func(Progress)) (imported int64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	im := &importer{Admin: a, tracker: &tracker{report: report}}
	err = im.run(ctx, readAhead(ctx, checkedRows(rows)))
	imported = im.tracker.Keys
	switch {
	case err == nil:
		return imported, nil
	case imported == 0 && !errors.Is(err, ErrUnknownOutcome):
		return imported, fmt.Errorf("import: %w; nothing was imported", err)
	}
	count := humanize.Comma(imported) + " " + english.PluralWord(int(imported), "key was", "keys were")
	return imported, fmt.Errorf("import: %w", errInPart(err, count+" imported, and it is safe to import the whole input again"))
}

type batchOrError struct {
	backup.Batch
	err error
}

// readAhead gathers a batch while the one before is stored. It closes the channel only at the end of the input.
func readAhead(ctx context.Context, rows iter.Seq2[meta.Row, error]) <-chan batchOrError {
	batches := make(chan batchOrError)
	go func() {
		for batch, err := range backup.Batches(rows, importBatchBytes) {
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
	tracker *tracker
	// layout is nil if the splitting is left to the cluster.
	layout *backup.Layout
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
				return batch.err
			}
			if err := im.store(ctx, batch.Batch); err != nil {
				return err
			}
		}
	}
}

func (im *importer) store(ctx context.Context, batch backup.Batch) error {
	im.splitAhead(ctx, batch.Rows)
	im.tracker.enter(StageCopying)
	if err := im.conn.Load(ctx, batch.Rows, 0, im.tracker.count); err != nil {
		return err
	}
	im.tracker.Keys += batch.Replaced
	return nil
}

// survey aims for shards of half the size allowed, which the cluster neither splits nor merges.
func (im *importer) survey(ctx context.Context) error {
	im.tracker.enter(StagePreparing)
	settings, err := im.Settings(ctx)
	var survey *api.SurveyResponse
	if err == nil {
		survey, err = im.conn.Survey(ctx, &api.SurveyRequest{})
	}
	starts := boundaries(survey.GetShards())
	if errors.Is(err, ErrPermission) {
		return nil
	}
	for _, s := range settings {
		if size, err := humanize.ParseBytes(s.Value); s.Name == "shard-size" && err == nil {
			im.layout = backup.NewLayout(slices.Sorted(maps.Keys(starts)), int64(size/2))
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
