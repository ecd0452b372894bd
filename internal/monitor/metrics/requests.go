// Package metrics is what a node tells Prometheus, and the recent traffic that it tells the status page.
//
// Requests and Work (requests.go) are counted as things happen. Everything else is read when a scrape comes
// (scrape.go). No metric has a label for each shard, so a node has the same few hundred series however many
// shards it holds. traffic.go samples the requests for the status page.
package metrics

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// latencyBounds run from 62.5 µs to 8 s.
var latencyBounds = prometheus.ExponentialBuckets(62.5e-6, 2, 18)

// Kind is what a request is counted as.
type Kind uint8

// Only the kinds before watch are timed. A watch waits until there is a change, and other requests may wait for a move.
const (
	get Kind = iota
	scan
	write
	transaction
	watch
	other
)

var kindNames = [...]string{get: "get", scan: "scan", write: "write", transaction: "transaction", watch: "watch", other: "other"}

// OnKeys reports whether the kind is a user's call on keys.
func (k Kind) OnKeys() bool { return k != other }

// Timed reports whether the time that such a request takes says anything about the cluster.
func (k Kind) Timed() bool { return k < watch }

// KindOf classifies a request. The steps of a transaction, and calls on the system shard, count as other.
func KindOf(request *api.Request) Kind {
	if meta.ShardID(request.Shard) == meta.SystemShard {
		return other
	}
	switch op := request.Op.(type) {
	case *api.Request_Gets, *api.Request_Read:
		return get
	case *api.Request_Writes:
		if writes := op.Writes.GetWrites(); len(writes) > 0 && writes[0].GetAttempt() == nil {
			return write
		}
	case *api.Request_Scan:
		return scan
	case *api.Request_Coordinate:
		return transaction
	case *api.Request_Poll:
		return watch
	}
	return other
}

// Requests counts and times what a node answers. A request is a batch of calls, and costs a few atomic additions.
type Requests struct {
	started  time.Time
	calls    [len(kindNames)]prometheus.Counter
	latency  [watch]prometheus.Histogram
	refusals map[api.Refusal_Reason]prometheus.Counter
	// vectors holds all those series for the registry. They are looked up once, so that counting hashes no label.
	vectors []prometheus.Collector
}

// NewRequests creates every series at zero, so that its first increase shows in a rate.
func NewRequests() *Requests {
	calls := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "shardd_calls_total", Help: "Calls that this node has answered.",
	}, []string{"kind"})
	latency := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "shardd_request_duration_seconds", Help: "Time from the arrival of a batch of calls to its answer.", Buckets: latencyBounds,
	}, []string{"kind"})
	refusals := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "shardd_refusals_total", Help: "Batches of calls that this node has refused.",
	}, []string{"reason"})

	r := &Requests{started: time.Now(), refusals: map[api.Refusal_Reason]prometheus.Counter{}}
	r.vectors = []prometheus.Collector{calls, latency, refusals}
	for kind, name := range kindNames {
		r.calls[kind] = calls.WithLabelValues(name)
		if kind < len(r.latency) {
			r.latency[kind] = latency.WithLabelValues(name).(prometheus.Histogram)
		}
	}
	for reason, name := range api.Refusal_Reason_name {
		r.refusals[api.Refusal_Reason(reason)] = refusals.WithLabelValues(strings.ToLower(name))
	}
	return r
}

// Now reads a clock to time requests by, at half the cost of time.Now.
func (r *Requests) Now() time.Duration { return time.Since(r.started) }

// Answered counts one request: as a refusal, or else by its calls and the time that it took.
func (r *Requests) Answered(kind Kind, reply *api.Reply, took time.Duration) {
	if refusal := reply.Refusal; refusal != nil {
		r.refusals[refusal.Reason].Inc()
		return
	}
	r.calls[kind].Add(float64(max(1, len(reply.Results))))
	if kind.Timed() {
		r.latency[kind].Observe(took.Seconds())
	}
}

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
