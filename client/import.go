package client

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/shardd/shardd/internal/backup"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// Import stores any number of rows in bounded memory, much faster than puts would, and counts them. They may come in any
// order, and may be another cluster's [Client.Scan]. Rows replace the keys' values as puts would, the last for a key
// winning, so it is safe to repeat. It is not atomic. It needs only the right to write the keys, and given that of an
// admin it also splits shards ahead of them.
//
// A row keeps its Expires and gets a new revision. The time from its old Revision to its Expires, if it has both, is
// the time to live for a later [Client.Renew].
//
// It stops at a row that cannot be stored, or at an error from rows, having stored all those before. Any failure after
// some were stored is [ErrUnknownOutcome]. It loops over rows in a goroutine of its own, which a failure does not wait for.
func (a *Admin) Import(ctx context.Context, rows iter.Seq2[KV, error], report func(Progress)) (imported int64, err error) {
	imported, err = backup.Import(ctx, a.conn, checkedRows(rows), reportTo(report))
	return imported, kv.Prefixed("import", err)
}

// lastExpiry is the latest expiry that an imported row may have. It is far beyond any time to live, and fits in a meta.Row.
var lastExpiry = time.Date(30000, 1, 1, 0, 0, 0, 0, time.UTC)

// checkedRows checks an import's rows, and gives them the form in which shards load them. Each row is valid until the next.
func checkedRows(rows iter.Seq2[KV, error]) iter.Seq2[meta.Row, error] {
	return func(yield func(meta.Row, error) bool) {
		var key []byte
		for given, err := range rows {
			if err == nil {
				err = checkRow(given)
			}
			key = append(key[:0], given.Key...)
			row := meta.Row{Key: key, Value: given.Value}
			if !given.Expires.IsZero() {
				row.Expires = meta.TimeOf(given.Expires.Add(time.Microsecond - 1))
				row.TTL = timeToLive(meta.Time(given.Revision), row.Expires)
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

func checkRow(row KV) error {
	err := kv.CheckKeyValue(row.Key, row.Value)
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

// timeToLive infers a row's time to live from its revision, which is close to the time of its write. That is exact for a
// key that was never renewed or added to. The result is 0 if the revision cannot be a time.
func timeToLive(revision, expires meta.Time) time.Duration {
	const year2020 = 1_577_836_800_000_000
	if revision < year2020 || revision >= expires {
		return 0
	}
	return min(expires.Sub(revision), meta.MaxTTL)
}
