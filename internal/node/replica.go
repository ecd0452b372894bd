package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// replica joins one shard's Raft, which the loop steps, to its state machine, which jobs use.
type replica struct {
	store.Address
	raft *raft.Raft
	// machine is nil until a split or a snapshot brings the replica its data. Until then it can only vote.
	machine *shard.Machine
	// state is the machine's as of its last job.
	state shard.State
	// calls is nil while no request waits here.
	calls *calls
	// ledTerm is the term that the calls were taken in as leader, or 0.
	ledTerm raft.Term
	// newFrom is the first index that cannot have been committed before a loss of writes, or 0 if unknown; see roll_call.go.
	newFrom raft.Index
	leading
	work
	shares
	passage
	listed

	meter *meter
	// readyAt is the leader's commit index when it was first heard.
	readyAt         raft.Index
	leaderlessTicks tick
	// choreAt is its entry in the node's timers, or 0, and choreAfter the soonest that the next may be.
	choreAt, choreAfter meta.Time
	// doingChores keeps it out of those timers.
	doingChores bool
}

// work is what decides a replica's next job; see schedule.
type work struct {
	// tasks wait for the machine ahead of applying and reading.
	tasks []func()
	// absorbed holds the frozen replicas withdrawn for this one's next merge or snapshot, awaited of which are still busy.
	absorbed []*replica
	awaited  int
	// owedSteps is the upkeep that its other jobs have put off.
	owedSteps int
	tidying   tidying
	// busy says that a job has the machine.
	busy bool
	// applyDue ends a follower's wait for more entries to apply in one job.
	applyDue bool
	// buffered says that its last flush kept the table's memory for more writes.
	buffered bool
}

// passage is a replica's way into service, and out of it.
type passage struct {
	// early is an append that came before the split that creates this replica.
	early *raft.Message
	// owed is a split in its log that keeps it from dropping its keys; see custody.go.
	owed *owedSplit
	// heir marks a new shard whose split was proposed here, until it takes the lead.
	heir bool
	// installing keeps all input from Raft while a snapshot replaces its log.
	installing bool
	removed    bool
	// stopped says that its Raft has, and that the operator has been told.
	stopped bool
}

// listed says which of the node's lists a replica is in; see sleep.go.
type listed struct {
	touched, awake, parked, queued, starved, timed, changed, awaitsUpkeep bool
}

// leading is what a replica keeps for one term of leadership.
type leading struct {
	since tick
	// changeIndex is the last entry proposed that changes the descriptor and not the membership, or checks it for a request.
	changeIndex raft.Index
	// choreIndex is the last entry that its chores have proposed.
	choreIndex raft.Index
	service    service
	correction shard.CorrectionWalk
	merge      *mergeProgress
	division   *division
	// indivisibleBelow spares a shard that holds a single key another division until it has grown.
	indivisibleBelow int64
	leaderHeldUntil  meta.Revision
	reported         reported
	// odd is the replicas that a check has found to differ, and that are yet to be removed.
	odd []meta.ReplicaID
	// crowded is a node that had no room for a snapshot since the last move began.
	crowded meta.NodeID
}

func (r *replica) leads() bool { return r.raft.Leader() == raft.ID(r.Replica) }

func (n *Node) newReplica(address store.Address, saved raft.Saved) *replica {
	return &replica{Address: address, raft: raft.New(raft.ID(address.Replica), n.raftConfig, saved)}
}

func (n *Node) replica(id meta.ShardID) *replica {
	r, _ := n.replicas.Get(id)
	return r
}

// replicaAfter goes round in order of id. It is nil if there are none.
func (n *Node) replicaAfter(id meta.ShardID) *replica {
	_, r, _ := n.replicas.Min()
	n.replicas.Ascend(id+1, func(_ meta.ShardID, next *replica) bool {
		r = next
		return false
	})
	return r
}

// eachReplica goes in order of id. The loop's body must not add or remove one.
func (n *Node) eachReplica(yield func(*replica) bool) {
	n.replicas.Scan(func(_ meta.ShardID, r *replica) bool { return yield(r) })
}

// setMachine gives a replica its data, or new data.
func (n *Node) setMachine(r *replica, machine *shard.Machine) {
	r.machine = machine
	n.setState(r, machine.State())
	if r.Shard == meta.SystemShard {
		n.systemOwner = r
	} else {
		n.ranges.Set(r.state.Descriptor.Range.Start, r)
	}
}

