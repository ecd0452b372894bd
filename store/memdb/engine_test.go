package memdb

import (
	"math/rand/v2"
	"testing"

	"github.com/shardd/shardd/store"
)

// What the model does without a crash is compared with Pebble in package pebbledb.

// advance moves the engine's only key from number n-1 to n.
func advance(e *Engine, n byte, sync bool) {
	b := e.NewBatch(0)
	b.DeleteSpan(store.Span{Start: []byte{0}, End: []byte{n}})
	b.Set([]byte{n}, []byte("draft"))
	b.Set([]byte{n}, []byte("final"))
	b.Commit(sync)
}

func onlyKey(t *testing.T, e *Engine) byte {
	t.Helper()
	key, value, _ := e.tree.Min()
	if e.tree.Len() != 1 || value != "final" {
		t.Fatalf("part of a commit shows: %q = %q", e.tree.Keys(), e.tree.Values())
	}
	return key[0]
}

func TestCrashKeepsAPrefixThatReachesTheSync(t *testing.T) {
	const synced, last = 3, 6
	seen := map[byte]bool{}
	for seed := range uint64(100) {
		e := New()
		for n := byte(1); n <= last; n++ {
			advance(e, n, n == synced)
		}
		clone := e.Clone()
		lost := e.Crash(rand.New(rand.NewPCG(seed, 0)))
		kept := onlyKey(t, e)
		if kept < synced || int(kept) != last-lost || onlyKey(t, clone) != last {
			t.Fatalf("seed %d kept %d commits and lost %d; the clone has %d", seed, kept, lost, onlyKey(t, clone))
		}
		seen[kept] = true
	}
	if len(seen) != last-synced+1 {
		t.Errorf("only these prefixes were kept: %v", seen)
	}
}

func TestCloseReportsOpenIterators(t *testing.T) {
	e := New()
	it := e.NewIterator(store.Span{Start: []byte("a"), End: []byte("b")})
	if e.Close() == nil {
		t.Error("an open iterator went unnoticed")
	}
	it.Close()
	if err := e.Close(); err != nil {
		t.Error(err)
	}
}
