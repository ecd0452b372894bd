package kv

import (
	"context"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Scan yields the rows of a query as the transaction sees them, with the writes that it had made when the loop began.
// The commit depends on the range only as far as the loop has gone. An error comes last.
func (tx *Txn) Scan(ctx context.Context, query Query) iter.Seq2[*api.KeyValue, error] {
	query.Range = Clip(query.Range)
	return func(yield func(*api.KeyValue, error) bool) {
		if err := tx.scan(ctx, query, yield); err != nil {
			yield(nil, err)
		}
	}
}

// scan groups and counts the visible rows, and records in the snapshot how much of the range has been consumed.
func (tx *Txn) scan(ctx context.Context, query Query, yield func(*api.KeyValue, error) bool) error {
	if err := tx.checkRead(query.Revision); err != nil {
		return err
	}
	var count int64
	var last meta.Range // The key or the group of the last row yielded.
	for row, err := range tx.visible(ctx, tx.buffer.copy(), query) {
		if err != nil {
			return err
		}
		keys, grouped := query.Row(string(row.Key))
		if count > 0 && keys == last {
			continue
		}
		last = keys
		if grouped {
			row = &api.KeyValue{Key: []byte(keys.Start), IsPrefix: true}
		} else if query.KeysOnly {
			row.Value = nil
		}
		consumed := meta.Range{End: keys.End}
		if query.Reverse {
			consumed = meta.Range{Start: keys.Start}
		}
		tx.snapshot.Scanned(query.Range.Intersect(consumed))
		count++
		if !yield(row, nil) || count == query.Limit {
			return nil
		}
	}
	tx.snapshot.Scanned(query.Range)
	return nil
}

// visible yields the stored rows as a buffer changes them. The caller applies the limit, and groups the written keys.
func (tx *Txn) visible(ctx context.Context, buffer *writeBuffer, query Query) iter.Seq2[*api.KeyValue, error] {
	written, deletes := buffer.keysIn(query.Range), buffer.deletesIn(query.Range)
	if len(written) == 0 && !deletes {
		return tx.stored(ctx, query, tx.recordExpiry)
	}
	if query.Limit > 0 {
		// Each written key may hide a stored row, and a deleted range any number.
		query.Limit += min(int64(len(written)), math.MaxInt64-query.Limit)
		if deletes {
			query.Limit = 0
		}
	}
	addsToStored := func(key string) bool { return !buffer.replaces(key) }
	query.KeysOnly = query.KeysOnly && !slices.ContainsFunc(written, addsToStored)
	return func(yield func(*api.KeyValue, error) bool) {
		for row, err := range withKeys(tx.stored(ctx, query, tx.recordExpiry), written, query.Reverse) {
			var present bool
			switch {
			case err != nil:
			case row.IsPrefix:
				present, err = tx.groupSurvives(ctx, buffer, meta.Prefix(string(row.Key)))
			default:
				err = buffer.overlay(row)
				present = row.Revision != 0
			}
			if (present || err != nil) && !yield(row, err) || err != nil {
				return
			}
		}
	}
}

// groupSurvives reports whether a buffer leaves any key in a group that has stored keys.
func (tx *Txn) groupSurvives(ctx context.Context, buffer *writeBuffer, group meta.Range) (bool, error) {
	if len(buffer.keysIn(group)) == 0 && !buffer.deletesIn(group) {
		return true, nil
	}
	for _, err := range tx.visible(ctx, buffer, Query{Range: group, Limit: 1, KeysOnly: true}) {
		return true, err
	}
	return false, nil
}

// withKeys merges keys, which ascend, into rows. A key that has no row gets that of an absent key.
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

// stored yields the snapshot's rows, without the buffered writes, and first passes each to onRow. An error comes last.
func (tx *Txn) stored(ctx context.Context, query Query, onRow func(*api.KeyValue)) iter.Seq2[*api.KeyValue, error] {
	return func(yield func(*api.KeyValue, error) bool) {
		if err := tx.conn.cover(ctx, tx.snapshot, query.Range); err != nil {
			yield(nil, tx.readError(err))
			return
		}
		if err := tx.contender.beforeScan(ctx, tx.snapshot, query.Range); err != nil {
			yield(nil, tx.readError(err))
			return
		}
		query.Revision = tx.snapshot.Revision()
		for page, err := range tx.conn.Scan(ctx, query) {
			if err != nil {
				yield(nil, tx.readError(err))
				return
			}
			for _, row := range page.Rows {
				onRow(row)
				if !yield(row, nil) {
					return
				}
			}
		}
	}
}
