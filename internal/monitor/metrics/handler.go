package metrics

import (
	"context"
	"net/http"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/version"
	"github.com/shardd/shardd/store/pebbledb"
)

const (
	// visitTimeout is how long the loop may take to answer before the node counts as unwell.
	visitTimeout = 2 * time.Second
	// visitReplicas is how many replicas one visit to the loop counts: well under a millisecond's work.
	visitReplicas = 2048
	// keepPerReplica is how long a count is reused, for each replica. So no rate of scrapes takes much of the loop's time.
	keepPerReplica = 20 * time.Microsecond
	// maxScrapes bounds the scrapes that are served at once.
	maxScrapes = 8
)

// Sources is the parts of a node that metrics are read from.
type Sources struct {
	Requests *Requests
	Work     *Work
	Book     *peer.AddressBook
	Pool     *peer.Pool
	Inbox    *loop.Inbox
	Engine   *pebbledb.Gauge
	Certs    *certs.Dir
	Disk     func() (free, capacity int64)
}

// Handler serves a node's metrics until ctx ends. It has a registry of its own, as nodes may share a process.
func Handler(ctx context.Context, from Sources) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(from.Requests.vectors...)
	from.Work.register(registry)
	core := flow.NewMemo(func() (*coreReading, time.Duration) {
		read, err := readCore(ctx, from.Inbox)
		if err != nil {
			return nil, 0
		}
		return read, time.Duration(read.Replicas) * keepPerReplica
	})
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector(func(out sink) {
			view := from.Book.View()
			out.identity(view)
			out.machine(from)
			if view.IsMember() {
				read, _ := core.Get(ctx)
				out.core(read)
			} else {
				out.healthy(true)
			}
		}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// coreReading is all that a scrape reads from the node's loop.
type coreReading struct {
	node.Stats
	node.Census
}

// readCore counts the node's replicas in several short visits to the loop, so that it holds up no request for long.
func readCore(ctx context.Context, inbox *loop.Inbox) (*coreReading, error) {
	read := &coreReading{}
	for next, more := meta.ShardID(0), true; more; more = next != 0 {
		visit, cancel := context.WithTimeout(ctx, visitTimeout)
		err := loop.Do(visit, inbox, func(n *node.Node) {
			read.Stats = n.Stats()
			next = n.AddTo(&read.Census, next, visitReplicas)
		})
		cancel()
		if err != nil {
			return nil, err
		}
	}
	return read, nil
}

// collector is a prometheus.Collector that describes nothing beforehand, as the set of metrics depends on the node's
// state.
type collector func(sink)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

// identity emits which build and which node this is.
func (out sink) identity(view *peer.View) {
	id := ""
	if view.IsMember() {
		id = meta.NodeID(view.Self.Node).String()
	}
	out.info("build_info", "The running build.", prometheus.Labels{"version": version.String(), "go_version": runtime.Version()})
	out.info("node_info", "Which node this is.", prometheus.Labels{"node": id, "cluster_name": view.Self.ClusterName, "address": view.Self.Address})
	out.flag("member", "1 once the node belongs to an initialised cluster.", view.IsMember())
}
