package metrics

import (
	"context"
	"math"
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
	node.ReplicaCounts
}

// readCore counts the node's replicas in several short visits to the loop, so that it holds up no request for long.
func readCore(ctx context.Context, inbox *loop.Inbox) (*coreReading, error) {
	read := &coreReading{}
	for next, more := meta.ShardID(0), true; more; more = next != 0 {
		visit, cancel := context.WithTimeout(ctx, visitTimeout)
		err := loop.Do(visit, inbox, func(n *node.Node) {
			read.Stats = n.Stats()
			next = n.CountReplicas(&read.ReplicaCounts, next, visitReplicas)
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

// sink takes the metrics that are read at a scrape.
type sink chan<- prometheus.Metric

// put emits one metric, under the prefix that all have.
func (out sink) put(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	desc := prometheus.NewDesc("shardd_"+name, help, nil, labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	out <- metric
}

func (out sink) gauge(name, help string, value float64) {
	out.put(prometheus.GaugeValue, name, help, value, nil)
}

func (out sink) counter(name, help string, value float64) {
	out.put(prometheus.CounterValue, name, help, value, nil)
}

func (out sink) info(name, help string, labels prometheus.Labels) {
	out.put(prometheus.GaugeValue, name, help, 1, labels)
}

func (out sink) flag(name, help string, set bool) {
	value := 0.0
	if set {
		value = 1
	}
	out.gauge(name, help, value)
}

func (out sink) healthy(is bool) { out.flag("healthy", "1 while the node's loop and disk work.", is) }

// core emits what was read from the loop. c is nil if the loop did not answer.
func (out sink) core(c *coreReading) {
	out.healthy(c != nil && !c.Stalled)
	if c == nil {
		return
	}
	out.gauge("replicas", "Replicas on this node.", float64(c.Replicas))
	out.gauge("replica_bytes", "Size of their keys and values, replaced versions included.", float64(c.Bytes))
	out.gauge("replicas_leaderless", "Replicas on this node that know of no leader.", float64(c.Leaderless))
	out.gauge("leaders", "Shards that this node leads.", float64(c.Leaders))
	out.gauge("shards_under_replicated", "Led shards that are short of a working replica.", float64(c.UnderReplicated))
	out.gauge("shards_moving", "Led shards that are in the middle of a move.", float64(c.Moving))
	out.gauge("snapshots_sending", "Snapshots on their way out.", float64(c.SnapshotsSending))
	out.gauge("snapshots_receiving", "Snapshots on their way in.", float64(c.SnapshotsReceiving))
	out.gauge("peers_down", "Nodes that this one needs and does not hear.", float64(len(c.Unheard)))
	out.flag("disk_full", "1 while the shards on this node refuse new writes for lack of space.", c.DiskFull)
	out.gauge("clock_error_seconds", "How far the machine's clock is ahead of the others', if too far off to be used, and else 0.",
		c.Clocks.MachineError.Seconds())
	out.gauge("clock_leap_seconds", "How far the nodes' clocks have leapt ahead of the cluster's time, which follows them an hour later.",
		c.Clocks.Leap.Seconds())
	out.gauge("revision_lead_seconds", "How far revisions are ahead of the cluster's time, or 0 within a minute.", c.Clocks.RevisionLead.Seconds())

	out.counter("elections_total", "Times that this node has come to lead a shard, for any reason.", float64(c.Elections))
	out.counter("splits_total", "Shards that were split off those that this node led.", float64(c.Splits))
	out.counter("merges_total", "Shards that were merged into those that this node led.", float64(c.Merges))
	out.counter("moves_total", "Changes of replicas that were finished in shards that this node led.", float64(c.Moves))
	out.counter("snapshots_installed_total", "Snapshots that this node has installed.", float64(c.SnapshotsInstalled))
	out.counter("checks_total", "Comparisons of a shard's replicas that this node has led.", float64(c.Checks.Done))
	out.counter("checks_differed_total", "Those that found replicas which differ.", float64(c.Checks.Differed))
}

// machine emits the metrics that need no answer from the loop: the disk, the network, the certificate and the engine.
func (out sink) machine(from Sources) {
	if free, capacity := from.Disk(); capacity > 0 {
		out.gauge("disk_free_bytes", "Room left on the disk of the data directory.", float64(free))
		out.gauge("disk_capacity_bytes", "Size of that disk.", float64(capacity))
	}
	out.counter("peer_sent_bytes_total", "Bytes sent to other nodes.", float64(from.Pool.SentBytes()))
	expiry := math.Inf(1)
	if from.Certs != nil {
		expiry = float64(from.Certs.Expiry().Unix())
	}
	out.gauge("certificate_expiry_timestamp_seconds", "When the node's certificate or its authority's ends, or +Inf without TLS.", expiry)

	e := from.Engine.Read()
	out.gauge("engine_disk_bytes", "Size of the storage engine's files.", float64(e.DiskBytes))
	out.gauge("engine_memtable_bytes", "Size of its memory tables.", float64(e.MemTableBytes))
	out.gauge("engine_compaction_debt_bytes", "About how much it has yet to compact.", float64(e.CompactionDebt))
	out.gauge("engine_l0_sublevels", "Sublevels in its level 0. At 48 it stops writes.", float64(e.Sublevels))
	out.counter("engine_written_bytes_total", "Bytes that it has written, to its log and its tables.", float64(e.WrittenBytes))
	out.counter("engine_flushes_total", "Memory tables that it has flushed.", float64(e.Flushes))
	out.counter("engine_compactions_total", "Compactions that it has finished.", float64(e.Compactions))
	out.counter("engine_cache_hits_total", "Blocks that it found in its cache.", float64(e.CacheHits))
	out.counter("engine_cache_misses_total", "Blocks that it had to read.", float64(e.CacheMisses))
}
