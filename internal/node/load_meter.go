package node

import (
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
)

const (
	meterWindow = time.Second
	// sampledKeys is about how many keys of a window are kept. A key with a sixteenth of them is hot.
	sampledKeys = 128
	hotShare    = 16
)

// meter measures the calls on a led shard. An idle shard has none.
type meter struct {
	// rate is calls a second, smoothed over a few windows.
	rate  int
	calls int
	// samples holds about every stride-th key of this window, and sampled those of the last, sorted.
	samples, sampled []string
	// skip is how many calls pass before the next sample.
	stride, skip int
}

// loadMeters gives a meter to each led shard that has calls, and closes all their windows together.
type loadMeters struct {
	clock    *hlc.Clock
	rand     *rand.Rand
	reporter *reporter

	metered []*replica
	// since is the elapsed time at which the window began.
	since time.Duration
}

// record counts a request's calls in its shard's meter.
func (ms *loadMeters) record(r *replica, asked *api.Request) {
	if r.meter == nil {
		r.meter = &meter{stride: 1}
		ms.metered = append(ms.metered, r)
	}
	switch op := asked.Op.(type) {
	case *api.Request_Gets:
		r.meter.count(len(op.Gets.Keys), func(i int) []byte { return op.Gets.Keys[i] }, ms.rand)
	case *api.Request_Writes:
		r.meter.count(len(op.Writes.Writes), func(i int) []byte { return asKey(op.Writes.Writes[i].Key) }, ms.rand)
	case *api.Request_Read:
		r.meter.count(len(op.Read.Keys), func(i int) []byte { return op.Read.Keys[i] }, ms.rand)
	case *api.Request_Scan:
		r.meter.count(1, func(int) []byte { return asKey(op.Scan.Start) }, ms.rand)
	}
}

// asKey shortens the bound of a range, which may be longer than any key.
func asKey(bound []byte) []byte { return bound[:min(len(bound), meta.MaxKeyBytes)] }

// count counts calls and samples their keys. It samples at random distances, so that a workload's own period cannot hide keys.
func (m *meter) count(calls int, key func(int) []byte, random *rand.Rand) {
	m.calls += calls
	for ; m.skip < calls; m.skip += 1 + random.IntN(2*m.stride-1) {
		m.samples = append(m.samples, string(key(m.skip)))
		if len(m.samples) == 2*sampledKeys {
			random.Shuffle(len(m.samples), func(i, j int) { m.samples[i], m.samples[j] = m.samples[j], m.samples[i] })
			m.samples = m.samples[:sampledKeys]
			m.stride *= 2
		}
	}
	m.skip -= calls
}

// tick closes the window when it is over, and takes the meters of shards that are idle or no longer led.
func (ms *loadMeters) tick() {
	elapsed := ms.clock.Elapsed() - ms.since
	if elapsed < meterWindow {
		return
	}
	ms.since += elapsed
	ms.metered = slices.DeleteFunc(ms.metered, func(r *replica) bool {
		m := r.meter
		m.closeWindow(elapsed)
		if m.rate == 0 || r.removed() || !r.leads() {
			r.meter = nil
		}
		ms.reporter.noteChange(r)
		return r.meter == nil
	})
}

// closeWindow folds the window into the rate, and starts the next. It rounds up while there are calls, or a shard with
// one a second would seem idle.
func (m *meter) closeWindow(length time.Duration) {
	rate := int((time.Duration(m.calls)*time.Second + length/2) / length)
	slices.Sort(m.samples)
	*m = meter{rate: (m.rate + rate + min(m.calls, 1)) / 2, sampled: m.samples, stride: max(m.calls/sampledKeys, 1)}
}

// load is calls a second. Like hottest and middle, it takes a nil meter for an idle shard.
func (m *meter) load() int {
	if m == nil {
		return 0
	}
	return m.rate
}

// hottest is the key with the most calls, if one stands out.
func (m *meter) hottest() (key string) {
	if m == nil {
		return ""
	}
	most := max(len(m.sampled)/hotShare, 1)
	for i := 0; i < len(m.sampled); {
		next := m.above(m.sampled[i])
		if next-i > most {
			key, most = m.sampled[i], next-i
		}
		i = next
	}
	return key
}

// above is the position of the first sampled key after key.
func (m *meter) above(key string) int {
	return sort.Search(len(m.sampled), func(i int) bool { return m.sampled[i] > key })
}

// middle is the boundary that comes closest to halving the calls, unless that leaves one side under a quarter of them.
func (m *meter) middle() (key string, found bool) {
	if m == nil || len(m.sampled) < hotShare {
		return "", false
	}
	all := len(m.sampled)
	median := m.sampled[all/2]
	cut := sort.SearchStrings(m.sampled, median)
	if after := m.above(median); all-after > cut {
		cut = after
	}
	if min(cut, all-cut) < all/4 {
		return "", false
	}
	return meta.Separator(m.sampled[cut-1], m.sampled[cut]), true
}
