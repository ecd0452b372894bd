package backup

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
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// importBatchBytes is how much is sorted and stored at a time. Batches are stored one by one, so a key's last row wins.
	importBatchBytes = 4 << 20
	// splitTimeout is how long an import waits for boundaries before it leaves them all to the cluster.
	splitTimeout = 15 * time.Second
)

// Import stores rows, which must be checked and may come in any order, and counts them. The last row for a key wins.
// It stops at the first error from rows, having stored all the rows before.
func Import(ctx context.Context, conn *kv.Conn, rows iter.Seq2[meta.Row, error], report func(Progress)) (imported int64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	im := &importer{conn: conn, tracker: &tracker{report: report}}
	err = im.run(ctx, readAhead(ctx, rows))
	imported = im.tracker.Keys
	switch {
	case err == nil:
		return imported, nil
	case imported == 0 && !errors.Is(err, kv.ErrUnknownOutcome):
		return imported, fmt.Errorf("%w; nothing was imported", err)
	}
	count := humanize.Comma(imported) + " " + english.PluralWord(int(imported), "key was", "keys were")
	return imported, errPartlyDone(err, count+" imported, and it is safe to import the whole input again")
}

type batchOrError struct {
	Batch
	err error
}

// readAhead gathers a batch while the one before is stored. It closes the channel only at the end of the input.
func readAhead(ctx context.Context, rows iter.Seq2[meta.Row, error]) <-chan batchOrError {
	batches := make(chan batchOrError)
	go func() {
		for batch, err := range Batches(rows, importBatchBytes) {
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

// importer is one run of an import.
type importer struct {
	conn    *kv.Conn
	tracker *tracker
	// layout is nil if the splitting is left to the cluster.
	layout *Layout
}

// run stores batches until the input ends.
func (im *importer) run(ctx context.Context, batches <-chan batchOrError) error {
	if err := im.planLayout(ctx); err != nil {
		return err
	}
	for {
		im.tracker.enter(stageReading)
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: stopped before the end of the input (%w)", kv.ErrUnavailable, ctx.Err())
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

func (im *importer) store(ctx context.Context, batch Batch) error {
	im.splitAhead(ctx, batch.Rows)
	im.tracker.enter(stageCopying)
	if err := im.conn.Bulk.Load(ctx, batch.Rows, 0, im.tracker.count); err != nil {
		return err
	}
	im.tracker.Keys += batch.Replaced
	return nil
}

// planLayout aims for shards of half the size allowed, which the cluster neither splits nor merges. A user who may not
// see the settings and the shards gets no layout.
func (im *importer) planLayout(ctx context.Context) error {
	im.tracker.enter(stagePreparing)
	settings, err := im.conn.Admin.Settings(ctx)
	var survey *api.SurveyResponse
	if err == nil {
		survey, err = im.conn.Admin.Survey(ctx, &api.SurveyRequest{})
	}
	if errors.Is(err, kv.ErrPermission) {
		return nil
	}
	for _, s := range settings {
		if size, err := humanize.ParseBytes(s.Value); s.Name == "shard-size" && err == nil {
			im.layout = NewLayout(slices.Sorted(maps.Keys(boundaries(survey.GetShards()))), int64(size/2))
		}
	}
	return err
}

// splitAhead makes the boundaries that a batch calls for. They only serve speed, so a failure just ends the splitting.
func (im *importer) splitAhead(ctx context.Context, rows meta.Rows) {
	if im.layout == nil {
		return
	}
	im.tracker.enter(stageSplitting)
	ctx, cancel := context.WithTimeout(ctx, splitTimeout)
	defer cancel()
	starts := im.layout.Add(rows)
	if err := im.conn.Shards.SplitLoosely(ctx, starts); err != nil {
		im.layout = nil
	}
}
