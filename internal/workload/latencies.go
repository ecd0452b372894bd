package workload

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	latencyLimit = time.Minute
	// samplesPerAdd is how many latencies a caller gathers before it takes the lock.
	samplesPerAdd = 64
)

// latencies is one histogram for all callers, since one for each would not stay in the processor's caches.
type latencies struct {
	mu sync.Mutex
	// micros counts microseconds to two significant digits.
	micros *hdrhistogram.Histogram
}

func newLatencies() *latencies {
	return &latencies{micros: hdrhistogram.New(1, latencyLimit.Microseconds(), 2)}
}

func (l *latencies) add(samples []time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, took := range samples {
		_ = l.micros.RecordValue(min(took, latencyLimit).Microseconds()) // fails only past the limit
	}
}

// percentile is for when the callers have stopped.
func (l *latencies) percentile(p float64) time.Duration {
	return time.Duration(l.micros.ValueAtQuantile(p)) * time.Microsecond
}
