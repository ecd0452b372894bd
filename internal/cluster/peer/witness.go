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
	// savePause is the most of its sightings that a crash takes from a node.
	savePause = time.Second
)

// Why a run is not the rightful one of its store. The words are for that run's operator.
var (
	errRunning    = errors.New("the node that it was copied from is running")
	errSuperseded = errors.New("another copy of it has run since the two parted")
	errRolledBack = errors.New("it lacks writes that its node has acknowledged")
)

// CountStart adds a start to the identity of a store whose log has been synced so many times. If the store may have lost
// writes, its last start may be among them, so an incarnation is left out for that one.
func CountStart(identity *wire.Identity, syncs uint64, inDoubt bool) {
	added := []*wire.Start{{Nonce: rand.Uint64(), Syncs: syncs, InDoubt: inDoubt}}
	if inDoubt {
		added = slices.Insert(added, 0, &wire.Start{Syncs: syncs, InDoubt: true, Lost: true})
	}
	starts := slices.Concat(identity.Starts, added)
	identity.Starts = starts[max(0, len(starts)-maxStarts):]
	identity.Incarnation += uint64(len(added))
}

// CopyDetector remembers how far each peer's store has got, so that a copy which knows less cannot take its place: it would
// vote and acknowledge as if the difference had never been. A run that knows that it may have lost writes does no such
// thing, and is let in to be caught up. Any goroutine may use it.
type CopyDetector struct {
	mu      sync.Mutex
	seen    map[string]*wire.Sighting // by store id
	changed flow.Signal
}

// NewCopyDetector takes what an earlier run saved, which may be nil.
func NewCopyDetector(saved *wire.Sightings) *CopyDetector {
	w := &CopyDetector{seen: map[string]*wire.Sighting{}, changed: flow.NewSignal()}
	for _, sighting := range saved.GetStores() {
		w.seen[sighting.StoreId] = sighting
	}
	return w
}

// Check says why a run does not carry on from all that was seen of its store, if it does not.
func (w *CopyDetector) Check(run *wire.NodeInfo) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return checkContinuity(run, w.seen[run.StoreId])
}

// Observe is Check for a run that has sent a frame. One that passes is from then on what its store is held to.
func (w *CopyDetector) Observe(run *wire.NodeInfo, syncs uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := w.seen[run.StoreId]
	if err := checkContinuity(run, seen); err != nil {
		return err
	}
	switch {
	case seen == nil && len(w.seen) >= maxStores:
	case seen == nil || run.Incarnation > seen.Incarnation:
		w.seen[run.StoreId] = &wire.Sighting{
			StoreId: run.StoreId, Incarnation: run.Incarnation, Nonce: nonceOf(run), Syncs: syncs, StartSyncs: startOf(run).GetSyncs(),
		}
		w.changed.Raise()
	case syncs > seen.Syncs:
		seen.Syncs = syncs
		w.changed.Raise()
	}
	return nil
}

func checkContinuity(run *wire.NodeInfo, seen *wire.Sighting) error {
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

// isObservedStart reports whether a start is that of the run which was seen. A store that has lost a start is back where that run
// began, which tells it from an older copy.
func isObservedStart(start *wire.Start, seen *wire.Sighting) bool {
	if start.Lost {
		return start.Syncs == seen.StartSyncs
	}
	return start.Nonce == seen.Nonce
}

func nonceOf(run *wire.NodeInfo) uint64 { return startOf(run).GetNonce() }

func startOf(run *wire.NodeInfo) *wire.Start {
	if len(run.Starts) == 0 {
		return nil
	}
	return run.Starts[len(run.Starts)-1]
}

// Persist saves the sightings as they change, until ctx ends.
func (w *CopyDetector) Persist(ctx context.Context, save func(*wire.Sightings)) {
	for ctx.Err() == nil {
		select {
		case <-w.changed:
			save(w.Progress())
			flow.Sleep(ctx, savePause)
		case <-ctx.Done():
		}
	}
}

// Progress is a copy of all that the witness knows.
func (w *CopyDetector) Progress() *wire.Sightings {
	w.mu.Lock()
	defer w.mu.Unlock()
	stores := slices.SortedFunc(maps.Values(w.seen), func(a, b *wire.Sighting) int { return cmp.Compare(a.StoreId, b.StoreId) })
	return proto.CloneOf(&wire.Sightings{Stores: stores})
}
