package node

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// The types that a host passes to a node and gets from it, so that a host needs no other package.
type (
	// Time is a reading of the machine's two clocks.
	Time = hlc.Reading
	// Output is a turn's work for the host.
	Output = turn.Output
	// TrafficClass selects one of the connections to a peer.
	TrafficClass = turn.TrafficClass
	// PeerFrame is a frame for another node.
	PeerFrame = turn.PeerFrame
	// ConnID names a client's stream.
	ConnID = turn.ConnID
	// ClientFrame is replies for a client.
	ClientFrame = turn.ClientFrame
	// Job is work for a worker goroutine.
	Job = turn.Job
	// CoordinatorTask is a transaction's work in other shards.
	CoordinatorTask = turn.CoordinatorTask
)

// The classes of traffic, which package turn describes.
const (
	ControlTraffic = turn.ControlTraffic
	LogTraffic     = turn.LogTraffic
	BulkTraffic    = turn.BulkTraffic
)

// Node passes its host's events to the owners of its state, in a fixed order. It is not safe for concurrent use: only
// its jobs run elsewhere. The package comment says what each owner is for, and open.go shows which uses which.
type Node struct {
	env
	limits *Limits
	store  *store.Store
	space  *quota.Local

	index       *replicaIndex
	scheduler   *scheduler
	disk        *diskWriter
	budget      *budget
	replies     *responder
	leaderships *leaderships
	set         *replicaSet

	intake      *intake
	proposer    *proposer
	raft        *raftDriver
	applier     *applier
	readIndex   *readIndex
	standing    *standingAcks
	quiet       *quietShards
	quietPolls  *quietPolls
	reader      *reader
	coordinator *txnCoordinator
	claims      *claimQueues

	counter       *revisionCounter
	counterClient *counterClient
	numberer      *numberer

	gcPolicy *gcPolicy
	gc       *GC
	expirer  *expirer

	admin     *adminDispatcher
	splitter  *splitter
	merger    *merger
	mover     *mover
	checker   *checker
	checksums *checksummer
	sender    *snapshotSender
	receiver  *snapshotReceiver

	heartbeats *heartbeats
	record     *clusterRecord
	removals   *removals
	doubts     *doubts
	rollCall   *rollCall
	recovery   *Recovery

	meters   *loadMeters
	reporter *reporter
	placer   *placer
	orders   *orderTaker

	// drainUnannounced lasts from Drain, which may come between turns, until the end of a turn.
	drainUnannounced bool
}

// BeginTurn precedes a turn's events.
func (n *Node) BeginTurn(now Time) {
	n.out.Reset()
	n.replies.beginTurn()
	n.clock.Advance(now)
}

// EndTurn advances the replicas that the turn's events touched, and returns the work that results.
func (n *Node) EndTurn() Output {
	if n.drainUnannounced {
		// The drain waits for no tick, since the node may well have stopped by the next.
		n.drainUnannounced = false
		n.heartbeats.sendToAll()
		n.scheduler.wakeQueued()
	}
	if n.space.Unjudged() {
		n.judgeSpace()
	}
	// Advancing a replica may touch others, or itself again, or send this node a frame.
	for {
		for r := range n.gc.takeWaiting {
			n.advance(r)
		}
		for r := range n.scheduler.takeTouched {
			n.advance(r)
		}
		if touched := n.counterClient.endTurn(); touched {
			continue
		}
		own := n.out.TakeOwn()
		if own == nil {
			break
		}
		n.receiveFromAnyNode(n.out.Self(), meta.Incarnation(n.out.Incarnation()), own)
	}
	n.quietPolls.endTurn()
	n.readIndex.endRound()
	output := n.out.Seal(n.disk.takeBatch(), n.clock.Now(), n.Uptime())
	for _, replies := range output.Replies {
		replies.Frame.Etcd = n.counterClient.etcd()
	}
	return output
}

// advance does all that the turn's events made possible for one replica.
func (n *Node) advance(r *replica) {
	n.raft.noticeStop(r)
	n.budget.weighBacklog(r)
	if r.removed() {
		if r.Shard == meta.SystemShard {
			n.counter.resign(r)
		}
		n.standing.review(r)
		n.quiet.review(r)
		r.runTasks()
		return
	}
	n.leaderships.follow(r)
	n.intake.retryHeld(r)
	if r.leads() {
		n.lead(r)
	}
	if r.Shard == meta.SystemShard && n.counterClient.etcd() {
		n.counter.serve(r)
	}
	n.raft.takeReady(r)
	n.standing.review(r)
	n.quiet.review(r)
	n.applier.schedule(r)
	n.expirer.setTimer(r)
	if r.calls != nil && r.calls.empty() {
		r.calls = nil
	}
	n.scheduler.keepAwake(r)
}

