package backup

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// A restore holds partsAtOnce times blocksAtOnce blocks in memory, each of about a mebibyte.
	partsAtOnce  = 4
	blocksAtOnce = 3
	// Boundaries are made at most this far ahead of the keys, since shards that stayed empty for long would be merged again.
	partsAhead = 128
	bytesAhead = 1 << 30
)

// loadPermanent stores the keys that do not expire. It also makes the boundaries, each while the shard to be split is empty.
func (r *restore) loadPermanent(ctx context.Context) error {
	r.tracker.enter(stageCopying)
	loaders, ctx := errgroup.WithContext(ctx)
	loaders.SetLimit(partsAtOnce + 1)
	loaders.Go(func() (err error) {
		for part, bounded := 0, 0; part < len(r.source.Parts) && err == nil; part++ {
			if part == bounded {
				bounded, err = r.makeBoundaries(ctx, part)
			}
			if p := r.source.Parts[part]; p.Keys > p.Expiring && err == nil {
				loaders.Go(func() error { return r.loadPart(ctx, part, false) })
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
	for part, p := range r.source.Parts {
		if p.Expiring > 0 {
			loaders.Go(func() error { return r.loadPart(ctx, part, true) })
		}
	}
	return loaders.Wait()
}

// makeBoundaries splits at the ends of a run of parts that begins with from, and returns the first part after that run.
func (r *restore) makeBoundaries(ctx context.Context, from int) (next int, err error) {
	var loose, pinned []string
	var size int64
	parts := r.source.Parts
	for next = from + 1; next < len(parts); next++ {
		if start := string(parts[next].Start); parts[next].Pinned {
			pinned = append(pinned, start)
		} else {
			loose = append(loose, start)
		}
		size += parts[next-1].Bytes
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

// loadPart stores either those of a part's keys that expire, or those that do not.
func (r *restore) loadPart(ctx context.Context, part int, expiring bool) error {
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(blocksAtOnce)
	for rows, err := range r.source.Blocks(part) {
		loads.Go(func() error {
			if err != nil {
				return fmt.Errorf("%w: the backup has changed since it was verified: %w", kv.ErrInvalid, err)
			}
			r.tracker.step()
			return r.conn.Bulk.Load(ctx, r.rowsToLoad(rows, r.source.Parts[part], expiring), r.Sealed, r.tracker.count)
		})
		if ctx.Err() != nil {
			loads.Go(func() error { return fmt.Errorf("%w: stopped (%w)", kv.ErrUnavailable, ctx.Err()) })
			break
		}
	}
	return loads.Wait()
}

// rowsToLoad picks either the expiring or the permanent rows of one of a part's blocks, and corrects their expiries.
func (r *restore) rowsToLoad(rows meta.Rows, part Part, expiring bool) (kept meta.Rows) {
	if part.Expiring == 0 || part.Expiring == part.Keys && r.ahead.by == 0 {
		return rows
	}
	for row := range rows.All() {
		if (row.Expires != 0) == expiring {
			kept = kept.Append(r.ahead.correct(row))
		}
	}
	return kept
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
	by := cmp.Or(r.source.Time, meta.Time(r.source.Revision)).Sub(now)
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
