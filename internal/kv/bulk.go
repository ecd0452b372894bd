package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

const (
	// loadBytes is the size of one write of a Load: large enough that a write's fixed cost is negligible, and small enough
	// that other writes get a turn.
	loadBytes = 256 << 10
	// maxBulkWrites is how many writes one Load or Seal has in flight.
	maxBulkWrites = 128
	// maxKeyWrites is that for writes of one key each.
	maxKeyWrites = 1024
)

// ErrSuperseded ends the loads of a restore once another has begun.
var ErrSuperseded = fmt.Errorf("%w: another restore has begun in this cluster meanwhile", ErrUnavailable)

// Bulk moves rows in and out of the cluster in their packed form, and splits shards ahead of them, for backup, restore
// and import.
type Bulk struct{ calls caller }

// Dump passes the rows of a range to take, a page at a time. Pages may be empty. The revision must be pinned; see Conn.Pin.
func (b Bulk) Dump(ctx context.Context, keys meta.Range, at meta.Revision, take func(meta.Rows) error) error {
	request := &api.ScanPage{Revision: int64(at), Packed: true}
	return b.pages(ctx, keys, request, func(page *api.Page) error { return take(page.Packed) })
}

// Diff passes the keys of a range that have changed after diff.Since and through at to take, in key order and a page at a
// time. Pages may be empty. It fails with ErrCompacted if diff.Since is not in the history; see Conn.PinAt.
func (b Bulk) Diff(ctx context.Context, keys meta.Range, at meta.Revision, diff *api.Diff, take func([]*api.KeyDiff) error) error {
	request := &api.ScanPage{Revision: int64(at), Diff: diff}
	return b.pages(ctx, keys, request, func(page *api.Page) error { return take(page.Diffs) })
}

// pages reads a range to its end, with requests that are like the given one but for their bounds.
func (b Bulk) pages(ctx context.Context, keys meta.Range, like *api.ScanPage, take func(*api.Page) error) error {
	keys = Clip(keys)
	for more := true; more; {
		op := &router.PageOp{Request: proto.CloneOf(like)}
		op.Request.Start, op.Request.End = []byte(keys.Start), []byte(keys.End)
		if err := b.calls.do(ctx, op); err != nil {
			return err
		}
		if err := take(op.Result); err != nil {
			return err
		}
		keys.Start = string(op.Result.Resume)
		more = op.Result.More && keys.Start != "" && !keys.Empty()
	}
	return nil
}

// Load stores rows in all their shards at once. The rows must be checked and sorted, and never change. Each run of rows that
// is done is passed to stored, from any goroutine. Unless sealed is 0, a Seal after that revision makes Load fail with
// ErrSuperseded.
func (b Bulk) Load(ctx context.Context, rows meta.Rows, sealed meta.Revision, stored func(meta.Rows)) error {
	writes := newFanOut(maxBulkWrites)
	for len(rows) > 0 && !writes.failed() {
		var piece meta.Rows
		piece, rows = b.cut(rows)
		writes.start(func() error { return b.loadPiece(ctx, piece, sealed, stored) })
	}
	return writes.wait()
}

// LoadEach is Load with a write for each row. An etcd cluster needs that for the rows that do not bring their revisions.
func (b Bulk) LoadEach(ctx context.Context, rows meta.Rows, sealed meta.Revision, stored func(meta.Rows)) error {
	writes := newFanOut(maxKeyWrites)
	for len(rows) > 0 && !writes.failed() {
		var row meta.Rows
		row, rows = rows.Cut("", 1)
		writes.start(func() error { return b.loadPiece(ctx, row, sealed, stored) })
	}
	return writes.wait()
}

