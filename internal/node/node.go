package node

import (
	"math/rand/v2"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// Node is not safe for concurrent use. Only its jobs run elsewhere.
type Node struct {
	id          meta.NodeID
	incarnation meta.Incarnation
	cfg         Config
	raftConfig  *raft.Config
	store       *store.Store
	cluster     *wire.Cluster
	ticks       tick

	replicas btree.Map[meta.ShardID, *replica]
	// ranges holds the replicas that own users' keys here, by their start, and systemOwner the one that owns the
	// system's. A removed replica stays the owner until its data is deleted.
	ranges      btree.Map[string, *replica]
	systemOwner *replica
	tombstones  map[meta.ShardID]meta.ReplicaID

	// touched is advanced at the end of the turn, and awake at every tick.
	touched, awake []*replica
	sleepers       sleepers
	budget         budget

	clock     clock
	peers     peers
	disk      disk
	space     space
	round     round
	snapshots snapshots
	loads     loads
	idCalls   idCalls
	horizons  horizons
	hold      historyHold
	pins      pins
	upkeep    upkeep
	chores    chores
	errands   errands
	checks    checks
	digests   digests
	rescues   rescues
	doubts    doubts
	rollCall  rollCall
	meters    meters
	reporter  reporter
	// placer is nil unless the node leads the system shard.
	placer *placer
	out    outbox
	// drainUnsaid lasts from Drain, which may come between turns, until the end of one.
	draining, drainUnsaid bool
	counts                Counts
}

// Config is what a node needs besides its store.
type Config struct {
	Limits Limits
	Rand   *rand.Rand
	// Space is the first reading of the disk.
	Space store.Space
	// Observe, if set, sees every Ready that is taken from a replica.
	Observe func(meta.ShardID, meta.ReplicaID, raft.Ready, raft.Status)
}

// Time is a reading of the machine's two clocks.
type Time struct {
	Wall    meta.Time
	Elapsed time.Duration
}

// BeginTurn precedes a turn's events.
func (n *Node) BeginTurn(now Time) {
	n.out.reset()
	n.clock.setTime(now, n.slowCommit())
}

// EndTurn advances what the turn's events touched, and returns the work that results.
func (n *Node) EndTurn() Output {
	if n.drainUnsaid {
		n.beginDrain()
	}
	if n.space.unjudged {
		n.judgeSpace()
	}
	// Advancing a replica may touch others, or itself again, or send this node a frame.
	for again := true; again; {
		n.resumeUpkeep()
		for i := 0; i < len(n.touched); i++ { //nolint:intrange // The list grows as it is walked.
			r := n.touched[i]
			r.touched = false
			n.advance(r)
		}
		n.touched = emptied(n.touched)
		own := n.out.takeOwn()
		if again = own != nil; again {
			n.receiveFromAnyNode(n.id, n.incarnation, own)
		}
	}
	n.sendRound()
	n.out.Batch = n.takeBatch()
	return n.out.seal(n.clock.now, n.Uptime())
}

// Tick says that TickInterval has passed. The node counts ticks and not time,
// so that when it has been stopped itself it does not take its peers for silent.
func (n *Node) Tick() {
	n.ticks++
	n.tickPeers()
	n.compareClocks()
	n.tickRescues()
	n.tickDoubts()
	n.tickReplicas()
	n.tickSnapshots()
	n.tickIDCalls()
	n.upkeep.spent, n.space.spent = 0, 0
	n.tickHistoryHold()
	n.tickHorizons()
	n.tickChores()
	n.tickChecks()
	n.tickDigests()
	n.tickMeters()
	n.tickPlacer()
	n.tickReports()
}

// TickInterval is the time between heartbeats.
func (n *Node) TickInterval() time.Duration {
	return time.Duration(n.cluster.Settings.FailureTimeoutMs) * time.Millisecond / failureTicks
}

// Receive takes a frame from a peer, and keeps its memory.
func (n *Node) Receive(frame *wire.Frame) {
	p := n.peers.get(meta.NodeID(frame.From))
	if p.retired {
		if frame.Heartbeat != nil {
			n.out.frame(p.id, ControlLane, 0).Cluster = n.cluster // So that it learns it, and stops.
		}
		return
	}
	if !n.checkIncarnation(p, meta.Incarnation(frame.Incarnation)) {
		return
	}
	n.clock.adopt(meta.Revision(frame.Clock))
	if frame.Heartbeat != nil {
		n.onHeartbeat(p, frame.Heartbeat)
	}
	n.adoptCluster(frame.Cluster)
	if p.down {
		// Its followers have given up on it, and a straggling message must not make them trust it again.
		return
	}
	for _, m := range frame.Raft {
		n.onRaftMessage(p, m)
	}
	for _, round := range frame.ReadIndexRequests {
		n.onRound(p, round)
	}
	for _, answer := range frame.ReadIndexAcks {
		n.onAnswer(p, answer)
	}
	n.receiveMembership(p, frame)
	if frame.RollCall != nil {
		n.onRollCall(p, frame.RollCall)
	}
	if frame.Roll != nil {
		n.onRoll(p, frame.Roll)
	}
	for _, part := range frame.SnapshotParts {
		n.onSnapshotPart(p, part)
	}
	for _, ack := range frame.SnapshotAcks {
		n.onSnapshotAck(ack)
	}
	n.receiveFromAnyNode(p.id, p.incarnation, frame)
}

// receiveFromAnyNode takes the parts of a frame that a node may also send to itself: calls for shard ids, and all
// that merges, checks and placement say.
func (n *Node) receiveFromAnyNode(from meta.NodeID, incarnation meta.Incarnation, frame *wire.Frame) {
	for _, call := range frame.Requests {
		n.dispatch(&request{Request: call, peer: from, arrived: n.ticks})
	}
	for _, reply := range frame.Replies {
		if r := n.idCalls.take(reply); r != nil {
			n.touch(r)
		}
	}
	for _, poll := range frame.MergePolls {
		n.onMergePoll(from, meta.DescriptorFrom(poll).Absorbing)
	}
	for _, answer := range frame.MergeAnswers {
		n.onMergeAnswer(from, answer)
	}
	for _, wanted := range frame.ChecksumRequests {
		n.onDigestWanted(from, wanted)
	}
	for _, digest := range frame.Checksums {
		n.onDigest(digest)
	}
	if frame.Report != nil {
		n.onReport(from, incarnation, frame.Report)
	}
	if frame.ReportAck != nil {
		n.onReportAck(frame.ReportAck)
	}
	for _, o := range frame.Orders {
		n.onOrder(order{PlacementOrder: o, placer: from})
	}
	for _, o := range frame.FailedOrders {
		n.onFailedOrder(from, o)
	}
}

// Close releases what open snapshots and checks hold. No job may be running.
func (n *Node) Close() {
	n.snapshots.close()
	n.digests.close()
}

func (n *Node) touch(r *replica) {
	if !r.touched {
		r.touched = true
		n.touched = append(n.touched, r)
	}
}
