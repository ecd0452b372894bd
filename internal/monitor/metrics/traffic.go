package metrics

import (
	"context"
	"slices"
	"sync"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// SlotLength is the time that one sample of traffic covers.
	SlotLength = 2 * time.Second
	// Slots is how many samples a node keeps.
	Slots = 300
)

// SlotAt numbers the last slot to have ended. Slots end at the same time on all nodes, as far as their clocks agree.
func SlotAt(t time.Time) int64 { return t.UnixMilli() / SlotLength.Milliseconds() }

// Recorder keeps what a node has served lately, so that the status page has a past from the moment it is opened.
type Recorder struct {
	requests *Requests
	// lostThrough is the slot in which the node was restarted, or 0 in its first run.
	lostThrough int64

	mu      sync.Mutex
	samples []*wire.TrafficSample
}

// NewRecorder makes a Recorder that samples nothing until it is run. If the node has run before, what it served then is
// lost.
func NewRecorder(requests *Requests, ranBefore bool) *Recorder {
	r := &Recorder{requests: requests}
	if ranBefore {
		r.lostThrough = SlotAt(time.Now()) + 1
	}
	return r
}

// Run takes a sample at the end of each slot, until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	reads, writes := r.requests.served(get, scan), r.requests.served(write, transaction)
	for flow.Sleep(ctx, time.Until(time.Now().Truncate(SlotLength).Add(SlotLength))) {
		readsNow, writesNow := r.requests.served(get, scan), r.requests.served(write, transaction)
		r.keep(&wire.TrafficSample{
			Slot: SlotAt(time.Now().Add(SlotLength / 2)), Reads: since(reads, readsNow), Writes: since(writes, writesNow),
		})
		reads, writes = readsNow, writesNow
	}
}

// keep drops the samples that are too old, and stores a new one unless nothing was served.
func (r *Recorder) keep(sample *wire.TrafficSample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Later slots are there only if the clock was set back.
	r.samples = slices.DeleteFunc(r.samples, func(s *wire.TrafficSample) bool { return s.Slot <= sample.Slot-Slots || s.Slot >= sample.Slot })
	r.lostThrough = min(r.lostThrough, sample.Slot)
	if sample.Reads.Calls+sample.Writes.Calls > 0 {
		r.samples = append(r.samples, sample)
	}
}

// Traffic implements that call of wire.PeerServer. It answers with the samples that the caller does not have yet.
func (r *Recorder) Traffic(_ context.Context, request *wire.TrafficRequest) (*wire.TrafficLog, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	log := &wire.TrafficLog{NowMs: time.Now().UnixMilli(), LostThrough: r.lostThrough}
	for _, sample := range r.samples {
		if sample.Slot > request.After {
			log.Samples = append(log.Samples, sample)
		}
	}
	return log, nil
}

// served is the calls and latencies of some kinds of request since the start.
func (r *Requests) served(kinds ...Kind) *wire.Served {
	total := &wire.Served{Latencies: make([]uint64, len(latencyBounds)+1)}
	for _, kind := range kinds {
		var calls, latency dto.Metric
		_, _ = r.calls[kind].Write(&calls), r.latency[kind].Write(&latency) // Neither type ever fails.
		total.Calls += uint64(calls.Counter.GetValue())
		var below uint64
		for i, bucket := range latency.Histogram.Bucket {
			total.Latencies[i] += bucket.GetCumulativeCount() - below
			below = bucket.GetCumulativeCount()
		}
		total.Latencies[len(latencyBounds)] += latency.Histogram.GetSampleCount() - below
	}
	return total
}

// since is what was served between two totals.
func since(before, now *wire.Served) *wire.Served {
	gain := &wire.Served{Calls: now.Calls - before.Calls, Latencies: slices.Clone(now.Latencies)}
	for i, count := range before.Latencies {
		gain.Latencies[i] -= count
	}
	return gain
}

// Sum adds up what several nodes have served, or what one has in several slots.
type Sum struct {
	Calls uint64
	// requests is the total of latencies, which has a count for each bucket and one for what lies beyond them.
	requests  uint64
	latencies []uint64
}

// Add adds one sample, which may be nil.
func (s *Sum) Add(served *wire.Served) {
	if s.latencies == nil {
		s.latencies = make([]uint64, len(latencyBounds)+1)
	}
	s.Calls += served.GetCalls()
	for i, count := range served.GetLatencies() {
		s.latencies[min(i, len(latencyBounds))] += count
		s.requests += count
	}
}

// Latency is the seconds within which a share of the requests were answered, or 0 if there were none. As Prometheus does,
// it takes the requests to be spread evenly within a bucket.
func (s *Sum) Latency(share float64) float64 {
	if s.requests == 0 {
		return 0
	}
	rank, lower := share*float64(s.requests), 0.0
	for i, upper := range latencyBounds {
		count := float64(s.latencies[i])
		if rank <= count {
			return lower + (upper-lower)*rank/count
		}
		rank -= count
		lower = upper
	}
	return lower
}
