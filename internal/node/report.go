package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Placement's directory of shards is soft state. Each node reports what changes in the shards that it leads to the
// system shard's leader, and all of them to a new one. An idle node sends a few bytes now and then about its disk.
const (
	shardsPerReport = 2048
	reportTicks     = 2
	diskReportTicks = 12 * failureTicks
)

// census is one gathering of the directory. A decommission begins a new one, so that a node is retired only on the word
// of leaders that knew it to be leaving: an older report may be from before a move onto it.
type census struct {
	// term is the system shard's.
	term       raft.Term
	departures uint32
}

func (n *Node) census(term raft.Term) census {
	c := census{term: term}
	for _, member := range n.cluster.Members {
		if member.State != wire.Member_ACTIVE {
			c.departures++
		}
	}
	return c
}

type reporter struct {
	census census
	// changed holds a replica at most once.
	changed []*replica
	// unacknowledged is the report in flight.
	unacknowledged *wire.Report
	made           uint64
	sent           tick
}

// reported is what placement was last told of a shard.
type reported struct {
	generation meta.Generation
	term       raft.Term
	summary
	bytes int64
	load  int
}

// summary is the facts of which any change is news.
type summary struct {
	counting, oversized, indivisible, loadDivisible, lagging bool
	leaderHeldUntil                                          meta.Revision
}

func (n *Node) describe(r *replica) reported {
	_, loadDivisible := r.meter.middle()
	bytes := r.state.Size.Bytes
	return reported{
		generation: r.state.Descriptor.Generation, term: r.raft.Term(), bytes: bytes, load: r.meter.load(),
		summary: summary{
			counting: r.state.Counting(), oversized: bytes > n.cluster.Settings.ShardBytes, indivisible: bytes < r.indivisibleBelow,
			loadDivisible: loadDivisible, lagging: len(r.lagging()) > 0, leaderHeldUntil: r.leaderHeldUntil,
		},
	}
}

// lagging lists the nodes whose voters wait for a snapshot.
func (r *replica) lagging() (nodes []meta.NodeID) {
	for _, id := range r.state.Descriptor.Voters {
		if r.raft.NeedsSnapshot(raft.ID(id)) {
			nodes = append(nodes, id.Node())
		}
	}
	return nodes
}

func (n *Node) noteChange(r *replica) {
	if r.changed || r.removed || !r.leads() {
		return
	}
	was, is := r.reported, n.describe(r)
	differ := func(a, b, share int64) bool { return max(a, b)-min(a, b) > max(a, b)/share }
	if was.generation != is.generation || was.term != is.term || was.summary != is.summary ||
		differ(was.bytes, is.bytes, 16) || differ(int64(was.load), int64(is.load), 5) {
		r.changed, n.reporter.changed = true, append(n.reporter.changed, r)
	}
}

func (n *Node) tickReports() {
	rp := &n.reporter
	leader, term := n.systemLeader()
	if leader == 0 {
		return
	}
	fresh := n.census(term) != rp.census
	if fresh {
		rp.census, rp.unacknowledged = n.census(term), nil
		for r := range n.eachReplica {
			r.reported = reported{}
			n.noteChange(r)
		}
	}
	switch waited := n.ticks - rp.sent; {
	case rp.unacknowledged != nil && waited > failureTicks:
	case rp.unacknowledged == nil && (fresh || len(rp.changed) > 0 && waited >= reportTicks || waited >= diskReportTicks):
		rp.unacknowledged = n.nextReport()
	default:
		return
	}
	rp.sent = n.ticks
	n.out.frame(leader, LogLane, meta.BatchBytes*len(rp.unacknowledged.Shards)/shardsPerReport).Report = rp.unacknowledged
}

func (n *Node) nextReport() *wire.Report {
	rp := &n.reporter
	rp.made++
	report := &wire.Report{
		Term: uint64(rp.census.term), Departures: rp.census.departures, Number: rp.made,
		FreeBytes: n.space.usable(), CapacityBytes: n.space.Capacity,
	}
	taken, size := 0, 0
	for ; taken < min(len(rp.changed), shardsPerReport) && size < meta.BatchBytes; taken++ {
		r := rp.changed[taken]
		if r.changed = false; r.removed || !r.leads() {
			continue
		}
		is, d := n.describe(r), r.state.Descriptor
		r.reported, size = is, size+len(d.Range.Start)+len(d.Range.End)
		report.Shards = append(report.Shards, &wire.ShardReport{
			Shard: d.Proto(), Term: uint64(is.term), Bytes: is.bytes, Counting: is.counting, Indivisible: is.indivisible,
			Load: uint32(is.load), LoadDivisible: is.loadDivisible,
			Lagging: meta.Convert[uint32](r.lagging()), LeaderHeldUntil: int64(is.leaderHeldUntil),
		})
	}
	rp.changed = slices.Clone(rp.changed[taken:])
	report.Partial = len(rp.changed) > 0
	return report
}

func (n *Node) onReportAck(ack *wire.ReportAck) {
	if rp := &n.reporter; meta.Incarnation(ack.Incarnation) == n.incarnation && ack.Number == rp.unacknowledged.GetNumber() {
		rp.unacknowledged = nil
	}
}
