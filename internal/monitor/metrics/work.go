package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Work times a node's loop and its disk.
type Work struct {
	// busy is the nanoseconds that the loop has spent in turns.
	busy  atomic.Int64
	syncs prometheus.Histogram
}

// NewWork makes a Work that has counted nothing.
func NewWork() *Work {
	return &Work{syncs: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "shardd_sync_duration_seconds", Help: "Time to write and sync one batch of all shards' logs.", Buckets: latencyBounds,
	})}
}

// Turned counts a turn of the loop.
func (w *Work) Turned(took time.Duration) { w.busy.Add(int64(took)) }

// Synced counts a sync.
func (w *Work) Synced(took time.Duration) { w.syncs.Observe(took.Seconds()) }

func (w *Work) register(registry *prometheus.Registry) {
	registry.MustRegister(w.syncs, prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: "shardd_loop_busy_seconds_total", Help: "Time that the node's one loop has spent working."},
		func() float64 { return time.Duration(w.busy.Load()).Seconds() }))
}
