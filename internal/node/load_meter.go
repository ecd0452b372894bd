package node

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
)

const (
	meterWindow = time.Second
	// sampledCalls is about how many calls of a window are kept.
	sampledCalls = 128
	// divisibleWindows is how many windows in a row must have a middle, since one may have missed the transactions by chance.
	divisibleWindows = 3
)

// meter measures the calls on a led shard. An idle shard has none.
type meter struct {
	// rate is calls a second, smoothed over a few windows.
	rate  int
	calls int
	// samples holds about every stride-th call of this window, and shape is what those of the last window showed.
	samples []sample
	shape   loadShape
	// middles counts the latest windows that had a middle.
	middles int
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

// record counts a request's calls in its shard's meter. A scan is left to recordScan.
func (ms *loadMeters) record(r *replica, asked *api.Request) {
	m := ms.meterOf(r)
	switch op := asked.Op.(type) {
	case *api.Request_Gets:
		m.count(len(op.Gets.Keys), func(i int) sample { return sampleKey(op.Gets.Keys[i]) }, ms.rand)
	case *api.Request_Read:
		m.count(len(op.Read.Keys), func(i int) sample { return sampleKey(op.Read.Keys[i]) }, ms.rand)
	case *api.Request_Writes:
		m.countWrites(op.Writes.Writes, ms.rand)
	case *api.Request_Coordinate:
		m.countWrites(op.Coordinate.Writes.Writes, ms.rand)
	}
}

// recordScan counts a page of a scan once it has been read, since only then is it known how far the scan went.
func (ms *loadMeters) recordScan(r *replica, scan *api.ScanPage, page *api.Page) {
	if !scan.RevisionOnly && !r.removed() {
		ms.meterOf(r).count(1, func(int) sample { return sampleScan(scan, page) }, ms.rand)
	}
}

func (ms *loadMeters) meterOf(r *replica) *meter {
	if r.meter == nil {
		r.meter = &meter{stride: 1}
		ms.metered = append(ms.metered, r)
	}
	return r.meter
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
		m.closeWindow(elapsed, r.Bounds())
		if m.rate == 0 || r.removed() || !r.leads() {
			r.meter = nil
		}
		ms.reporter.noteChange(r)
		return r.meter == nil
	})
}

func (m *meter) countWrites(writes []*api.Write, random *rand.Rand) {
	m.count(len(writes), func(i int) sample { return sampleWrite(writes[i]) }, random)
}

// count counts calls and samples them. It samples at random distances, so that a workload's own period cannot hide keys.
func (m *meter) count(calls int, sampleOf func(int) sample, random *rand.Rand) {
	m.calls += calls
	for ; m.skip < calls; m.skip += 1 + random.IntN(2*m.stride-1) {
		m.samples = append(m.samples, sampleOf(m.skip))
		if len(m.samples) == 2*sampledCalls {
			random.Shuffle(len(m.samples), func(i, j int) { m.samples[i], m.samples[j] = m.samples[j], m.samples[i] })
			m.samples = m.samples[:sampledCalls]
			m.stride *= 2
		}
	}
	m.skip -= calls
}

// closeWindow folds the window into the rate, and starts the next. It rounds up while there are calls, or a shard with
// one a second would seem idle.
func (m *meter) closeWindow(length time.Duration, shard meta.Range) {
	rate := int((time.Duration(m.calls)*time.Second + length/2) / length)
	next := meter{
		rate:   (m.rate + rate + min(m.calls, 1)) / 2,
		shape:  shapeOf(m.samples, rate, shard),
		stride: max(m.calls/sampledCalls, 1),
	}
	if next.shape.middle != "" {
		next.middles = m.middles + 1
	}
	*m = next
}

// divisible reports whether the calls have steadily shown a good place for a split.
func (m *meter) divisible() bool { return m != nil && m.middles >= divisibleWindows }

// load is calls a second. Like divisible and lastShape, it takes a nil meter for an idle shard.
func (m *meter) load() int {
	if m == nil {
		return 0
	}
	return m.rate
}

// lastShape is how the calls of the last window lay over the keys.
func (m *meter) lastShape() loadShape {
	if m == nil {
		return loadShape{}
	}
	return m.shape
}

func sampleKey(key []byte) sample {
	end := asKey(key) + "\x00"
	return sample{keys: meta.Range{Start: end[:len(end)-1], End: end}, operations: 1}
}

// sampleWrite gives a transaction all its keys. A step of two-phase commit has only its own key, since the whole
// transaction is counted where it is coordinated.
func sampleWrite(write *api.Write) sample {
	if write.Kind != api.Write_TRANSACT {
		return sampleKey(write.Key)
	}
	return sample{keys: meta.Reach(write.Transaction), operations: meta.Operations(write.Transaction)}
}

// sampleScan gives a scan the keys from its start to where its page ends. A scan that goes on needs the next key too.
func sampleScan(scan *api.ScanPage, page *api.Page) sample {
	start, end := scan.Start, scan.End
	if reachedLimit := scan.Limit > 0 && int64(len(page.Rows)) == scan.Limit; reachedLimit || page.More {
		last := page.Resume
		if reachedLimit {
			last = page.Rows[len(page.Rows)-1].Key
		}
		if scan.Reverse {
			start = last
		} else {
			end = append(bytes.Clone(last), 0)
		}
	}
	return sample{keys: meta.Range{Start: asKey(start), End: string(end[:min(len(end), meta.MaxBoundBytes)])}, operations: 1}
}

// asKey shortens the bound of a range, which may be longer than any key.
func asKey(bound []byte) string { return string(bound[:min(len(bound), meta.MaxKeyBytes)]) }
