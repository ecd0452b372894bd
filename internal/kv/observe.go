package kv

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Observe makes every later write's revision larger than this one. If the cluster refuses the revision, one write fails.
func (c *Conn) Observe(revision meta.Revision) {
	if !c.observer.observeIfPast(revision) {
		c.observer.unconfirmed.add(revision)
	}
}

// observer orders writes after revisions that came from outside the Conn.
//
// The dispatcher puts the highest revision that it has seen in every frame, for good. Leaders move their HLCs up to that
// revision, and refuse frames in which it is far ahead. One false revision would thus break the Conn, so the dispatcher is
// told of a revision from outside only once it is confirmed: some node's HLC has reached it.
type observer struct {
	calls       caller
	unconfirmed revisionSet
}

// observeIfPast tells the dispatcher of a revision if a node's HLC is already known to have reached it, and reports that.
func (o *observer) observeIfPast(revision meta.Revision) bool {
	o.calls.driver.mu.Lock()
	defer o.calls.driver.mu.Unlock()
	return o.calls.driver.dispatcher.ObserveIfPast(revision)
}

// beforeWrite ensures that a write to a key gets a revision above all that were passed to Observe, and above observed,
// which concerns this write alone and may be 0.
func (o *observer) beforeWrite(ctx context.Context, key string, observed meta.Revision) error {
	if observed != 0 {
		if err := o.confirm(ctx, key, observed, false); err != nil {
			return err
		}
	}
	// The highest revision that is confirmed stands for all below it.
	for _, revision := range slices.Backward(o.unconfirmed.list()) {
		err := o.confirm(ctx, key, revision, true)
		if err == nil {
			o.unconfirmed.removeIf(func(r meta.Revision) bool { return r <= revision })
			return nil
		}
		if !errors.Is(err, ErrInvalid) {
			return err
		}
		// Of the writes that find a revision false at the same time, only the one that removes it fails.
		if removed := o.unconfirmed.removeIf(func(r meta.Revision) bool { return r == revision }); removed {
			return err
		}
	}
	return nil
}

// confirm tells the dispatcher of a revision once the leader of a key's shard has reached it. It reads no value, and needs
// no right but that to the key. See router.PageOp for doubted.
func (o *observer) confirm(ctx context.Context, key string, revision meta.Revision, doubted bool) error {
	if err := CheckRevision(revision); err != nil || o.observeIfPast(revision) {
		return Prefixed("the observed revision", err)
	}
	only := meta.Only(key)
	page := &api.ScanPage{Start: []byte(only.Start), End: []byte(only.End), Revision: int64(revision), RevisionOnly: true}
	if err := o.calls.do(ctx, &router.PageOp{Request: page, Doubted: doubted}); err != nil && !errors.Is(err, ErrCompacted) {
		return Prefixed("the observed revision", err)
	}
	o.calls.driver.mu.Lock()
	defer o.calls.driver.mu.Unlock()
	o.calls.driver.dispatcher.Observe(revision)
	return nil
}

// maxUnconfirmed bounds the revisionSet of a client that observes often and seldom writes. The lowest revisions are
// dropped, since any good one above stands for them.
const maxUnconfirmed = 256

// revisionSet holds the revisions that were observed and have yet to be confirmed. It keeps more than the highest,
// because a false revision must not hide a lower one that is good.
type revisionSet struct {
	// nonEmpty spares writes the mutex while the set is empty.
	nonEmpty  atomic.Bool
	mu        sync.Mutex
	ascending []meta.Revision
}

func (s *revisionSet) list() []meta.Revision {
	if !s.nonEmpty.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.ascending)
}

func (s *revisionSet) add(revision meta.Revision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at, found := slices.BinarySearch(s.ascending, revision); !found {
		s.ascending = slices.Insert(s.ascending, at, revision)
		s.ascending = s.ascending[max(len(s.ascending)-maxUnconfirmed, 0):]
	}
	s.nonEmpty.Store(true)
}

// removeIf reports whether any of the unwanted revisions was still in the set.
func (s *revisionSet) removeIf(unwanted func(meta.Revision) bool) (removed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.ascending)
	s.ascending = slices.DeleteFunc(s.ascending, unwanted)
	s.nonEmpty.Store(len(s.ascending) > 0)
	return len(s.ascending) < before
}
