package node

import (
	"math"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/raft"
)

const (
	shardsPerReport = 2048
	// A node reports at most every reportTicks, and about its disk at least every diskReportTicks.
	reportTicks     = 2
	diskReportTicks = 12 * failureTicks
)

// reporter keeps placement's directory of shards, which is soft state, up to date. It reports what changes in the shards
// that this node leads to the system shard's leader, and all of them in a new epoch. An idle node sends a few bytes now
// and then about its disk.
type reporter struct {
	env
	space *quota.Local
	index *replicaIndex

	epoch   reportEpoch
	changed []*replica
	// inFlight is the report that has not been acknowledged.
	inFlight *wire.Report
	made     uint64
	sent     tick
}

// reportEpoch is one gathering of the directory. A new leader of the system shard begins one. So does a decommission, so
// that a node is retired only on the word of leaders that knew it to be leaving: an older report may be from before a move
// onto that node.
type reportEpoch struct {
	// term is the system shard's.
	term       raft.Term
	departures uint32
}

// epochOf is the epoch in force, given the term of the system shard's leader.
func epochOf(cluster *wire.Cluster, systemTerm raft.Term) reportEpoch {
	epoch := reportEpoch{term: systemTerm}
	for _, member := range cluster.Members {
		if member.State != wire.Member_ACTIVE {
			epoch.departures++
		}
	}
	return epoch
}

// reported is what placement is told of a shard. Small changes of its size or load are not worth a report.
type reported struct {
	summary
	bytes          int64
	load, crossing int
}

// summary is the facts about a shard of which every change is reported.
type summary struct {
	generation                                               meta.Generation
	term                                                     raft.Term
	counting, oversized, indivisible, loadDivisible, lagging bool
	leaderHeldUntil                                          meta.Revision
}

// describe is what a report would say of a led shard now.
func (p *reporter) describe(r *replica) reported {
	bytes := r.state.LiveBytes()
	is := reported{bytes: bytes, load: r.meter.load(), crossing: r.meter.lastShape().crossing, summary: summary{
		generation: r.generation(), term: r.raft.Term(), counting: r.state.Counting(),
		oversized: bytes > p.peers.Settings().ShardBytes, loadDivisible: r.meter.divisible(), lagging: len(r.lagging()) > 0,
	}}
	if r.leader != nil {
		is.indivisible = bytes < r.leader.indivisibleBelow
		is.leaderHeldUntil = r.leader.heldUntil
	}
	return is
}

// noteChange puts a led shard in the next report, if it differs enough from what was last reported.
func (p *reporter) noteChange(r *replica) {
	if r.inReport || r.removed() || !r.leads() {
		return
	}
	if r.leader == nil || r.leader.reported.differs(p.describe(r)) {
		r.inReport = true
		p.changed = append(p.changed, r)
	}
}

// differs ignores changes of less than a sixteenth in size, a fifth in load, and a half in the calls that cross boundaries.
// Hot shards are few, and their load is reported more exactly, because placement judges their splits by it.
func (was *reported) differs(is reported) bool {
	differ := func(a, b, share int64) bool { return max(a, b)-min(a, b) > max(a, b)/share }
	loadShare := int64(5)
	if is.load >= placement.HotLoad/2 {
		loadShare = 32
	}
	return was.summary != is.summary || differ(was.bytes, is.bytes, 16) ||
		differ(int64(was.load), int64(is.load), loadShare) || differ(int64(was.crossing), int64(is.crossing), 2)
}

// reportDiskSoon has the next tick send a report, though no shard has changed.
func (p *reporter) reportDiskSoon() { p.sent = min(p.sent, p.clock.Ticks()-diskReportTicks) }

// tick sends the next report, or the one in flight again.
func (p *reporter) tick() {
	leader, term := p.peers.SystemLeader(p.index.systemTerm())
	if leader == 0 {
		return
	}
	epoch := epochOf(p.peers.Cluster(), term)
	fresh := epoch != p.epoch
	if fresh {
		p.epoch = epoch
		p.inFlight = nil
		for r := range p.index.all {
			if r.leader != nil {
				r.leader.reported = reported{}
			}
			p.noteChange(r)
		}
	}
	switch waited := p.clock.Since(p.sent); {
	case p.inFlight != nil && waited > failureTicks:
	case p.inFlight == nil && (fresh || len(p.changed) > 0 && waited >= reportTicks || waited >= diskReportTicks):
		p.inFlight = p.nextReport()
	default:
		return
	}
	p.sent = p.clock.Ticks()
	p.out.Frame(leader, LogTraffic, meta.BatchBytes*len(p.inFlight.Shards)/shardsPerReport).Report = p.inFlight
}

// nextReport takes as many of the changed shards as fit in one report.
func (p *reporter) nextReport() *wire.Report {
	// A node that has lost the record of its last start has that incarnation again, so numbers must rise across starts too.
	// Placement would take its reports for late copies otherwise.
	p.made = max(p.made+1, uint64(p.clock.Now()))
	report := &wire.Report{
		Term: uint64(p.epoch.term), Departures: p.epoch.departures, Number: p.made,
		FreeBytes: p.space.Usable(), CapacityBytes: p.space.Capacity(),
	}
	taken, size := 0, 0
	for ; taken < min(len(p.changed), shardsPerReport) && size < meta.BatchBytes; taken++ {
		r := p.changed[taken]
		r.inReport = false
		if r.removed() || !r.leads() {
			continue
		}
		is, d, reach := p.describe(r), r.state.Descriptor, r.meter.lastShape().reach
		if r.leader != nil {
			r.leader.reported = is
		}
		size += len(d.Range.Start) + len(d.Range.End) + len(reach.Start) + len(reach.End)
		report.Shards = append(report.Shards, &wire.ShardReport{
			Shard: d.Proto(), Term: uint64(is.term), Bytes: is.bytes, Counting: is.counting, Indivisible: is.indivisible,
			Load: uint32(is.load), LoadDivisible: is.loadDivisible, Crossing: uint32(min(is.crossing, math.MaxInt32)), Reach: reach.Proto(),
			Lagging: meta.Convert[uint32](r.lagging()), LeaderHeldUntil: int64(is.leaderHeldUntil),
		})
	}
	p.changed = slices.Clone(p.changed[taken:])
	report.Partial = len(p.changed) > 0
	return report
}

func (p *reporter) onAck(ack *wire.ReportAck) {
	if ack.Incarnation == p.out.Incarnation() && ack.Number == p.inFlight.GetNumber() {
		p.inFlight = nil
	}
}
