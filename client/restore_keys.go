package client

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// partsAtOnce times blocksAtOnce is the blocks that a restore holds, each of about a mebibyte.
	partsAtOnce  = 4
	blocksAtOnce = 3
	// Boundaries are made this far ahead of the keys. Shards that stayed empty for long would be merged again.
	partsAhead = 128
	bytesAhead = 1 << 30
)

// loadPermanent also makes the boundaries, each while the shard that it cuts is empty.
func (r *restore) loadPermanent(ctx context.Context) error {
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

// makeBoundaries makes those at the ends of some parts from this one on, and gives the first part that it has left.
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
		if size += parts[next-1].Bytes; size >= bytesAhead || next-from == partsAhead {
			break
		}
	}
	defer r.tracker.step()
	if err := r.conn.Split(ctx, pinned); err != nil {
		return next, err
	}
	return next, r.conn.SplitLoosely(ctx, loose)
}

// loadPart stores either the keys that expire or those that do not.
func (r *restore) loadPart(ctx context.Context, part int, expiring bool) error {
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(blocksAtOnce)
	for rows, err := range r.source.Blocks(part) {
		loads.Go(func() error {
			if err != nil {
				return fmt.Errorf("%w: the backup has changed since it was verified: %w", ErrInvalid, err)
			}
			r.tracker.step()
			return r.conn.Load(ctx, r.rowsToLoad(rows, r.source.Parts[part], expiring), r.sealed, r.tracker.count)
		})
		if ctx.Err() != nil {
			loads.Go(func() error { return fmt.Errorf("%w: stopped (%w)", ErrUnavailable, ctx.Err()) })
			break
		}
	}
	return loads.Wait()
}

func (r *restore) rowsToLoad(rows meta.Rows, part backup.Part, expiring bool) (kept meta.Rows) {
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
