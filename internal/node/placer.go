package node

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/raft"
)

const (
	// A pass waits minPlanTicks after the last, or restFactor times as long as that took.
	minPlanTicks = 4
	restFactor   = 3
	// maxUnreadShards is where reports are left unacknowledged until a pass has taken those that wait.
	maxUnreadShards = 128 << 10
)

// placer runs package placement's planner while this node leads the system shard, and sends out its orders.
// Passes of the planner are jobs, and run only when there is news.
type placer struct {
	env
	index  *replicaIndex
	intake *intake

	// current is nil unless the node leads the system shard.
	current *planning
}

// planning is the placer's state for one epoch of reports.
type planning struct {
	epoch reportEpoch
	// planner is the running pass's alone.
	planner *placement.Planner
	running bool

	// These are the news for the next pass.
	unread       []receivedReport
	unreadShards int
	failed       []placement.Order
	nodes        map[meta.NodeID]nodeReport

	// planned and recordSeen are the nodes and the revision of the cluster record that the last pass was told of.
	planned    placement.Cluster
	recordSeen int64
	// restsUntil is the soonest that a pass may start. If againAt is not 0, one is due at that elapsed time without news.
	restsUntil tick
	againAt    time.Duration
}

type receivedReport struct {
	from   meta.NodeID
	report *wire.Report
}

// nodeReport is what a node's last report said of the node itself.
type nodeReport struct {
	incarnation meta.Incarnation
	number      uint64
	// complete says that the node has reported every shard that it leads in this epoch.
	complete       bool
	free, capacity int64
}

// onReport keeps a report for the next pass. One of another epoch, or one too many, goes unacknowledged.
func (pl *placer) onReport(from meta.NodeID, incarnation meta.Incarnation, report *wire.Report) {
	p := pl.current
	if p == nil || p.epoch != (reportEpoch{raft.Term(report.Term), report.Departures}) || p.unreadShards > maxUnreadShards {
		return
	}
	// A late copy of an earlier report would put old sizes back.
	if last := p.nodes[from]; last.incarnation != incarnation || last.number < report.Number {
		p.nodes[from] = nodeReport{
			incarnation: incarnation, number: report.Number, complete: last.complete || !report.Partial,
			free: report.FreeBytes, capacity: report.CapacityBytes,
		}
		if len(report.Shards) > 0 {
			p.unread = append(p.unread, receivedReport{from, report})
			p.unreadShards += len(report.Shards)
		}
	}
	pl.out.To(from).ReportAck = &wire.ReportAck{Incarnation: uint64(incarnation), Number: report.Number}
}

func (pl *placer) onFailedOrder(from meta.NodeID, o *wire.PlacementOrder) {
	if p := pl.current; p != nil && len(p.failed) < maxUnreadShards {
		p.failed = append(p.failed, placement.Order{
			Kind: placement.Kind(o.Kind), Shard: meta.ShardID(o.Shard), Generation: meta.Generation(o.Generation), Leader: from,
			From: meta.NodeID(o.FromNode), To: meta.NodeID(o.ToNode), RightGeneration: meta.Generation(o.RightGeneration),
		})
	}
}

// tick starts a pass if one is due, or would be told anything that the last was not.
func (pl *placer) tick() {
	leader, term := pl.peers.SystemLeader(pl.index.systemTerm())
	if leader != pl.out.Self() {
		pl.current = nil
		return
	}
	record := pl.peers.Cluster()
	if epoch := epochOf(record, term); pl.current == nil || pl.current.epoch != epoch {
		pl.current = &planning{epoch: epoch, planner: placement.NewPlanner(), nodes: make(map[meta.NodeID]nodeReport)}
	}
	p := pl.current
	// Until its own entry is applied, the leader's copy of the cluster record may be old.
	if p.running || pl.clock.Ticks() < p.restsUntil || !pl.index.get(meta.SystemShard).raft.Settled() {
		return
	}
	cluster := pl.surveyNodes()
	due := p.againAt != 0 && pl.clock.Elapsed() >= p.againAt
	nodesChanged := p.recordSeen != record.Revision || !slices.EqualFunc(cluster.Nodes, p.planned.Nodes, alike)
	if due || len(p.unread)+len(p.failed) > 0 || nodesChanged {
		pl.startPass(cluster)
	}
}

