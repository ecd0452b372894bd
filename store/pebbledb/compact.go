package pebbledb

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/store"
)

const (
	// stepTables is how many tables' worth one step rewrites. A step needs as much free space, until it ends.
	stepTables = 16
	// Files of large values are rewritten while more than this share of them is garbage.
	usualGarbage    = 0.2
	thoroughGarbage = 0.02
	// A compaction copies the large values too, if neighbouring keys have theirs in more files than this.
	usualReferenceDepth = 10
	cleanupPause        = 20 * time.Millisecond
)

var allKeys = store.Span{Start: []byte{0}, End: []byte{0xff}}

// Compact gives back the space of all that has been deleted, while the engine goes on working. It calls progress with the
// share of the keys that it has gone through. The engine must not be closed before Compact returns.
func (e *Engine) Compact(ctx context.Context, progress func(share float64)) error {
	if err := e.reclaimer.running.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.reclaimer.running.Release(1)
	if err := e.reclaimer.rewrite(ctx, allKeys, true, progress); err != nil {
		return err
	}
	if space := e.Space(); space.Spare() < space.Ample() {
		return nil // The space that old logs hold is then the surest that new ones have.
	}
	return e.emptyOldLogs(ctx)
}

// emptyOldLogs frees the space of the write-ahead logs that Pebble keeps for reuse. After a flush, none of the logs that
// existed before the flush is needed.
func (e *Engine) emptyOldLogs(ctx context.Context) error {
	folder := e.dir.join(pebbleFolder)
	names, err := e.dir.fs.List(folder)
	err = cmp.Or(err, e.reclaimer.flush(ctx))
	for _, name := range names {
		if err == nil && filepath.Ext(name) == ".log" {
			err = e.disk.empty(e.dir.fs.PathJoin(folder, name))
		}
	}
	return err
}

// valueSeparation is the policy for blob files, which spare compactions from copying large values. Pebble asks for the
// policy anew each time, so a rewrite can change it.
func (r *reclaimer) valueSeparation() pebble.ValueSeparationPolicy {
	policy := pebble.ValueSeparationPolicy{
		Enabled:               true,
		MinimumSize:           1 << 10,
		MaxBlobReferenceDepth: usualReferenceDepth,
		RewriteMinimumAge:     reclaimDelay,
		TargetGarbageRatio:    usualGarbage,
	}
	if r.stepping.Load() {
		// The steps of a rewrite copy no large values. A blob file has values from all over the keys, so none would be
		// freed before the last step, however small the steps. Their garbage goes afterwards, a file at a time.
		policy.MaxBlobReferenceDepth = math.MaxInt
	}
	if r.thorough.Load() {
		policy.TargetGarbageRatio = thoroughGarbage
	}
	return policy
}

// rewrite compacts a span in steps, each of which frees its old files before the next begins. If thorough, it then waits
// until the blob files hold almost no garbage.
func (r *reclaimer) rewrite(ctx context.Context, span store.Span, thorough bool, progress func(share float64)) error {
	if err := r.flush(ctx); err != nil {
		return err
	}
	if err := r.compactInSteps(ctx, span, progress); err != nil || !thorough {
		return err
	}
	r.thorough.Store(true)
	defer r.thorough.Store(false)
	return r.awaitCleanup(ctx)
}

func (r *reclaimer) compactInSteps(ctx context.Context, span store.Span, progress func(share float64)) error {
	r.stepping.Store(true)
	defer r.stepping.Store(false)
	bounds, err := r.stepBounds(span)
	for i := 1; i < len(bounds) && err == nil; i++ {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err = r.db.Compact(ctx, bounds[i-1], bounds[i], false)
		progress(float64(i) / float64(len(bounds)))
	}
	return err
}

// flush flushes the memory tables, and waits for that to finish.
func (r *reclaimer) flush(ctx context.Context) error {
	flushed, err := r.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stepBounds divides a span into steps of about stepTables tables. The bounds ascend strictly from the span's start to its
// end.
func (r *reclaimer) stepBounds(span store.Span) ([][]byte, error) {
	levels, err := r.db.SSTables()
	tables := slices.Concat(levels...)
	slices.SortFunc(tables, func(a, b pebble.SSTableInfo) int { return bytes.Compare(a.Smallest.UserKey, b.Smallest.UserKey) })
	bounds, size := [][]byte{span.Start}, int64(0)
	for _, table := range tables {
		start := table.Smallest.UserKey
		if bytes.Compare(start, span.Start) < 0 || bytes.Compare(start, span.End) >= 0 {
			continue
		}
		if size >= stepTables*r.tableBytes && bytes.Compare(start, bounds[len(bounds)-1]) > 0 {
			bounds = append(bounds, start)
			size = 0
		}
		size += int64(table.Size)
	}
	return append(bounds, span.End), err
}

// awaitCleanup waits for what Pebble does in the background: rewriting blob files and deleting obsolete files. It gives up
// once the garbage has not shrunk for longer than the age at which a new blob file may be rewritten.
func (r *reclaimer) awaitCleanup(ctx context.Context) error {
	least, shrankAt, flushedAt := uint64(math.MaxUint64), time.Now(), time.Time{}
	for time.Since(shrankAt) < reclaimDelay+2*urgentPause {
		m := r.db.Metrics()
		garbage, obsolete := m.BlobFiles.ValueSize-m.BlobFiles.ReferencedValueSize, m.Table.ObsoleteSize+m.BlobFiles.ObsoleteSize
		hasGarbage := float64(garbage) > thoroughGarbage*float64(m.BlobFiles.ValueSize)
		if !hasGarbage && obsolete == 0 {
			return nil
		}
		if garbage < least {
			least, shrankAt = garbage, time.Now()
		}
		// Pebble looks for such work only when other work ends.
		if hasGarbage && m.Compact.NumInProgress == 0 && time.Since(flushedAt) > urgentPause {
			flushedAt = time.Now()
			if err := r.flush(ctx); err != nil {
				return err
			}
		}
		if !flow.Sleep(ctx, cleanupPause) {
			return ctx.Err()
		}
	}
	return nil
}
