package peer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// maxStarts is how many of its starts a store remembers.
	maxStarts = 16
	// savePause is the least time between two saves of the peers' progress, and so the most of it that a crash loses.
	savePause = time.Second
)

// The reasons for which a run of a store is taken for a copy. They are worded for that run's operator.
var (
	errRunning    = errors.New("the node that it was copied from is running")
	errSuperseded = errors.New("another copy of it has run since the two parted")
	errRolledBack = errors.New("it lacks writes that its node has acknowledged")
)

// CountStart adds a start, with a new nonce, to the identity of a store whose log has been synced so many times. If the
// store may have lost writes, the record of its last start may be among them, so one incarnation is skipped for that
// start.
func CountStart(identity *wire.Identity, syncs uint64, inDoubt bool) {
	added := []*wire.Start{{Nonce: rand.Uint64(), Syncs: syncs, InDoubt: inDoubt}}
	if inDoubt {
		added = slices.Insert(added, 0, &wire.Start{Syncs: syncs, InDoubt: true, Lost: true})
	}
	starts := slices.Concat(identity.Starts, added)
	identity.Starts = starts[max(0, len(starts)-maxStarts):]
	identity.Incarnation += uint64(len(added))
}

// CopyDetector remembers how far each peer's store has got, so that a stale copy of the store cannot take its place. Such
// a copy would vote and acknowledge as if the writes that it lacks had never been made. A run that knows that it may have
// lost writes does not do that, so it is let in to be caught up. A CopyDetector is safe for concurrent use.
type CopyDetector struct {
	mu      sync.Mutex
	seen    map[string]*wire.StoreProgress // by store id
	changed flow.Signal
}

// NewCopyDetector starts from the progress that an earlier run saved, which may be nil.
func NewCopyDetector(saved *wire.PeerProgress) *CopyDetector {
	d := &CopyDetector{seen: map[string]*wire.StoreProgress{}, changed: flow.NewSignal()}
	for _, progress := range saved.GetStores() {
		d.seen[progress.StoreId] = progress
	}
	return d
}

// Check returns an error if a run does not carry on from all that has been observed of its store.
func (d *CopyDetector) Check(run *wire.NodeInfo) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return checkContinuity(run, d.seen[run.StoreId])
}

// Observe is Check for a run that has sent a frame with its count of syncs. If the run passes, every later run of its
// store must carry on from this point.
func (d *CopyDetector) Observe(run *wire.NodeInfo, syncs uint64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	seen := d.seen[run.StoreId]
	if err := checkContinuity(run, seen); err != nil {
		return err
	}
	switch {
	case seen == nil && len(d.seen) >= maxStores:
	case seen == nil || run.Incarnation > seen.Incarnation:
		d.seen[run.StoreId] = &wire.StoreProgress{
			StoreId: run.StoreId, Incarnation: run.Incarnation, Nonce: nonceOf(run), Syncs: syncs, StartSyncs: startOf(run).GetSyncs(),
		}
		d.changed.Raise()
	case syncs > seen.Syncs:
		seen.Syncs = syncs
		d.changed.Raise()
	}
	return nil
}

// checkContinuity finds the observed run among a store's starts, and checks that the next start had all that run's syncs.
func checkContinuity(run *wire.NodeInfo, seen *wire.StoreProgress) error {
	if seen == nil {
		return nil
	}
	if run.Incarnation < seen.Incarnation {
		return errSuperseded
	}
	since := run.Starts
	if later := run.Incarnation - seen.Incarnation; later < uint64(len(since)) {
		at := len(since) - 1 - int(later)
		if !isObservedStart(since[at], seen) {
			return errSuperseded
		}
		since = since[at+1:]
	}
	// Only the next start counts: a copy may since have made up the number with syncs of its own.
	if len(since) > 0 && since[0].Syncs < seen.Syncs && !since[0].InDoubt {
		return errRolledBack
	}
	return nil
}

// isObservedStart reports whether a start is that of the run which was observed. A store that has lost the record of a
// start has no nonce for it, but is back at the count of syncs with which that run began. An older copy is not.
func isObservedStart(start *wire.Start, seen *wire.StoreProgress) bool {
	if start.Lost {
		return start.Syncs == seen.StartSyncs
	}
	return start.Nonce == seen.Nonce
}

func nonceOf(run *wire.NodeInfo) uint64 { return startOf(run).GetNonce() }

// startOf is the start with which a run began, or nil.
func startOf(run *wire.NodeInfo) *wire.Start {
	if len(run.Starts) == 0 {
		return nil
	}
	return run.Starts[len(run.Starts)-1]
}

// Persist saves the peers' progress as it changes, until ctx ends.
func (d *CopyDetector) Persist(ctx context.Context, save func(*wire.PeerProgress)) {
	for ctx.Err() == nil {
		select {
		case <-d.changed:
			save(d.Progress())
			flow.Sleep(ctx, savePause)
		case <-ctx.Done():
		}
	}
}

// Progress returns a copy of how far each peer's store has been observed to get.
func (d *CopyDetector) Progress() *wire.PeerProgress {
	d.mu.Lock()
	defer d.mu.Unlock()
	stores := slices.SortedFunc(maps.Values(d.seen), func(a, b *wire.StoreProgress) int { return cmp.Compare(a.StoreId, b.StoreId) })
	return proto.CloneOf(&wire.PeerProgress{Stores: stores})
}