// alike ignores what changes all the time: how long a node has been down, and the last hundredth of its disk.
func alike(a, b placement.Node) bool {
	closeInSpace := max(a.Free, b.Free)-min(a.Free, b.Free) <= a.Capacity/100
	a.DownFor, b.DownFor = min(a.DownFor, 1), min(b.DownFor, 1)
	a.Free = b.Free
	return closeInSpace && a == b
}

// surveyNodes puts together what the cluster record, the heartbeats and the reports say of each member.
func (pl *placer) surveyNodes() placement.Cluster {
	settings := pl.peers.Settings()
	cluster := placement.Cluster{Now: pl.clock.Now(), Settings: placement.Settings{
		Replicas: int(settings.Replicas), ShardBytes: settings.ShardBytes, Balance: settings.Balance,
		RepairAfter: time.Duration(settings.RepairAfterMs) * time.Millisecond,
	}}
	for _, member := range pl.peers.Cluster().Members {
		if member.State == wire.Member_RETIRED {
			continue
		}
		id := meta.NodeID(member.Id)
		report := pl.current.nodes[id]
		node := placement.Node{
			ID: id, Zone: member.Zone, Leaving: member.State == wire.Member_LEAVING, Draining: pl.peers.Draining(id),
			Reported: report.complete, Free: report.free, Capacity: report.capacity,
		}
		if pl.peers.Down(id) {
			node.DownFor = time.Duration(pl.peers.SilentTicks(id)+1) * pl.clock.TickInterval()
		}
		cluster.Nodes = append(cluster.Nodes, node)
	}
	return cluster
}

// startPass hands the news to a job. Its plan is carried out unless the epoch has ended meanwhile.
func (pl *placer) startPass(cluster placement.Cluster) {
	p, began := pl.current, pl.clock.Ticks()
	unread, failed := p.unread, p.failed
	p.unread, p.unreadShards = nil, 0
	p.failed = nil
	p.running = true
	p.planned = cluster
	p.recordSeen = pl.peers.Cluster().Revision
	var plan placement.Plan
	pl.out.StartJob(func() {
		for _, received := range unread {
			for _, report := range received.report.Shards {
				p.planner.Learn(shardFrom(report, received.from))
			}
		}
		for _, order := range failed {
			p.planner.Failed(order)
		}
		plan = p.planner.Plan(cluster)
	}, func() {
		p.running = false
		p.restsUntil = pl.clock.Ticks() + max(minPlanTicks, restFactor*pl.clock.Since(began))
		p.againAt = 0
		if plan.Again > 0 {
			p.againAt = pl.clock.Elapsed() + plan.Again
		}
		if pl.current == p {
			pl.carryOut(plan)
		}
	})
}

func shardFrom(report *wire.ShardReport, leader meta.NodeID) placement.Shard {
	return placement.Shard{
		Descriptor: meta.DescriptorFrom(report.Shard), Leader: leader, Term: report.Term,
		Bytes: report.Bytes, Counting: report.Counting, Indivisible: report.Indivisible,
		Load: int(report.Load), LoadDivisible: report.LoadDivisible,
		Crossing: int(report.Crossing), Reach: meta.RangeFrom(report.Reach),
		Lagging: meta.Convert[meta.NodeID](report.Lagging), LeaderHeldUntil: meta.Revision(report.LeaderHeldUntil),
	}
}

// carryOut sends each order to its shard's leader, and retires the nodes that have given up all their replicas.
func (pl *placer) carryOut(plan placement.Plan) {
	for _, o := range plan.Orders {
		push(&pl.out.To(o.Leader).Orders, &wire.PlacementOrder{
			Kind: uint32(o.Kind), Shard: uint64(o.Shard), Generation: uint32(o.Generation),
			FromNode: uint32(o.From), ToNode: uint32(o.To), RightGeneration: uint32(o.RightGeneration),
		})
	}
	if len(plan.Retire) > 0 {
		// The write needs no answer: if it fails, the record or its leader has changed, and either brings another pass.
		cluster := pl.peers.Cluster().Retiring(plan.Retire)
		put := &api.Write{Key: []byte(meta.ClusterKey), Value: wire.Encode(cluster), IfRevision: &cluster.Revision}
		pl.intake.serveNode(pl.out.Self(), systemWrite(0, put))
	}
}
