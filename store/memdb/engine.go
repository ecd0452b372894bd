// Package memdb is a model of the store's engine, in memory. It is deterministic, it can crash,
// and it panics at misuse that the real engine would let pass or answer with garbage.
package memdb

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// Small nodes are cheap to copy, which the first write after each new iterator has to do.
const treeDegree = 8

type tree = btree.Map[string, string]

// Engine is the model disk. It outlives Close and Crash, so a node restarts by using it again.
type Engine struct {
	mu   sync.Mutex
	tree *tree
	// unsynced holds, for each commit since the last sync, the changes that undo it.
	unsynced  [][]change
	iterators int
	// doubtful is the answer of MayHaveLostWrites.
	doubtful bool
}

// New returns an empty engine.
func New() *Engine { return &Engine{tree: btree.NewMap[string, string](treeDegree)} }

// Clone returns an independent engine with the same contents, all synced. It takes constant time.
func (e *Engine) Clone() *Engine {
	e.mu.Lock()
	defer e.mu.Unlock()
	return &Engine{tree: e.tree.Copy(), doubtful: e.doubtful}
}

// Crash keeps a random prefix of the unsynced commits, and returns how many it lost.
// Whatever the engine had handed out must not be used again.
func (e *Engine) Crash(random *rand.Rand) (lost int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	kept := random.IntN(len(e.unsynced) + 1)
	for _, undo := range slices.Backward(e.unsynced[kept:]) {
		for _, c := range slices.Backward(undo) {
			e.apply(c, nil)
		}
		lost++
	}
	e.unsynced = nil
	e.iterators = 0
	return lost
}

// Doubt makes the engine say that it may have lost writes, as a real one does whose log ends in damage.
// To lose some as well, call it on an earlier Clone.
func (e *Engine) Doubt() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.doubtful = true
}

// MayHaveLostWrites implements store.Engine.
func (e *Engine) MayHaveLostWrites() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.doubtful
}

// LossRecorded implements store.Engine.
func (e *Engine) LossRecorded() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.doubtful = false
}

// NewBatch implements store.Engine.
func (e *Engine) NewBatch(int) store.Batch { return &batch{engine: e} }

// Sync implements store.Engine.
func (e *Engine) Sync() { e.commit(nil, true) }

// Get implements store.Engine.
func (e *Engine) Get(key []byte) ([]byte, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	value, found := e.tree.Get(string(key))
	if !found {
		return nil, false
	}
	return []byte(value), true
}

// NewRecentIterator implements store.Engine. It leaves nothing out.
func (e *Engine) NewRecentIterator(span store.Span, _ meta.Revision) store.Iterator {
	return e.NewIterator(span)
}

// NewIterator implements store.Engine.
func (e *Engine) NewIterator(span store.Span) store.Iterator {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.iterators++
	return &iterator{engine: e, cursor: e.tree.Copy().Iter(), bounds: boundsOf(span)}
}

// NewLoader implements store.Engine.
func (e *Engine) NewLoader(records store.Span) store.Loader {
	return &loader{gathered: batch{engine: e}, records: boundsOf(records)}
}

// Close syncs, and fails if an iterator is still open.
func (e *Engine) Close() error {
	e.Sync()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.iterators > 0 {
		return fmt.Errorf("memdb: closed with %d iterators open", e.iterators)
	}
	return nil
}

func (e *Engine) commit(changes []change, sync bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var undo []change
	for _, c := range changes {
		undo = e.apply(c, undo)
	}
	e.unsynced = append(e.unsynced, undo)
	if sync {
		e.unsynced = nil
	}
}

// apply makes one change, and adds its reverse to undo.
func (e *Engine) apply(c change, undo []change) []change {
	var before string
	var existed bool
	switch c.kind {
	case set:
		before, existed = e.tree.Set(c.key, c.value)
	case remove:
		before, existed = e.tree.Delete(c.key)
	case removeSpan:
		for _, key := range e.keysIn(bounds{c.key, c.end}) {
			undo = e.apply(change{kind: remove, key: key}, undo)
		}
		return undo
	}
	if existed {
		return append(undo, change{kind: set, key: c.key, value: before})
	}
	return append(undo, change{kind: remove, key: c.key})
}

func (e *Engine) keysIn(b bounds) (keys []string) {
	cursor := e.tree.Iter()
	for found := cursor.Seek(b.start); found && cursor.Key() < b.end; found = cursor.Next() {
		keys = append(keys, cursor.Key())
	}
	return keys
}

// bounds is a copy of a span.
type bounds struct{ start, end string }

func boundsOf(span store.Span) bounds {
	b := bounds{string(span.Start), string(span.End)}
	if b.start > b.end || store.PrefixLength(span.Start) < len(b.start) || store.PrefixLength(span.End) < len(b.end) {
		panic(fmt.Sprintf("memdb: the span %q is backwards, or bounded by a version", b))
	}
	return b
}

func (b bounds) contains(key string) bool { return b.start <= key && key < b.end }

// Freed has nothing to do, since a deletion frees its memory at once.
func (e *Engine) Freed(store.Span, int64) {}
