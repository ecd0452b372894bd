package node

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

const (
	// A pass waits minPlanTicks after the last, or restFactor times as long as that took.
	minPlanTicks = 4
	restFactor   = 3
	// maxUnreadShards is where reports are left unacknowledged until a pass has taken those that wait.
	maxUnreadShards = 128 << 10
)

// placer runs placement for one census. Passes are jobs, and run only when there is news.
type placer struct {
	census census
	// planner is the running pass's alone.
	planner *placement.Planner
	running bool

	unread       []heard
	unreadShards int
	failed       []placement.Order
	disks        map[meta.NodeID]nodeReport

	// planned is what the last pass was told.
	planned     placement.Cluster
	rests       tick
	againAt     time.Duration
	clusterSeen meta.Revision
}

type heard struct {
	from   meta.NodeID
	report *wire.Report
}

type nodeReport struct {
	incarnation    meta.Incarnation
	number         uint64
	complete       bool
	free, capacity int64
}

// take reports whether a report is to be acknowledged.
func (p *placer) take(from meta.NodeID, incarnation meta.Incarnation, report *wire.Report) bool {
	if p.census != (census{raft.Term(report.Term), report.Departures}) || p.unreadShards > maxUnreadShards {
		return false
	}
	// A late copy of an earlier report would put old sizes back.
	if last := p.disks[from]; last.incarnation != incarnation || last.number < report.Number {
		p.disks[from] = nodeReport{
			incarnation: incarnation, number: report.Number, complete: last.complete || !report.Partial,
			free: report.FreeBytes, capacity: report.CapacityBytes,
		}
		if len(report.Shards) > 0 {
			p.unread, p.unreadShards = append(p.unread, heard{from, report}), p.unreadShards+len(report.Shards)
		}
	}
	return true
}

// hasNews reports whether a pass would be told anything that the last was not.
func (p *placer) hasNews(cluster placement.Cluster, record meta.Revision) bool {
	return len(p.unread)+len(p.failed) > 0 || p.clusterSeen != record || !slices.EqualFunc(cluster.Nodes, p.planned.Nodes, alike)
}

// beginPass hands the news to a function that a job can run.
func (p *placer) beginPass(cluster placement.Cluster, record meta.Revision) func() placement.Plan {
	unread, failed := p.unread, p.failed
	p.unread, p.unreadShards, p.failed = nil, 0, nil
	p.running, p.planned, p.clusterSeen = true, cluster, record
	return func() placement.Plan {
		for _, h := range unread {
			for _, report := range h.report.Shards {
				p.planner.Learn(shardFrom(report, h.from))
			}
		}
		for _, order := range failed {
			p.planner.Failed(order)
		}
		return p.planner.Plan(cluster)
	}
}

func (n *Node) onReport(from meta.NodeID, incarnation meta.Incarnation, report *wire.Report) {
	if n.placer != nil && n.placer.take(from, incarnation, report) {
		n.out.frame(from, LogLane, 0).ReportAck = &wire.ReportAck{Incarnation: uint64(incarnation), Number: report.Number}
	}
}

func (n *Node) onFailedOrder(from meta.NodeID, order *wire.PlacementOrder) {
	if p := n.placer; p != nil && len(p.failed) < maxUnreadShards {
		p.failed = append(p.failed, orderFrom(order, from))
	}
}

func (n *Node) tickPlacer() {
	leader, term := n.systemLeader()
	if leader != n.id {
		n.placer = nil
		return
	}
	if n.placer == nil || n.placer.census != n.census(term) {
		n.placer = &placer{census: n.census(term), planner: placement.NewPlanner(), disks: make(map[meta.NodeID]nodeReport)}
	}
	p := n.placer
	// Until its own entry is applied, the leader's copy of the cluster record may be old.
	if p.running || n.ticks < p.rests || !n.replica(meta.SystemShard).raft.Settled() {
		return
	}
	cluster := n.surveyNodes(p)
	due := p.againAt != 0 && n.clock.machine.Elapsed >= p.againAt
	if due || p.hasNews(cluster, meta.Revision(n.cluster.Revision)) {
		n.plan(p, cluster)
	}
}