// lead is the part of advance that only a leader does.
func (n *Node) lead(r *replica) {
	n.mover.continueMove(r)
	n.merger.continueMerge(r)
	if r.calls != nil {
		n.admin.serve(r)
		if !n.counterClient.numbers(r) {
			n.proposer.proposeWrites(r)
		}
		n.readIndex.confirmReads(r)
	}
	n.mover.removeFaulty(r)
	n.mover.handOverIfDraining(r)
	if r.calls != nil && n.counterClient.numbers(r) {
		n.numberer.ask(r) // Every change has had its chance by now, and the next must wait for the answer.
	}
	n.budget.setUnapplied(r, r.raft.UnappliedBytes())
	n.gc.setTimer(r)
	n.reporter.noteChange(r)
}

// Tick says that TickInterval has passed.
func (n *Node) Tick() {
	n.clock.Tick()
	n.heartbeats.tick()
	n.heartbeats.syncClock()
	n.recovery.tick()
	n.rollCall.askMembers()
	n.doubts.tick()
	for r := range n.scheduler.tickAwake {
		r.applySoon()
		if r.calls != nil {
			n.readIndex.repeatOverdue(r)
			n.reader.tickBlocked(r)
			n.numberer.tick(r)
		}
		n.raft.tick(r)
	}
	n.counterClient.tick()
	n.quietPolls.tick()
	n.claims.tick()
	n.sender.tick()
	n.receiver.tick()
	n.splitter.tick()
	n.space.Tick()
	n.gcPolicy.tick()
	n.gc.tick()
	n.expirer.tick()
	n.checker.tick()
	n.checksums.tick()
	n.meters.tick()
	n.placer.tick()
	n.reporter.tick()
}

// TickInterval is the time between heartbeats.
func (n *Node) TickInterval() time.Duration { return n.clock.TickInterval() }

// Receive takes a frame from a peer, and keeps its memory.
func (n *Node) Receive(frame *wire.Frame) {
	p := n.peers.GetOrAdd(meta.NodeID(frame.From))
	if !n.heartbeats.accept(p, frame) {
		return
	}
	n.clock.Adopt(meta.Revision(frame.Clock))
	if frame.Heartbeat != nil {
		n.heartbeats.receive(p, frame.Heartbeat)
	}
	n.record.adopt(frame.Cluster)
	if p.Down() {
		// The peer's followers here have given up on it, and a straggling message must not make them trust it again.
		return
	}
	for _, m := range frame.Raft {
		n.raft.receive(p, m)
	}
	for _, asked := range frame.ReadIndexRequests {
		n.readIndex.onRequest(p, asked)
	}
	for _, ack := range frame.ReadIndexAcks {
		n.readIndex.onAck(p, ack)
	}
	n.removals.receive(p.ID(), frame)
	if frame.RollCall != nil {
		n.rollCall.onCall(p, frame.RollCall)
	}
	if frame.Roll != nil {
		n.rollCall.onRoll(p.ID(), frame.Roll)
	}
	for _, part := range frame.SnapshotParts {
		n.receiver.onPart(p, part)
	}
	for _, ack := range frame.SnapshotAcks {
		n.sender.onAck(ack)
	}
	n.receiveFromAnyNode(p.ID(), p.Incarnation(), frame)
}

