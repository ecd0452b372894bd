package client

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/meta"
)

// Scan is [Client.Scan] within the transaction. It takes every [ReadOption] but [At], and sees the writes that the
// transaction had made when the loop began. The transaction depends on the range only as far as the loop has gone.
func (tx *Tx) Scan(ctx context.Context, r Range, opts ...ReadOption) iter.Seq2[KV, error] {
	return func(yield func(KV, error) bool) {
		query, err := queryOf(r, opts)
		if err = cmp.Or(err, tx.checkRead(query.Revision)); err == nil {
			query.Range = conn.Clip(query.Range)
			err = tx.scan(ctx, query, yield)
		}
		if err != nil {
			yield(KV{}, err)
		}
	}
}

func (tx *Tx) scan(ctx context.Context, query conn.Query, yield func(KV, error) bool) error {
	var count int64
	var last meta.Range
	for row, err := range tx.visible(ctx, query) {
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

// visible merges the transaction's writes into the stored rows. If there are any, it leaves grouping to the caller.
func (tx *Tx) visible(ctx context.Context, query conn.Query) iter.Seq2[*api.KeyValue, error] {
	writes, cleared := tx.writesIn(query.Range), tx.cleared
	overlaps := slices.ContainsFunc(cleared, query.Range.Overlaps)
	if len(writes) == 0 && !overlaps {
		return tx.stored(ctx, query)
	}
	if overlaps || query.Delimiter != "" {
		query.Limit = min(query.Limit, 0)
	} else if query.Limit > 0 {
		query.Limit += int64(len(writes))
	}
	direction := 1
	if query.Delimiter, query.KeysOnly = "", query.KeysOnly && !slices.ContainsFunc(writes, addsToStored); query.Reverse {
		slices.Reverse(writes)
		direction = -1
	}
	return func(yield func(*api.KeyValue, error) bool) {
		// giveOwn yields the next written key, if it is there after the writes.
		giveOwn := func(row *api.KeyValue) bool {
			err := overlay(row, writes[0])
			writes = writes[1:]
			return err == nil && row.Revision == 0 || yield(row, err) && err == nil
		}
		for row, err := range tx.stored(ctx, query) {
			if err != nil {
				yield(nil, err)
				return
			}
			for len(writes) > 0 && direction*bytes.Compare(writes[0][0].Key, row.Key) < 0 {
				if !giveOwn(&api.KeyValue{Key: writes[0][0].Key}) {
					return
				}
			}
			if own := len(writes) > 0 && bytes.Equal(writes[0][0].Key, row.Key); own && !giveOwn(row) ||
				!own && !meta.AnyContains(cleared, string(row.Key)) && !yield(row, nil) {
				return
			}
		}
		for len(writes) > 0 && giveOwn(&api.KeyValue{Key: writes[0][0].Key}) { //nolint:revive // The condition does the work.
		}
	}
}

func addsToStored(own []*api.Write) bool { return own[0].Kind == api.Write_ADD }

// stored yields the snapshot's rows. An error comes last.
func (tx *Tx) stored(ctx context.Context, query conn.Query) iter.Seq2[*api.KeyValue, error] {
	return func(yield func(*api.KeyValue, error) bool) {
		if err := tx.conn.Cover(ctx, tx.snapshot, query.Range); err != nil {
			yield(nil, tx.noting(err))
			return
		}
		query.Revision = tx.snapshot.Revision()
		for page, err := range tx.conn.Scan(ctx, query) {
			if err != nil {
				yield(nil, tx.noting(err))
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
