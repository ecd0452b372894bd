package shard

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

func TestTheGCThresholdTrailsTheHistoryByAtMostAPeriod(t *testing.T) {
	const history = 400
	r := newRig(t)
	start := r.now
	for range 3 * history {
		r.gcThreshold = r.now - history
		r.send(r.put("a", ""))
		s := r.shards[0].State()
		if s.GCThreshold > r.gcThreshold || max(s.GCThreshold, start) < r.gcThreshold-history/periodsPerHistory-1 || len(s.history.periods) > maxPeriods {
			t.Fatalf("allowed %d, the GC threshold is %d, with %d periods above it", r.gcThreshold, s.GCThreshold, len(s.history.periods))
		}
	}
}

func TestTheGCThresholdStopsAtTheLastWrite(t *testing.T) {
	r := newRig(t)
	m := r.shards[0]
	r.send(r.put("a", "old"))
	last := r.send(r.put("a", "new")).revision
	if oldest, _, due := m.State().OldestPeriod(); !due || oldest != last {
		t.Fatalf("the oldest period ends at %d (due: %v), want %d", oldest, due, last)
	}
	apply(m, &wire.Command{GcThreshold: int64(last + 1000)})
	if _, _, due := m.State().OldestPeriod(); due {
		t.Error("the GC threshold is due to move again")
	}
	if _, err := m.Scan(&api.ScanPage{Revision: int64(last - 1)}, &Reading{}, 1); !errors.Is(err, ErrCompacted) {
		t.Errorf("a scan below the GC threshold gave %v", err)
	}
	if got := r.scan(&api.ScanPage{Revision: int64(last)}, 1); !slices.Equal(got, []string{"a=new"}) {
		t.Errorf("a scan at the last write gave %q", got)
	}
}

func (r *rig) checkSize(m *Machine) {
	r.Helper()
	var stored store.Size
	m.data.Sizes(store.Stretch{Keys: m.state.Descriptor.Range, Steps: 1 << 20}, func(_ []byte, size store.Size) { stored = stored.Plus(size) })
	if m.state.Settled() && m.state.Size != stored {
		r.Fatalf("%v claims %+v and stores %+v", m.state.Descriptor.Range, m.state.Size, stored)
	}
}

func TestSizesAndHistoryHoldThroughSplitsMergesAndGC(t *testing.T) {
	const history = 30
	eachSeed(t, func(r *rig, random *rand.Rand) {
		values := make(map[string]string)
		rowsAt := make(map[meta.Revision][]string)
		for range 300 {
			r.gcThreshold = r.now - history
			key := someKey(random)
			values[key] = strings.Repeat("x", random.IntN(9))
			if random.IntN(3) > 0 {
				r.send(r.put(key, values[key]))
			} else {
				r.send(r.remove(key))
				delete(values, key)
			}
			for _, key := range slices.Sorted(maps.Keys(values)) {
				rowsAt[r.now] = append(rowsAt[r.now], key+"="+values[key])
			}
			r.reshuffle(random, someKey(random))
			if m := r.shardOf(someKey(random)); m.State().NeedsUpkeep(true) {
				m.Upkeep(1 + random.IntN(12))
			}
			if random.IntN(5) == 0 {
				r.checkSize(r.shardOf(key))
				if got := r.scan(&api.ScanPage{Revision: int64(r.gcThreshold)}, 1000); !slices.Equal(got, rowsAt[r.gcThreshold]) {
					r.Fatalf("revision %d reads %q, want %q", r.gcThreshold, got, rowsAt[r.gcThreshold])
				}
			}
		}
		var versions int64
		for _, m := range r.shards {
			for apply(m, &wire.Command{GcThreshold: int64(r.now)}); m.State().NeedsUpkeep(true); {
				m.Upkeep(3)
			}
			r.checkSize(m)
			versions += m.state.Size.Versions
		}
		if versions != int64(len(values)) {
			r.Fatalf("with all history past, %d keys have %d versions", len(values), versions)
		}
	})
}

func TestVersionsThatAFullDiskKeepsInTheirSlotsDoNotMakeAShardSplit(t *testing.T) {
	r := newRig(t)
	m, value := r.shards[0], strings.Repeat("x", 20<<10)
	defer m.ReleaseFiles()
	r.store.AllowCopies(0)
	for i := range 40 {
		r.send(r.put(fmt.Sprint("k", i%4), value))
	}
	d := NewDivision(int64(5 * len(value)))
	for !d.Done {
		m.Divide(d, 100)
	}
	if live := m.state.LiveBytes(); !d.Shrunk || live != int64(4*(2+len(value))) {
		t.Errorf("it has %d live bytes, and is cut at %q", live, d.Keys)
	}
}
