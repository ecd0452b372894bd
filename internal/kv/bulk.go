package kv

import (
	"context"
	"fmt"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

const (
	// loadBytes is where loads are cut: large enough to make a write's own cost nothing, small enough for others to get a turn.
	loadBytes = 256 << 10
	// bulkCalls is how many writes one Load or Seal has outstanding.
	bulkCalls = 128
)

// ErrSuperseded ends the loads of a restore once another has begun.
var ErrSuperseded = fmt.Errorf("%w: another restore has begun in this cluster meanwhile", ErrUnavailable)

// Hold gives a revision that has every acknowledged write, and keeps all keys readable at it until release is called.
func (c *Conn) Hold(ctx context.Context) (at meta.Revision, release func(), err error) {
	snapshot := router.NewSnapshot(0)
	if err := c.Cover(ctx, snapshot, meta.Range{}); err != nil {
		c.Release(snapshot)
		return 0, nil, err
	}
	return snapshot.Revision(), func() { c.Release(snapshot) }, nil
}

// Dump passes on the rows of a range at a revision that is held, a page at a time. Pages may be empty.
func (c *Conn) Dump(ctx context.Context, keys meta.Range, at meta.Revision, take func(meta.Rows) error) error {
	for more := true; more; {
		call := &router.Call{Kind: router.Page, Scan: &api.ScanPage{Start: []byte(keys.Start), End: []byte(keys.End), Revision: int64(at), Packed: true}}
		if _, err := c.do(ctx, call); err != nil {
			return err
		}
		if err := take(call.Page.Packed); err != nil {
			return err
		}
		keys.Start = string(call.Page.Resume)
		more = call.Page.More && keys.Start != "" && !keys.Empty()
	}
	return nil
}

// Load stores rows, which must be checked and never change, in all their shards at once. Stored is told of each run of
// them that is done, from any goroutine. Unless sealed is 0, a Seal after that revision makes it ErrSuperseded.
func (c *Conn) Load(ctx context.Context, rows meta.Rows, sealed meta.Revision, stored func(meta.Rows)) error {
	calls := newFanOut()
	for len(rows) > 0 && !calls.failed() {
		var piece meta.Rows
		piece, rows = c.cut(rows)
		calls.start(func() error { return c.loadInTurn(ctx, piece, sealed, stored) })
	}
	return calls.wait()
}

func (c *Conn) loadInTurn(ctx context.Context, rows meta.Rows, sealed meta.Revision, stored func(meta.Rows)) error {
	for len(rows) > 0 {
		piece, _ := c.cut(rows)
		first, _ := piece.First()
		change := Change{Kind: api.Write_LOAD, Value: piece, Bulk: &api.Bulk{UnlessSealedAfter: int64(sealed)}}
		result, err := c.do(ctx, &router.Call{Kind: router.Write, Key: string(first.Key), Change: change})
		loaded := result.GetProgress().GetLoadedBytes()
		switch {
		case err != nil:
			return &keyError{"store the keys from", string(first.Key), err}
		case result.Outcome == api.Outcome_CONDITION_FAILED:
			return ErrSuperseded
		case result.Outcome != api.Outcome_OK:
			return outcomeError(result)
		case loaded <= 0 || loaded > int64(len(piece)):
			return fmt.Errorf("%w: a node says that it stored %d bytes of %d", ErrUnknownOutcome, loaded, len(piece))
		}
		stored(rows[:loaded])
		rows = rows[loaded:]
	}
	return nil
}

// cut takes one write's worth of rows, from what the map believes to be one shard.
func (c *Conn) cut(rows meta.Rows) (first, rest meta.Rows) {
	row, _ := rows.First()
	return rows.Cut(c.boundaryAfter(string(row.Key)), loadBytes)
}

func (c *Conn) boundaryAfter(key string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dispatcher.BoundaryAfter(key)
}

// Seal ends the history of every shard, each at a revision above the given one and all that this client has seen, and
// gives the highest. The cluster's revisions go on from there, however far ahead of its time that is.
// It calls step after each shard, from any goroutine.
func (c *Conn) Seal(ctx context.Context, above meta.Revision, step func()) (meta.Revision, error) {
	var mu sync.Mutex
	var highest meta.Revision
	calls := newFanOut()
	for start := lowestKey; start != "" && !calls.failed(); {
		keys := meta.Range{Start: start, End: c.boundaryAfter(start)}
		start = keys.End
		calls.start(func() error {
			return c.sealInTurn(ctx, keys, above, func(revision meta.Revision) {
				mu.Lock()
				defer mu.Unlock()
				highest = max(highest, revision)
				step()
			})
		})
	}
	err := calls.wait()
	return highest, err
}

const lowestKey = "\x00"

func (c *Conn) sealInTurn(ctx context.Context, keys meta.Range, above meta.Revision, sealed func(meta.Revision)) error {
	for keys.Start != "" && !keys.Empty() {
		change := Change{Kind: api.Write_SEAL, Bulk: &api.Bulk{SealAbove: int64(above)}}
		result, err := c.do(ctx, &router.Call{Kind: router.Write, Key: keys.Start, Change: change})
		if err == nil {
			err = outcomeError(result)
		}
		if err != nil {
			return err
		}
		sealed(meta.Revision(result.Revision))
		keys.Start = string(result.Progress.GetResumeKey())
	}
	return nil
}

// SplitLoosely is Split at keys that ascend strictly, for boundaries that the cluster may remove again.
func (c *Conn) SplitLoosely(ctx context.Context, keys []string) (err error) {
	if len(keys) > 0 {
		_, err = c.do(ctx, &router.Call{Kind: router.Split, Keys: keys, Loose: true})
	}
	return err
}