// receiveFromAnyNode takes the parts of a frame that a node may also send to itself: requests for shard ids and revisions, and all
// that merges, consistency checks and placement say.
func (n *Node) receiveFromAnyNode(from meta.NodeID, incarnation meta.Incarnation, frame *wire.Frame) {
	for _, asked := range frame.Requests {
		n.intake.serveNode(from, asked)
	}
	for _, asked := range frame.CounterQuestions {
		n.counter.onQuestion(from, incarnation, asked)
	}
	for _, answer := range frame.CounterAnswers {
		n.counterClient.onAnswer(from, answer)
	}
	for _, reply := range frame.Replies {
		n.splitter.onReply(reply)
	}
	for _, poll := range frame.MergePolls {
		n.merger.onPoll(from, meta.DescriptorFrom(poll).Absorbing)
	}
	for _, answer := range frame.MergeAnswers {
		n.merger.onAnswer(from, answer)
	}
	for _, wanted := range frame.ChecksumRequests {
		n.checksums.onRequest(from, wanted)
	}
	for _, checksum := range frame.Checksums {
		n.checker.onChecksum(checksum)
	}
	if frame.Report != nil {
		n.placer.onReport(from, incarnation, frame.Report)
	}
	if frame.ReportAck != nil {
		n.reporter.onAck(frame.ReportAck)
	}
	for _, o := range frame.Orders {
		n.orders.onOrder(order{PlacementOrder: o, placer: from})
	}
	for _, o := range frame.FailedOrders {
		n.placer.onFailedOrder(from, o)
	}
}

// Serve takes a client's requests, and keeps their memory. Each is answered exactly once, in this turn or a later one.
// The host bounds how many it has passed in and not seen answered.
func (n *Node) Serve(conn ConnID, frame *api.RequestFrame) { n.intake.serveClient(conn, frame) }

// Disconnected says that a client's stream has ended, so that others need not wait long for its claims.
func (n *Node) Disconnected(conn ConnID) { n.claims.disconnected(conn) }

// Synced says that the oldest batch not yet reported is durable.
func (n *Node) Synced() {
	replicas := n.disk.synced()
	n.heartbeats.announceSync(replicas)
}

// Finished says that a job's Run has returned.
func (*Node) Finished(job *Job) { job.Finish() }

// TaskFinished says that a coordinator task is over. The result is nil if the router could not find out what came of it.
func (*Node) TaskFinished(task *CoordinatorTask, result *api.Result) { task.Finish(result) }

// Refused says that a connection to a peer broke and could not be made again, so there is no need to wait for silence.
func (n *Node) Refused(id meta.NodeID) {
	if lost := n.peers.Refused(id); lost {
		n.heartbeats.peerLost(id)
	}
}

// Adopt takes a copy of the cluster record within a turn, and calls synced once that or a newer one is durable.
func (n *Node) Adopt(cluster *wire.Cluster, synced func()) {
	n.record.adopt(cluster)
	n.disk.afterSync(synced)
}

// SetSpace takes a new reading of the disk. It may come between turns.
func (n *Node) SetSpace(reading store.Space) { n.space.Read(reading) }

// judgeSpace acts on a new reading of the disk. Leaders and placement hear at once of a change of its state.
func (n *Node) judgeSpace() {
	was := n.space.State()
	n.space.Judge(n.clock.Elapsed(), n.peers.History(), n.clock.TickInterval())
	room := n.space.SurplusRoom() / 2 // Half, because for a while a copy lies both in the engine's log and in a table.
	n.store.AllowCopies(room)
	n.gc.resumeSettling(room)
	switch is := n.space.State(); {
	case is == was:
		return
	case is > was:
		n.out.Warn(0, quota.Shortage(n.out.Self(), is))
		n.gc.ForceGC()
	case !n.space.Full():
		n.out.Inform("the disk has room again, and writes are taken")
	}
	n.reporter.reportDiskSoon()
	n.heartbeats.sendToAll()
}

// Backlogged asks the host to hold back the frames that carry entries, since a window for each of thousands of shards
// is no bound on a slow disk. The condition ends without any frame, as the disk and the jobs catch up.
func (n *Node) Backlogged() bool { return n.budget.Backlog() > n.limits.NodeBacklogBytes }

// Drain has the node hand over the shards that it leads, and any that it comes to lead. Status says how many are left.
func (n *Node) Drain() {
	n.peers.Drain()
	n.drainUnannounced = true
	n.scheduler.touchAwake()
	n.scheduler.enqueueLeaders()
}

// Recovery is the node's part in an unsafe recovery. Like the node, it may be used only on the node's goroutine.
func (n *Node) Recovery() *Recovery { return n.recovery }

// GC is the node's collector of old versions, for an operator's compaction.
func (n *Node) GC() *GC { return n.gc }

// Peers is the node's liveness table, for asking whether another node is alive.
func (n *Node) Peers() *peers.Table { return n.peers }

// Close releases what open snapshots and checksums hold. No job may be running.
func (n *Node) Close() {
	n.sender.close()
	n.receiver.close()
	n.checksums.close()
}
