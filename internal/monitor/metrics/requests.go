// Package metrics is what a node tells Prometheus, and the recent traffic that it tells the status page.
//
// Requests and Work are counted as things happen. Everything else is read when a scrape comes. No metric has a label
// for each shard, so a node has the same few hundred series however many it holds.
package metrics

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// latencyBounds run from 62.5 µs to 8 s.
var latencyBounds = prometheus.ExponentialBuckets(62.5e-6, 2, 18)

// Kind is what a request is counted as.
type Kind uint8

// Only the kinds before watch are timed. The others wait for as long as there is no change, or a move takes.
const (
	get Kind = iota
	scan
	write
	transaction
	watch
	other
)

var kindNames = [...]string{get: "get", scan: "scan", write: "write", transaction: "transaction", watch: "watch", other: "other"}

// KindOf takes the steps of a transaction, and calls on the system shard, for other.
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
}

// NewRequests starts every series at zero, so that its first increase shows in a rate.
func NewRequests() *Requests {
	r := &Requests{started: time.Now(), refusals: map[api.Refusal_Reason]prometheus.Counter{}}
	for kind, name := range kindNames {
		labels := prometheus.Labels{"kind": name}
		r.calls[kind] = prometheus.NewCounter(prometheus.CounterOpts{
			Name: "shardd_calls_total", Help: "Calls that this node has answered.", ConstLabels: labels,
		})
		if kind < len(r.latency) {
			r.latency[kind] = prometheus.NewHistogram(prometheus.HistogramOpts{
				Name: "shardd_request_duration_seconds", Help: "Time from the arrival of a batch of calls to its answer.",
				ConstLabels: labels, Buckets: latencyBounds,
			})
		}
	}
	for reason, name := range api.Refusal_Reason_name {
		r.refusals[api.Refusal_Reason(reason)] = prometheus.NewCounter(prometheus.CounterOpts{
			Name: "shardd_refusals_total", Help: "Batches of calls that this node has refused.",
			ConstLabels: prometheus.Labels{"reason": strings.ToLower(name)},
		})
	}
	return r
}

// Now reads a clock to time requests by, at half the cost of time.Now.
func (r *Requests) Now() time.Duration { return time.Since(r.started) }

// Answered counts one request.
func (r *Requests) Answered(kind Kind, reply *api.Reply, took time.Duration) {
	if refusal := reply.Refusal; refusal != nil {
		r.refusals[refusal.Reason].Inc()
		return
	}
	r.calls[kind].Add(float64(max(1, len(reply.Results))))
	if int(kind) < len(r.latency) {
		r.latency[kind].Observe(took.Seconds())
	}
}

func (r *Requests) register(registry *prometheus.Registry) {
	for _, counter := range r.calls {
		registry.MustRegister(counter)
	}
	for _, histogram := range r.latency {
		registry.MustRegister(histogram)
	}
	for _, counter := range r.refusals {
		registry.MustRegister(counter)
	}
}
