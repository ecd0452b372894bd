package client

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// RevisionAt returns the revision that the cluster had at a time, for [At], [Client.Watch] and [Admin.Rewind]. Use it rather
// than convert a time yourself: once clocks have been wrong, revisions may be far ahead of the time for good.
// It is [ErrInvalid] for a time in the future, and for one of which the cluster's clocks leave it unsure.
func (c *Client) RevisionAt(ctx context.Context, t time.Time) (int64, error) {
	revision, err := c.conn.Admin.RevisionAt(ctx, &api.RevisionAtRequest{Time: new(t.UnixMicro())})
	return int64(revision), err
}

// RevisionAgo is [Client.RevisionAt] for so long before the present. It goes by the cluster's clock, not by this machine's.
func (c *Client) RevisionAgo(ctx context.Context, ago time.Duration) (int64, error) {
	revision, err := c.conn.Admin.RevisionAt(ctx, &api.RevisionAtRequest{Ago: ago.Microseconds()})
	return int64(revision), err
}

// Snapshot is a range as it was at one revision, kept readable until it is closed. It is safe for any number of goroutines,
// so a long dump can read its parts side by side. Reading outside the range, or with [At], is [ErrInvalid].
type Snapshot struct {
	client *Client
	held   *kv.Held
}

// Snapshot takes a snapshot of a range, which holds every write acknowledged before the call. It takes [At]. The zero Range
// holds every key. After the call ctx has no effect on the snapshot.
//
// It blocks no writer, but the cluster keeps the range's history for it, so close it. If that history would fill a disk the
// cluster drops it all the same, and reads then fail with [ErrCompacted].
func (c *Client) Snapshot(ctx context.Context, r Range, opts ...ReadOption) (*Snapshot, error) {
	at, err := revisionIn(opts)
	if err != nil {
		return nil, err
	}
	held, err := c.conn.Hold(ctx, meta.Range(r), at)
	if err != nil {
		return nil, fmt.Errorf("snapshot: %w", err)
	}
	return &Snapshot{client: c, held: held}, nil
}

// Revision is the one that the snapshot reads at. A watch after it misses nothing.
func (s *Snapshot) Revision() int64 { return int64(s.held.Revision) }

// Close lets the snapshot's history go. It is safe to repeat, and scans that have begun go on.
func (s *Snapshot) Close() { s.held.Close() }

// Get is [Client.Get] in the snapshot.
func (s *Snapshot) Get(ctx context.Context, key string) (KV, error) {
	if err := s.held.Check(meta.Only(key)); err != nil {
		return KV{}, fmt.Errorf("get %q: %w", key, err)
	}
	return s.client.Get(ctx, key, At(s.Revision()))
}

// GetMany is [Client.GetMany] in the snapshot.
func (s *Snapshot) GetMany(ctx context.Context, keys []string) ([]KV, error) {
	for _, key := range keys {
		if err := s.held.Check(meta.Only(key)); err != nil {
			return nil, fmt.Errorf("get %q: %w", key, err)
		}
	}
	return s.client.GetMany(ctx, keys, At(s.Revision()))
}

// Scan is [Client.Scan] in the snapshot.
func (s *Snapshot) Scan(ctx context.Context, r Range, opts ...ReadOption) iter.Seq2[KV, error] {
	return func(yield func(KV, error) bool) {
		err := s.held.Check(meta.Range(r))
		if mergeOptions(opts).at != 0 {
			err = fmt.Errorf("%w: At does not apply within a snapshot", ErrInvalid)
		}
		if err != nil {
			yield(KV{}, fmt.Errorf("scan: %w", err))
			return
		}
		s.client.Scan(ctx, r, slices.Concat(opts, []ReadOption{At(s.Revision())})...)(yield)
	}
}
