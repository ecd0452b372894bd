package client

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// lastExpiry is far beyond any time to live, and fits in a row.
var lastExpiry = time.Date(30000, 1, 1, 0, 0, 0, 0, time.UTC)

// checkedRows gives an import's rows the form in which shards load them. Each lasts until the next.
func checkedRows(rows iter.Seq2[KV, error]) iter.Seq2[meta.Row, error] {
	return func(yield func(meta.Row, error) bool) {
		var key []byte
		for kv, err := range rows {
			if err == nil {
				err = checkRow(kv)
			}
			key = append(key[:0], kv.Key...)
			row := meta.Row{Key: key, Value: kv.Value}
			if !kv.Expires.IsZero() {
				row.Expires = meta.TimeOf(kv.Expires.Add(time.Microsecond - 1))
				row.TTL = timeToLive(meta.Time(kv.Revision), row.Expires)
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

func checkRow(row KV) error {
	err := cmp.Or(kv.CheckKey(row.Key), meta.CheckValue(len(row.Value)))
	switch {
	case row.IsPrefix:
		err = fmt.Errorf("%w: it stands for a group of keys; scan without a Delimiter", ErrInvalid)
	case !row.Expires.IsZero() && (row.Expires.Unix() <= 0 || row.Expires.After(lastExpiry)):
		err = fmt.Errorf("%w: it cannot expire in the year %d", ErrInvalid, row.Expires.Year())
	case err == nil:
		return nil
	}
	return fmt.Errorf("the row %.100q: %w", row.Key, err)
}

// timeToLive is exact for a key that was never renewed or added to. It is 0 if the revision is no time.
func timeToLive(revision, expires meta.Time) time.Duration {
	const year2020 = 1_577_836_800_000_000
	if revision < year2020 || revision >= expires {
		return 0
	}
	return min(expires.Sub(revision), meta.MaxTTL)
}
