package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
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
	// etcd says that the cluster is an etcd cluster, in which each key needs a revision of its own.
	etcd bool
}

// run stores batches until the input ends.
func (im *importer) run(ctx context.Context, batches <-chan batchOrError) (err error) {
	if err := im.planLayout(ctx); err != nil {
		return err
	}
	im.etcd, err = im.conn.Admin.Etcd(ctx)
	if err != nil {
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
	load := im.conn.Bulk.Load
	if im.etcd {
		load = im.conn.Bulk.LoadEach
	}
	if err := load(ctx, batch.Rows, 0, im.tracker.count); err != nil {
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
	if err := im.conn.Bulk.SplitLoosely(ctx, starts); err != nil {
		im.layout = nil
	}
}

// maxBatchRows bounds the index of a batch of tiny rows.
const maxBatchRows = 64 << 10

// Batch is a stretch of the input, sorted.
type Batch struct {
	// Rows is the caller's to keep.
	Rows meta.Rows
	// Replaced counts the rows that were left out for a later one with the same key.
	Replaced int64
}

// Batches copies rows into batches of about size bytes. An error comes last, after all the rows before it.
func Batches(rows iter.Seq2[meta.Row, error], size int) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		var b batchBuilder
		for row, err := range rows {
			if err != nil {
				if yield(b.take(), nil) {
					yield(Batch{}, err)
				}
				return
			}
			b.add(row)
			if (len(b.rows) >= size || len(b.index) == maxBatchRows) && !yield(b.take(), nil) {
				return
			}
		}
		yield(b.take(), nil)
	}
}

// batchBuilder holds rows in the order of their arrival, with an index that can be sorted in their place.
type batchBuilder struct {
	rows     meta.Rows
	index    []extent
	unsorted bool
}

// extent has the offsets in batchBuilder.rows of a row's start, key, value and end.
type extent struct{ start, key, value, end int32 }

func (b *batchBuilder) key(e extent) []byte { return b.rows[e.key:e.value] }

func (b *batchBuilder) add(row meta.Row) {
	if n := len(b.index); n > 0 && bytes.Compare(b.key(b.index[n-1]), row.Key) >= 0 {
		b.unsorted = true
	}
	start := len(b.rows)
	b.rows = b.rows.Append(row)
	value := len(b.rows) - len(row.Value)
	b.index = append(b.index, extent{int32(start), int32(value - len(row.Key)), int32(value), int32(len(b.rows))})
}

// take returns the rows in key order, with only the last row of each key, and empties the builder.
func (b *batchBuilder) take() (batch Batch) {
	if b.unsorted {
		slices.SortFunc(b.index, func(x, y extent) int {
			return cmp.Or(bytes.Compare(b.key(x), b.key(y)), cmp.Compare(x.start, y.start))
		})
	}
	batch.Rows = make(meta.Rows, 0, len(b.rows))
	for i, e := range b.index {
		if i+1 < len(b.index) && bytes.Equal(b.key(e), b.key(b.index[i+1])) {
			batch.Replaced++
		} else {
			batch.Rows = append(batch.Rows, b.rows[e.start:e.end]...)
		}
	}
	*b = batchBuilder{rows: b.rows[:0], index: b.index[:0]}
	return batch
}

// Layout picks the boundaries that keep an import's shards near a size, before their keys are written.
type Layout struct {
	// pieces ascend.
	pieces []piece
	target float64
}

// piece is a shard as the layout expects it: the keys from its start to the next piece's start.
type piece struct {
	start string
	// bytes estimates what has been imported into the piece, and no imported key in it is above highest.
	bytes   float64
	highest string
}

// NewLayout takes the starts of the shards that exist, in order from the empty one.
func NewLayout(starts []string, targetBytes int64) *Layout {
	l := &Layout{target: float64(targetBytes)}
	for _, start := range starts {
		l.pieces = append(l.pieces, piece{start: start})
	}
	return l
}

// Add takes the next batch, and gives the new boundaries to make before it is written, in order.
func (l *Layout) Add(rows meta.Rows) (boundaries []string) {
	next := make([]piece, 0, len(l.pieces))
	for i, p := range l.pieces {
		own := rows
		if i+1 < len(l.pieces) {
			own = before(rows, l.pieces[i+1].start)
		}
		rows = rows[len(own):]
		cut := l.divide(p, own)
		for _, added := range cut[1:] {
			boundaries = append(boundaries, added.start)
		}
		next = append(next, cut...)
	}
	l.pieces = next
	return boundaries
}

// before returns the leading rows whose keys are below key.
func before(rows meta.Rows, key string) meta.Rows {
	taken := 0
	for row, end := range rows.All() {
		if string(row.Key) >= key {
			break
		}
		taken = end
	}
	return rows[:taken]
}

// divide adds rows to a piece, and returns the pieces that it becomes. If the rows follow all that came before, a new piece
// starts each time one is full. Otherwise the rows are taken for a sample of the piece's keys, and it is cut into equal shares.
func (l *Layout) divide(p piece, rows meta.Rows) []piece {
	limit, weight := l.target, 1.0
	if first, size := rows.First(); size > 0 && string(first.Key) <= p.highest {
		total := p.bytes + float64(len(rows))
		limit = total / math.Ceil(total/l.target)
		weight = total / float64(len(rows))
		p.bytes = 0
	}
	var full []piece
	var last []byte
	start, highest := 0, p.highest
	for row, end := range rows.All() {
		if p.bytes >= limit {
			p.highest = max(highest, string(last))
			below := highest
			if last != nil {
				below = string(last)
			}
			full = append(full, p)
			p = piece{start: meta.Separator(below, string(row.Key))}
		}
		p.bytes += weight * float64(end-start)
		start = end
		last = row.Key
	}
	p.highest = max(highest, string(last))
	return append(full, p)
}
