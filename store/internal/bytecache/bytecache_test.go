package bytecache

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
)

func keyOf(i int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(i)) }

func TestAGetGivesTheLastValueOrNothing(t *testing.T) {
	for seed := range uint64(12) {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		random, cache, model := rand.New(source), New(0), map[int][]byte{}
		keys, longest := 10<<(3*(seed%4)), []int{8, 600, 80_000}[seed%3]
		for step := range 4000 {
			i := random.IntN(keys)
			switch choice := random.IntN(10); {
			case step == 2000 && len(cache.stripes[0].ring) == maxRingBytes:
				// Whole laps pass, up to where positions would overflow.
				cache.stripes[0].head += (lastPosition - cache.stripes[0].head) / maxRingBytes * maxRingBytes
			case choice == 0:
				cache.Delete(keyOf(i))
				delete(model, i)
			case choice < 5:
				model[i] = make([]byte, random.IntN(longest))
				_, _ = source.Read(model[i])
				cache.Set(keyOf(i), model[i])
				if _, found := cache.Get(nil, keyOf(i)); found != (8+len(model[i]) <= maxEntryBytes) {
					t.Fatalf("seed %d, step %d: just after a set of %d bytes, found is %v", seed, step, len(model[i]), found)
				}
			}
			cache.Prefetch(slices.Values([][]byte{keyOf(i), keyOf(i), keyOf(step)}))
			want, exists := model[i]
			if got, found := cache.Get(nil, keyOf(i)); found && (!exists || !bytes.Equal(got, want)) {
				t.Fatalf("seed %d, step %d: key %d has a value that is not its last", seed, step, i)
			}
		}
	}
}

func TestKeysWithOneTagAreNotConfused(t *testing.T) {
	var s stripe
	s.set(1, []byte("a"), []byte("of a"))
	s.set(1, []byte("b"), []byte("of b"))
	if value, found := s.get(1, []byte("a")); found {
		t.Errorf("a has the value %q", value)
	}
}

func TestEntriesAndIndexStayWithinTheSize(t *testing.T) {
	const size = 8 << 20
	for _, valueBytes := range []int{0, 30, 1000} {
		before := liveHeap()
		cache, value := New(size), make([]byte, valueBytes)
		for i := range 3 * size / (12 + valueBytes) {
			cache.Set(keyOf(i), value)
		}
		if taken := liveHeap() - before; taken > size+size/100 || taken < size/2 {
			t.Errorf("with values of %d bytes, a cache of %d takes %d", valueBytes, size, taken)
		}
		runtime.KeepAlive(cache)
	}
}

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestWhatFitsIsKept(t *testing.T) {
	const size, valueBytes = 8 << 20, 256
	const entries = size / 4 * 3 / (12 + valueBytes)
	cache, missed := New(size), 0
	for i := range entries {
		cache.Set(keyOf(i), make([]byte, valueBytes))
	}
	for i := range entries {
		if _, found := cache.Get(nil, keyOf(i)); !found {
			missed++
		}
	}
	if missed > entries/1000 {
		t.Errorf("%d of %d entries are gone from a cache that is three quarters full", missed, entries)
	}
}

func BenchmarkSetAndGet(b *testing.B) {
	for _, keys := range []int{100_000, 2_000_000} {
		b.Run(fmt.Sprint(keys, " keys"), func(b *testing.B) {
			cache, key, value := New(128<<20), make([]byte, 24), make([]byte, 256)
			for i := 0; b.Loop(); i++ {
				binary.BigEndian.PutUint64(key, uint64(i%keys))
				cache.Get(value[:0], key)
				cache.Set(key, value)
			}
		})
	}
}