// loadPiece stores rows that were believed to lie in one shard. If the shard has split, it stores only its own, and says
// how many bytes those were; the rest are then sent on.
func (b Bulk) loadPiece(ctx context.Context, rows meta.Rows, sealed meta.Revision, stored func(meta.Rows)) error {
	for len(rows) > 0 {
		piece, _ := b.cut(rows)
		first, _ := piece.First()
		change := Change{Kind: api.Write_LOAD, Value: piece, Bulk: &api.Bulk{UnlessSealedAfter: int64(sealed)}}
		result, err := b.calls.write(ctx, router.WriteOp{Key: string(first.Key), Change: change})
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

// cut takes one write's worth of rows, from what the route map believes to be one shard.
func (b Bulk) cut(rows meta.Rows) (first, rest meta.Rows) {
	row, _ := rows.First()
	return rows.Cut(b.calls.driver.boundaryAfter(string(row.Key)), loadBytes)
}

// Seal ends the history of every shard, each at a revision that exceeds above and all that this client has seen, and
// returns the highest. The cluster's revisions go on from there, however far ahead of its time that is.
// Seal calls step after each shard, from any goroutine.
func (b Bulk) Seal(ctx context.Context, above meta.Revision, step func()) (meta.Revision, error) {
	return b.seal(ctx, meta.Range{}, &api.Bulk{SealAbove: int64(above)}, step)
}

// Fence is Seal for only the shards of a range, and leaves them their history. So all that it ends is earlier loads.
func (b Bulk) Fence(ctx context.Context, keys meta.Range, above meta.Revision, step func()) (meta.Revision, error) {
	return b.seal(ctx, keys, &api.Bulk{SealAbove: int64(above), KeepHistory: true}, step)
}

// seal sends a SEAL to each shard of a range. Those that the route map knows get theirs side by side.
func (b Bulk) seal(ctx context.Context, whole meta.Range, how *api.Bulk, step func()) (meta.Revision, error) {
	var mu sync.Mutex
	var highest meta.Revision
	writes := newFanOut(maxBulkWrites)
	// A write's key is neither empty nor longer than a key.
	first := cmp.Or(whole.Start[:min(len(whole.Start), meta.MaxKeyBytes)], "\x00")
	for start := first; start != "" && start != whole.End && !writes.failed(); {
		keys := meta.Range{Start: start, End: b.calls.driver.boundaryAfter(start)}.Intersect(meta.Range{End: whole.End})
		start = keys.End
		writes.start(func() error {
			return b.sealRange(ctx, keys, how, func(revision meta.Revision) {
				mu.Lock()
				defer mu.Unlock()
				highest = max(highest, revision)
				step()
			})
		})
	}
	err := writes.wait()
	return highest, err
}

// sealRange seals the shards of a range one after another. Each answers with the key at which the next begins.
func (b Bulk) sealRange(ctx context.Context, keys meta.Range, how *api.Bulk, sealed func(meta.Revision)) error {
	for keys.Start != "" && !keys.Empty() {
		change := Change{Kind: api.Write_SEAL, Bulk: how}
		result, err := b.calls.write(ctx, router.WriteOp{Key: keys.Start, Change: change})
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

// Split makes each key the start of a shard. A failure after some splits are done is ErrUnknownOutcome.
func (b Bulk) Split(ctx context.Context, keys []string) error {
	if err := checkKeys("split at", keys); err != nil || len(keys) == 0 {
		return err
	}
	return Prefixed("split", b.calls.do(ctx, &router.SplitOp{Keys: slices.Compact(slices.Sorted(slices.Values(keys)))}))
}

// SplitLoosely is Split at keys that ascend strictly, for boundaries that the cluster may remove again.
func (b Bulk) SplitLoosely(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return b.calls.do(ctx, &router.SplitOp{Keys: keys, Loose: true})
}

// fanOut runs writes side by side. A write that fails does not cancel the others, which would leave their outcomes unknown.
type fanOut struct {
	group errgroup.Group
	mu    sync.Mutex
	// err is the first error that is ErrUnknownOutcome, or else the first error.
	err error
}

func newFanOut(limit int) *fanOut {
	f := &fanOut{}
	f.group.SetLimit(limit)
	return f
}

func (f *fanOut) start(write func() error) {
	f.group.Go(func() error {
		err := write()
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.err == nil || errors.Is(err, ErrUnknownOutcome) && !errors.Is(f.err, ErrUnknownOutcome) {
			f.err = err
		}
		return err
	})
}

func (f *fanOut) failed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err != nil
}

func (f *fanOut) wait() error {
	first := f.group.Wait()
	return cmp.Or(f.err, first)
}
