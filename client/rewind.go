package client

import (
	"context"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// UndoAction is what a rewind does about one key.
type UndoAction string

// The actions of a rewind.
const (
	// UndoPutBack gives the key its earlier value. If that had a time to live, the key expires when it would have.
	UndoPutBack UndoAction = "put back"
	// UndoRemove deletes a key that was absent then, or whose earlier value would have expired by now.
	UndoRemove UndoAction = "remove"
	// UndoExpired leaves a key absent, because it would have expired by now anyway.
	UndoExpired UndoAction = "expired"
	// UndoConflict leaves a key alone, because somebody has written it since the rewind began.
	UndoConflict UndoAction = "conflict"
	// UndoLeaseGone leaves a key of an etcd cluster alone, because the lease that it had has ended.
	UndoLeaseGone UndoAction = "lease gone"
)

var undoActions = [...]UndoAction{
	kv.PutBack: UndoPutBack, kv.Remove: UndoRemove, kv.Expired: UndoExpired, kv.Conflict: UndoConflict, kv.LeaseGone: UndoLeaseGone,
}

// Undo is a key that a rewind has found changed, as it was at the earlier revision. Its Revision is 0 if it was absent then.
type Undo struct {
	KV
	Action UndoAction
}

// RewindOptions says whether a rewind writes, and whom it tells.
type RewindOptions struct {
	// Apply makes the writes. Without it the rewind changes nothing, and reports what it would do.
	Apply bool
	// Each, unless nil, is given every key that differs, in order, once the key has been dealt with. Its error ends the rewind.
	Each func(Undo) error
	// Progress, unless nil, is given the counts so far at each sign of progress.
	Progress func(Rewound)
}

// Rewound counts a rewind's keys by their [UndoAction].
type Rewound struct {
	PutBack, Removed, Expired, Conflicts, LeaseGone int64
	// Before is the revision at which the rewind began. A rewind to it undoes this one.
	Before int64
	// Revision is that of the last write, or 0 if there was none.
	Revision int64
}

// Rewind puts the keys of a range back as they were at a revision, and removes those that have been made since. It does so
// with new writes, which watchers see, and only to the keys that differ. It needs no more than the right to write the range.
// As for a deletion, an empty End is refused. [Client.RevisionAt] finds the revision for a time.
//
// It is [ErrCompacted], with nothing written, if any shard no longer has that history. The range may be of any size: it goes
// in atomic pieces of a few thousand keys, in order. A failure part of the way is [ErrUnknownOutcome], and a second run does
// the rest.
//
// A key that somebody writes while the rewind runs keeps that write. This is no error, so look at Conflicts.
//
// In an etcd cluster each key is written by itself, at a revision of its own. A key gets its lease back too, which needs the
// admin right.
func (a *Admin) Rewind(ctx context.Context, r Range, to int64, opts RewindOptions) (Rewound, error) {
	var done Rewound
	if err := r.checkBounded(); err != nil {
		return done, err
	}
	rewind := &kv.Rewind{Keys: meta.Range(r), To: meta.Revision(to), Apply: opts.Apply}
	rewind.Take = func(undos []kv.Undo) error {
		done.Before, done.Revision = int64(rewind.From), int64(rewind.Last)
		for _, u := range undos {
			done.count(u.Kind)
		}
		if opts.Progress != nil {
			opts.Progress(done)
		}
		for i := 0; opts.Each != nil && i < len(undos); i++ {
			if err := opts.Each(undoOf(undos[i])); err != nil {
				return err
			}
		}
		return nil
	}
	err := a.conn.Rewind(ctx, rewind)
	done.Before = int64(rewind.From)
	return done, err
}

func (r *Rewound) count(kind kv.UndoKind) {
	switch kind {
	case kv.PutBack:
		r.PutBack++
	case kv.Remove:
		r.Removed++
	case kv.Expired:
		r.Expired++
	case kv.Conflict:
		r.Conflicts++
	case kv.LeaseGone:
		r.LeaseGone++
	}
}

func undoOf(u kv.Undo) Undo {
	then := KV{Key: string(u.Key), Value: u.Before.GetValue(), Revision: u.Before.GetRevision(), Expires: timeOf(u.Before.GetExpires())}
	return Undo{KV: then, Action: undoActions[u.Kind]}
}