func (n *Node) setState(r *replica, state shard.State) {
	if state.Descriptor.Generation != r.state.Descriptor.Generation {
		n.share(r.state.Descriptor, -1)
		n.share(state.Descriptor, +1)
		r.division, r.owed = nil, nil
	}
	if r.meter != nil && state.Descriptor.Range != r.state.Descriptor.Range {
		*r.meter = meter{stride: r.meter.stride}
	}
	n.clock.adoptUptime(state.Timeline.Uptime)
	r.state = state
}

func (n *Node) onRaftMessage(p *peer, wired *wire.RaftMessage) {
	m := wired.Message()
	asks := m.Kind == raft.Append || m.Kind == raft.Vote || m.Kind == raft.PreVote
	r := n.addressee(store.Address{Shard: meta.ShardID(wired.Shard), Replica: meta.ReplicaID(m.To)}, asks)
	if r == nil || r.installing || n.turnAway(r, meta.ReplicaID(m.From)) {
		return
	}
	n.need(p)
	r.parked, r.heir = false, false
	n.touch(r)
	if m.Kind == raft.Append {
		if r.machine == nil && m.Index == shard.InitialPosition.Index && r.leaderlessTicks < failureTicks {
			// The parent here is about to apply the split. Rejecting would only start a needless snapshot.
			if r.early == nil || m.Term > r.early.Term {
				r.early = new(m)
			}
			return
		}
		if r.readyAt == 0 {
			r.readyAt = m.Commit
		}
		// A leader follows a split or a change of replicas with a heartbeat, to have it applied at once.
		r.applyDue = r.applyDue || len(m.Entries) == 0
	}
	r.early = nil
	r.raft.Step(m)
	n.followLeadership(r)
	if m.Kind == raft.Stopped {
		n.replaceStopped(r, meta.ReplicaID(m.From))
	}
}

// advance does all that the turn's events made possible for one replica.
func (n *Node) advance(r *replica) {
	n.noticeStop(r)
	n.budget.weighBacklog(r)
	if r.removed {
		n.runTask(r)
		return
	}
	n.followLeadership(r)
	if r.calls != nil {
		n.redispatchHeld(r)
	}
	if r.leads() {
		n.lead(r)
	}
	n.takeReady(r)
	n.schedule(r)
	n.setChoreTimer(r)
	if r.calls != nil && r.calls.empty() {
		r.calls = nil
	}
	n.keepAwake(r)
}

// followLeadership lets go of the calls that were taken in a term of leadership that is over.
func (n *Node) followLeadership(r *replica) {
	var term raft.Term
	if r.leads() {
		term = r.raft.Term()
	}
	if r.raft.Leader() == 0 {
		r.readyAt = 0
	}
	if term == r.ledTerm {
		return
	}
	r.ledTerm, r.leading, r.choreAfter = term, leading{since: n.ticks}, 0
	if term != 0 {
		n.counts.Elections++
	}
	n.setUnapplied(r, 0)
	n.releaseCalls(r)
}

func (n *Node) lead(r *replica) {
	n.continueMove(r)
	n.continueMerge(r)
	if r.calls != nil {
		n.serveAdmin(r)
		n.proposeWrites(r)
		n.confirmReads(r)
	}
	n.removeOdd(r)
	if n.draining {
		n.handOver(r)
	}
	n.setUnapplied(r, r.raft.UnappliedBytes())
	n.setHorizonTimer(r)
	n.noteChange(r)
}

func (n *Node) takeReady(r *replica) {
	n.noteSoundLog(r)
	ready := r.raft.Ready()
	if n.cfg.Observe != nil {
		n.cfg.Observe(r.Shard, r.Replica, ready, r.raft.Status())
	}
	if ready.MustSync() {
		n.disk.journal.PutReady(r.Address, ready)
		n.disk.filling.replicas = append(n.disk.filling.replicas, r)
	}
	for _, m := range ready.Messages {
		n.sendRaft(r, m)
	}
	for _, m := range ready.Loads {
		n.queueLoad(r, m)
	}
	for _, to := range ready.Snapshots {
		n.queueSnapshot(r, meta.ReplicaID(to))
	}
}

func (n *Node) sendRaft(r *replica, m raft.Message) {
	p := n.peers.get(nodeOf(m.To))
	// A learner hears nothing until its addition is applied. Were that overwritten, no descriptor would ever remove it.
	unborn := m.Kind == raft.Append && meta.ReplicaID(m.To).Added() > r.state.Descriptor.Generation && !r.raft.Members().IsVoter(m.To)
	if p.down || unborn {
		return
	}
	n.need(p)
	payload := 0
	for _, e := range m.Entries {
		payload += itemBytes + len(e.Data)
	}
	frame := n.out.frame(p.id, LogLane, payload)
	frame.Raft = append(frame.Raft, wire.MessageFrom(r.Shard, m))
}
