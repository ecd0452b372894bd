package client

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Scan is [Client.Scan] within the transaction. It takes every [ReadOption] but [At], and sees the writes that the
// transaction had made when the loop began. The transaction depends on the range only as far as the loop has gone.
func (tx *Tx) Scan(ctx context.Context, r Range, opts ...ReadOption) iter.Seq2[KV, error] {
	return func(yield func(KV, error) bool) {
		query, err := queryOf(r, opts)
		if err = cmp.Or(err, tx.checkRead(query.Revision)); err == nil {
			query.Range = kv.Clip(query.Range)
			err = tx.scan(ctx, query, yield)
		}
		if err != nil {
			yield(KV{}, err)
		}
	}
}

func (tx *Tx) scan(ctx context.Context, query kv.Query, yield func(KV, error) bool) error {
	var count int64
	var last meta.Range
	for row, err := range tx.visible(ctx, tx.draft.copy(), query) {
		if err != nil {
			return err
		}
		kv := kvOf(row)
		keys, grouped := query.Row(kv.Key)
		if count > 0 && keys == last {
			continue
		}
		if last = keys; grouped {
			kv = KV{Key: keys.Start, IsPrefix: true}
		} else if query.KeysOnly {
			kv.Value = nil
		}
		consumed := meta.Range{End: keys.End}
		if query.Reverse {
			consumed = meta.Range{Start: keys.Start}
		}
		tx.snapshot.Scanned(query.Range.Intersect(consumed))
		if count++; !yield(kv, nil) || count == query.Limit {
			return nil
		}
	}
	tx.snapshot.Scanned(query.Range)
	return nil
}

// visible yields the stored rows as a draft changes them. It leaves to its caller the limit, and the grouping of written keys.
func (tx *Tx) visible(ctx context.Context, d *draft, query kv.Query) iter.Seq2[*api.KeyValue, error] {
	written, clears := d.keysIn(query.Range), d.clears(query.Range)
	if len(written) == 0 && !clears {
		return tx.shown(ctx, query)
	}
	if query.Limit > 0 {
		// Each written key may hide a stored row, and a deleted range any number.
		query.Limit += min(int64(len(written)), math.MaxInt64-query.Limit)
		if clears {
			query.Limit = 0
		}
	}
	addsToStored := func(key string) bool { return !d.replaces(key) }
	query.KeysOnly = query.KeysOnly && !slices.ContainsFunc(written, addsToStored)
	return func(yield func(*api.KeyValue, error) bool) {
		for row, err := range withKeys(tx.shown(ctx, query), written, query.Reverse) {
			var present bool
			switch {
			case err != nil:
			case row.IsPrefix:
				present, err = tx.survives(ctx, d, meta.Prefix(string(row.Key)))
			default:
				err = d.overlay(row)
				present = row.Revision != 0
			}
			if (present || err != nil) && !yield(row, err) || err != nil {
				return
			}
		}
	}
}

// survives reports whether a draft leaves any key in a group that has stored ones.
func (tx *Tx) survives(ctx context.Context, d *draft, group meta.Range) (bool, error) {
	if len(d.keysIn(group)) == 0 && !d.clears(group) {
		return true, nil
	}
	for _, err := range tx.visible(ctx, d, kv.Query{Range: group, Limit: 1, KeysOnly: true}) {
		return true, err
	}
	return false, nil
}

// withKeys adds an absent key's row for each of some keys, which ascend, that has none.
func withKeys(rows iter.Seq2[*api.KeyValue, error], keys []string, reverse bool) iter.Seq2[*api.KeyValue, error] {
	direction := 1
	if reverse {
		slices.Reverse(keys)
		direction = -1
	}
	return func(yield func(*api.KeyValue, error) bool) {
		for row, err := range rows {
			if err != nil {
				yield(nil, err)
				return
			}
			for ; len(keys) > 0 && direction*strings.Compare(keys[0], string(row.Key)) < 0; keys = keys[1:] {
				if !yield(&api.KeyValue{Key: []byte(keys[0])}, nil) {
					return
				}
			}
			if len(keys) > 0 && keys[0] == string(row.Key) && !row.IsPrefix {
				keys = keys[1:]
			}
			if !yield(row, nil) {
				return
			}
		}
		for _, key := range keys {
			if !yield(&api.KeyValue{Key: []byte(key)}, nil) {
				return
			}
		}
	}
}

// shown is stored, for rows that the function will see.
func (tx *Tx) shown(ctx context.Context, query kv.Query) iter.Seq2[*api.KeyValue, error] {
	return func(yield func(*api.KeyValue, error) bool) {
		for row, err := range tx.stored(ctx, query) {
			if err == nil {
				tx.show(row)
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

// stored yields the snapshot's rows. An error comes last.
func (tx *Tx) stored(ctx context.Context, query kv.Query) iter.Seq2[*api.KeyValue, error] {
	return func(yield func(*api.KeyValue, error) bool) {
		if err := tx.conn.Cover(ctx, tx.snapshot, query.Range); err != nil {
			yield(nil, tx.noteError(err))
			return
		}
		query.Revision = tx.snapshot.Revision()
		for page, err := range tx.conn.Scan(ctx, query) {
			if err != nil {
				yield(nil, tx.noteError(err))
				return
			}
			for _, row := range page.Rows {
				if !yield(row, nil) {
					return
				}
			}
		}
	}
}