// alike ignores what changes all the time: how long a node has been down, and the last hundredth of its disk.
func alike(a, b placement.Node) bool {
	closeInSpace := max(a.Free, b.Free)-min(a.Free, b.Free) <= a.Capacity/100
	a.DownFor, b.DownFor, a.Free = min(a.DownFor, 1), min(b.DownFor, 1), b.Free
	return closeInSpace && a == b
}

func (n *Node) surveyNodes(p *placer) placement.Cluster {
	settings := n.cluster.Settings
	cluster := placement.Cluster{Now: n.clock.now, Settings: placement.Settings{
		Replicas: int(settings.Replicas), ShardBytes: settings.ShardBytes, Balance: settings.Balance,
		RepairAfter: time.Duration(settings.RepairAfterMs) * time.Millisecond,
	}}
	for _, member := range n.cluster.Members {
		if member.State == wire.Member_RETIRED {
			continue
		}
		id := meta.NodeID(member.Id)
		disk := p.disks[id]
		node := placement.Node{
			ID: id, Zone: member.Zone, Leaving: member.State == wire.Member_LEAVING, Draining: n.isDraining(id),
			Reported: disk.complete, Free: disk.free, Capacity: disk.capacity,
		}
		if n.peers.down(id) {
			node.DownFor = time.Duration(n.peers.get(id).silentTicks+1) * n.TickInterval()
		}
		cluster.Nodes = append(cluster.Nodes, node)
	}
	return cluster
}

func (n *Node) plan(p *placer, cluster placement.Cluster) {
	pass, began := p.beginPass(cluster, meta.Revision(n.cluster.Revision)), n.ticks
	var plan placement.Plan
	n.startJob(func() { plan = pass() }, func() {
		p.running, p.rests, p.againAt = false, n.ticks+max(minPlanTicks, restFactor*(n.ticks-began)), 0
		if plan.Again > 0 {
			p.againAt = n.clock.machine.Elapsed + plan.Again
		}
		if n.placer == p {
			n.carryOut(plan)
		}
	})
}

func shardFrom(report *wire.ShardReport, leader meta.NodeID) placement.Shard {
	return placement.Shard{
		Descriptor: meta.DescriptorFrom(report.Shard), Leader: leader, Term: report.Term,
		Bytes: report.Bytes, Counting: report.Counting, Indivisible: report.Indivisible,
		Load: int(report.Load), LoadDivisible: report.LoadDivisible,
		Lagging: meta.Convert[meta.NodeID](report.Lagging), LeaderHeldUntil: meta.Revision(report.LeaderHeldUntil),
	}
}

func (n *Node) carryOut(plan placement.Plan) {
	for _, order := range plan.Orders {
		frame := n.out.frame(order.Leader, LogLane, 0)
		frame.Orders = append(frame.Orders, &wire.PlacementOrder{
			Kind: uint32(order.Kind), Shard: uint64(order.Shard), Generation: uint32(order.Generation),
			FromNode: uint32(order.From), ToNode: uint32(order.To), RightGeneration: uint32(order.RightGeneration),
		})
	}
	if len(plan.Retire) > 0 {
		n.retire(plan.Retire)
	}
}

func orderFrom(order *wire.PlacementOrder, leader meta.NodeID) placement.Order {
	return placement.Order{
		Kind: placement.Kind(order.Kind), Shard: meta.ShardID(order.Shard), Generation: meta.Generation(order.Generation), Leader: leader,
		From: meta.NodeID(order.FromNode), To: meta.NodeID(order.ToNode), RightGeneration: meta.Generation(order.RightGeneration),
	}
}

// retire needs no answer: if the write fails, the record or its leader has changed, and either brings another pass.
func (n *Node) retire(nodes []meta.NodeID) {
	cluster := n.cluster.Retiring(nodes)
	put := &api.Write{Key: []byte(meta.ClusterKey), Value: store.Encode(cluster), IfRevision: &cluster.Revision}
	n.dispatch(&request{Request: systemWrite(0, put), peer: n.id, arrived: n.ticks})
}
