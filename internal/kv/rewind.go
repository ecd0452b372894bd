package kv

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Undo is what a rewind does about a key that has changed since the revision that it goes back to.
type Undo struct {
	Kind UndoKind
	*api.KeyDiff
	// leaseChecked is for the put of a key that had a lease.
	leaseChecked meta.Revision
}

// UndoKind says what becomes of the key.
type UndoKind uint8

// The kinds of Undo.
const (
	// PutBack gives the key its earlier value, expiry and lease.
	PutBack UndoKind = iota
	// Remove deletes a key that was absent, or that would have expired by now.
	Remove
	// Expired leaves a key absent, because it would have expired by now anyway.
	Expired
	// Conflict leaves a key alone, because it has been written since the rewind began.
	Conflict
	// LeaseGone leaves a key alone, because the lease that it had has ended.
	LeaseGone
)

func (u Undo) writes() bool { return u.Kind == PutBack || u.Kind == Remove }

// PlanUndos decides what to do about some changed keys at a time of day. It leaves out those that hold their earlier value and
// lease again. So a lock that its holder keeps putting is not disturbed, and a second rewind finds nothing to do.
func PlanUndos(diffs []*api.KeyDiff, now meta.Time) (undos []Undo) {
	for _, d := range diffs {
		then, present := d.Before, d.After
		expired := then.GetExpires() != 0 && meta.Time(then.Expires) <= now
		switch {
		case then != nil && present != nil && bytes.Equal(then.Value, present.Value) && (then.Expires == 0) == (present.Expires == 0) &&
			then.Lease == present.Lease:
		case then != nil && !expired:
			undos = append(undos, Undo{Kind: PutBack, KeyDiff: d})
		case present != nil:
			undos = append(undos, Undo{Kind: Remove, KeyDiff: d})
		case expired:
			undos = append(undos, Undo{Kind: Expired, KeyDiff: d})
		}
	}
	return undos
}

// UndoTransaction makes the writes of some undos, unless any of their keys has been written after the revision at which the
// undos were planned. It is nil if there is nothing to write.
func UndoTransaction(undos []Undo, planned meta.Revision) *api.Transaction {
	t := &api.Transaction{Optimistic: true}
	for _, u := range undos {
		if !u.writes() {
			continue
		}
		if u.After != nil {
			t.Conditions = append(t.Conditions, &api.Condition{Key: u.Key, Revision: new(u.After.Revision)})
		} else {
			// A condition of absence would also hold for a key that has been put and deleted meanwhile.
			t.Scanned = append(t.Scanned, meta.Only(string(u.Key)).Proto())
			t.ReadRevision = int64(planned)
		}
		write := &api.Write{Kind: api.Write_DELETE, Key: u.Key}
		if u.Kind == PutBack {
			write = &api.Write{Kind: api.Write_PUT, Key: u.Key, Value: u.Before.Value, Ttl: u.Before.Ttl, Expires: u.Before.Expires}
			write.Lease, write.LeaseChecked = u.Before.Lease, int64(u.leaseChecked)
		}
		t.Then = append(t.Then, write)
	}
	if len(t.Then) == 0 {
		return nil
	}
	return t
}

// Rewind puts a range back as it was at an earlier revision, with new writes. It holds one page of keys at a time.
type Rewind struct {
	Keys meta.Range
	To   meta.Revision
	// Apply has the writes made. Without it they are only planned.
	Apply bool
	// Take is given each piece once it is done, in key order. Pieces may be empty. Its error ends the rewind.
	Take func([]Undo) error

	// From is set to the revision at which the rewind began, and Last to that of its last write so far.
	From, Last meta.Revision
}

// Rewind runs a rewind. It writes nothing unless every shard of the range still has the history.
func (c *Conn) Rewind(ctx context.Context, r *Rewind) error {
	err := Prefixed("rewind", c.rewind(ctx, r))
	if err != nil && r.Last != 0 {
		err = AsUnknownOutcome(err, "some keys have been rewound; run it again for the rest")
	}
	return err
}

func (c *Conn) rewind(ctx context.Context, r *Rewind) error {
	if r.To <= 0 {
		return fmt.Errorf("%w: the revision to go back to is %d, and must be above zero", ErrInvalid, r.To)
	}
	past, err := c.hold(ctx, r.Keys, r.To, func() error { return r.Take(nil) })
	if err != nil {
		return err
	}
	defer past.Close()
	present, err := c.Revision(ctx, r.Keys)
	if err != nil {
		return err
	}
	r.From = max(present, r.To)
	if err := c.announce(ctx, r); err != nil {
		return err
	}
	began, err := c.Admin.Now(ctx)
	if err != nil {
		return err
	}
	beganAt := time.Now()
	etcd, err := c.Admin.Etcd(ctx)
	if err != nil {
		return err
	}
	undo := c.undo
	if etcd {
		undo = c.undoEach
	}
	return c.Bulk.Diff(ctx, r.Keys, r.From, &api.Diff{Since: int64(r.To), Before: true}, func(diffs []*api.KeyDiff) error {
		undos := PlanUndos(diffs, began.Add(time.Since(beganAt)))
		if len(undos) == 0 || !r.Apply && !etcd {
			return r.Take(undos)
		}
		for piece := range slices.Chunk(undos, meta.MaxBatchCalls) {
			if err := undo(ctx, r, piece); err != nil {
				return err
			}
			if err := r.Take(piece); err != nil {
				return err
			}
		}
		return nil
	})
}

// announce puts a rewind that is about to write in the audit log. It fails unless the user may write the whole range.
func (c *Conn) announce(ctx context.Context, r *Rewind) error {
	keys := Clip(r.Keys)
	if !r.Apply || keys.Empty() {
		return nil
	}
	return c.calls.do(ctx, &router.PageOp{Request: &api.ScanPage{
		Start: []byte(keys.Start), End: []byte(keys.End), Revision: int64(r.From), RevisionOnly: true,
		Deleting: keys.Proto(), RewindingTo: int64(r.To),
	}})
}

// undo commits one piece of a rewind, without the keys that others have written since that began.
func (c *Conn) undo(ctx context.Context, r *Rewind, piece []Undo) error {
	for t := UndoTransaction(piece, r.From); t != nil; t = UndoTransaction(piece, r.From) {
		result, err := c.Transact(ctx, t)
		if err != nil {
			return err
		}
		if result.Outcome == api.Outcome_OK {
			r.Last = max(r.Last, meta.Revision(result.Revision))
			return nil
		}
		if err := c.markConflicts(ctx, piece, r.From); err != nil {
			return err
		}
	}
	return nil
}

// markConflicts finds the keys of a piece that have been written after a revision.
func (c *Conn) markConflicts(ctx context.Context, piece []Undo, since meta.Revision) error {
	keys := meta.Only(string(piece[0].Key)).Hull(meta.Only(string(piece[len(piece)-1].Key)))
	present, release, err := c.Pin(ctx, keys)
	if err != nil {
		return err
	}
	defer release()
	return c.Bulk.Diff(ctx, keys, max(present, since), &api.Diff{Since: int64(since)}, func(diffs []*api.KeyDiff) error {
		for _, d := range diffs {
			i, found := slices.BinarySearchFunc(piece, d.Key, func(u Undo, key []byte) int { return bytes.Compare(u.Key, key) })
			if found && piece[i].writes() {
				piece[i].Kind = Conflict
			}
		}
		return nil
	})
}
