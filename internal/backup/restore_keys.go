package backup

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// A restore holds partsAtOnce times blocksAtOnce blocks in memory, each of about a mebibyte, and partsAtOnce blocks of each
	// backup in the chain.
	partsAtOnce  = 4
	blocksAtOnce = 3
	// Boundaries are made at most this far ahead of the keys, since shards that stayed empty for long would be merged again.
	partsAhead = 128
	bytesAhead = 1 << 30
)

// stretch is the keys of one of the newest backup's parts that are to be restored.
type stretch struct {
	keys meta.Range
	// pinned says that an operator made the boundary at its start.
	pinned bool
	volume
}

// stretches divides the restore's range at the boundaries of the newest backup.
func (r *restore) stretches() (all []stretch) {
	for i, part := range r.Backup.Parts {
		if keys := r.Backup.Range(i).Intersect(r.scope.keys()); !keys.Empty() {
			all = append(all, stretch{keys: keys, pinned: part.Pinned, volume: r.chain.measure(keys)})
		}
	}
	return all
}

// loadPermanent stores the keys that do not expire. It also makes the boundaries, each while the shard to be split is empty.
func (r *restore) loadPermanent(ctx context.Context) error {
	r.tracker.enter(stageCopying)
	loaders, ctx := errgroup.WithContext(ctx)
	loaders.SetLimit(partsAtOnce + 1)
	loaders.Go(func() (err error) {
		stretches := r.stretches()
		for i, bounded := 0, 0; i < len(stretches) && err == nil; i++ {
			if i == bounded {
				bounded, err = r.makeBoundaries(ctx, stretches, i)
			}
			if p := stretches[i]; p.permanent && err == nil {
				loaders.Go(func() error { return r.load(ctx, p.keys, false) })
			}
		}
		return err
	})
	return loaders.Wait()
}

// loadExpiring stores the keys that expire.
func (r *restore) loadExpiring(ctx context.Context) error {
	loaders, ctx := errgroup.WithContext(ctx)
	loaders.SetLimit(partsAtOnce)
	for _, p := range r.stretches() {
		if p.expiring {
			loaders.Go(func() error { return r.load(ctx, p.keys, true) })
		}
	}
	return loaders.Wait()
}

// makeBoundaries splits at the ends of a run of stretches that begins with from, and returns the first stretch after that run.
func (r *restore) makeBoundaries(ctx context.Context, stretches []stretch, from int) (next int, err error) {
	var loose, pinned []string
	var size int64
	for next = from + 1; next < len(stretches); next++ {
		if start := stretches[next].keys.Start; stretches[next].pinned {
			pinned = append(pinned, start)
		} else {
			loose = append(loose, start)
		}
		size += stretches[next-1].bytes
		if size >= bytesAhead || next-from == partsAhead {
			break
		}
	}
	defer r.tracker.step()
	if err := r.conn.Bulk.Split(ctx, pinned); err != nil {
		return next, err
	}
	return next, r.conn.Bulk.SplitLoosely(ctx, loose)
}

// load stores either those of a range's keys that expire, or those that do not.
func (r *restore) load(ctx context.Context, keys meta.Range, expiring bool) error {
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(blocksAtOnce)
	for rows, err := range r.rowsToLoad(ctx, keys, expiring) {
		loads.Go(func() error {
			if err != nil {
				return err
			}
			if r.keepsEtcdFields() && expiring {
				r.leases.enrol(rows)
			}
			if r.etcd && !r.keepsEtcdFields() {
				return r.conn.Bulk.LoadEach(ctx, rows, r.Sealed, r.tracker.count)
			}
			return r.conn.Bulk.Load(ctx, rows, r.Sealed, r.tracker.count)
		})
	}
	return loads.Wait()
}

// rowsToLoad yields either the expiring or the permanent rows of a range, a block's worth at a time, with their expiries
// corrected. An error comes last.
func (r *restore) rowsToLoad(ctx context.Context, keys meta.Range, expiring bool) iter.Seq2[meta.Rows, error] {
	return func(yield func(meta.Rows, error) bool) {
		var kept meta.Rows
		nextBlock := func() error {
			r.tracker.step()
			return ctx.Err()
		}
		for row, err := range r.chain.rows(keys, nextBlock) {
			switch {
			case err != nil && ctx.Err() != nil:
				yield(nil, errStopped(ctx))
				return
			case err != nil:
				yield(nil, fmt.Errorf("%w: the backup has changed since it was verified: %w", kv.ErrInvalid, err))
				return
			case row.Transient() == expiring:
				if !r.keepsEtcdFields() {
					row = r.leases.plain(row)
				}
				kept = kept.Append(r.ahead.correct(row))
			}
			if len(kept) >= meta.BatchBytes {
				if !yield(kept, nil) {
					return
				}
				kept = make(meta.Rows, 0, cap(kept))
			}
		}
		yield(kept, nil)
	}
}

// clockLead is how far the time of a backup lies in the future of the cluster that restores it, whose time is now.
// The zero value is a backup from the past.
type clockLead struct {
	by  time.Duration
	now meta.Time
}

// clusterTime is the latest time of day that any node has reported.
func clusterTime(nodes []*api.NodeStatus) (latest meta.Time) {
	for _, n := range nodes {
		latest = max(latest, meta.Time(n.Time))
	}
	return latest
}

// measureClockLead sets r.ahead if the backup's time lies in this cluster's future. Without a correction, the backup's keys
// would then outlive their time to live.
func (r *restore) measureClockLead(ctx context.Context) error {
	const tolerance = 2 * time.Second
	survey, err := r.conn.Admin.Survey(ctx, &api.SurveyRequest{Shard: uint64(meta.SystemShard)})
	if err != nil {
		return err
	}
	now := clusterTime(survey.GetNodes())
	// In format 1 the revision was the time.
	by := cmp.Or(r.Backup.Time, meta.Time(r.Backup.Revision)).Sub(now)
	if now == 0 || by <= tolerance {
		return nil
	}
	r.note("the backup's clocks were %v ahead of this cluster's, so expiries were brought forward to match", by.Round(time.Second))
	r.ahead = clockLead{by: by, now: now}
	return nil
}

// correct brings a row's expiry forward. The row keeps its time to live from now, or the time that it had left at the
// backup if that is longer.
func (l clockLead) correct(row meta.Row) meta.Row {
	if latest := l.now.Add(row.TTL); l.by != 0 && row.Expires > latest {
		row.Expires = max(latest, row.Expires.Add(-l.by))
	}
	return row
}
