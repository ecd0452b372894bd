package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// phase is where a replica is in its life. Only replicaSet changes it.
//
//	empty ──split──► serving ◄──► installing     and from any of the three to removed
//	  └──────────────snapshot────────┘
type phase uint8

const (
	// phaseEmpty has no data until a split or a snapshot brings some. Until then the replica can only vote.
	phaseEmpty phase = iota
	phaseServing
	// phaseInstalling keeps all input from Raft while a snapshot replaces the replica's log and data.
	phaseInstalling
	// phaseRemoved is final. The replica runs only the tasks that delete its data, or hand that to another replica.
	phaseRemoved
)

// replica joins one shard's Raft, which turns step, to its state machine, which jobs use.
type replica struct {
	store.Address
	phase phase
	// stopped says that its Raft has stopped, and that the operator has been told; see raftDriver.noticeStop.
	stopped bool
	raft    *raft.Raft
	// machine is nil until the replica has data.
	machine *shard.Machine
	// state is the machine's as of its last job.
	state shard.State
	// leader is nil on a follower. Raft can win an election in the middle of a turn, and leader then stays nil until
	// leaderships.follow has noticed, which is at the latest when the turn ends.
	leader *leaderState
	// calls is nil while no request waits here.
	calls *calls

	// Each of these belongs to one owner. They are kept here, so that an idle shard needs no entry in any owner's map.
	schedule       scheduleState // scheduler
	jobs           jobSlot       // machineJobs
	budget         budgetState   // budget
	follow         followState   // raftDriver
	standing       standingAck   // standingAcks: the ack that it has given as a follower
	quiet          *quietState   // quietShards: nil unless the node speaks for it to watches
	apply          applyState    // applier
	gc             gcState       // GC
	expiry         expiryState   // expirer
	absorbed       []*replica    // replicaSet: the frozen replicas that were withdrawn for its next merge or snapshot
	split          *pendingSplit // splitGuard
	firstAfterLoss raft.Index    // doubts: the first index that cannot have been committed before a loss of writes, or 0
	meter          *meter        // loadMeters
	inReport       bool          // reporter: it waits for the next report
}

// leaderState is what a replica keeps for one term of leadership.
type leaderState struct {
	term  raft.Term
	since tick
	// changeIndex is the last entry from proposer.proposeChange. No other change begins until it is applied.
	changeIndex raft.Index
	// yieldUntil keeps the shard from asking the revision counter again, so that a merge can freeze or thaw it.
	yieldUntil tick
	counterAck counterAck
	outages    outageTracker
	expiry     expiryProgress
	merge      *mergeProgress
	division   *division
	// indivisibleBelow spares a shard that holds a single key another search for split keys until it has grown.
	indivisibleBelow int64
	// heldUntil is how long placement must leave alone a leadership that an operator has put here.
	heldUntil meta.Revision
	reported  reported
	// faulty is the replicas that have diverged or stopped, and that are yet to be removed.
	faulty []meta.ReplicaID
	// witnesses is the followers whose acks stand, and witnessesChanged says that quietShards has yet to see the latest.
	witnesses        []witness
	witnessesChanged bool
	// fullTarget is a node that had no room for a snapshot since the last move began.
	fullTarget meta.NodeID
}

func nodeOf(id raft.ID) meta.NodeID { return meta.ReplicaID(id).Node() }

// Bounds is the replica's keys, by which the index finds it.
func (r *replica) Bounds() meta.Range { return r.state.Descriptor.Range }

func (r *replica) hasData() bool    { return r.machine != nil }
func (r *replica) serving() bool    { return r.phase == phaseServing }
func (r *replica) installing() bool { return r.phase == phaseInstalling }
func (r *replica) removed() bool    { return r.phase == phaseRemoved }
func (r *replica) frozen() bool     { return r.state.Descriptor.Frozen != nil }
func (r *replica) leads() bool      { return r.raft.Leader() == raft.ID(r.Replica) }

func (r *replica) generation() meta.Generation { return r.state.Descriptor.Generation }

// ledTerm is the term in which the replica has taken its calls as leader, or 0.
func (r *replica) ledTerm() raft.Term {
	if r.leader == nil {
		return 0
	}
	return r.leader.term
}

// frozenFor reports whether the replica, which may be nil, has frozen for a merge.
func (r *replica) frozenFor(merge meta.MergeAttempt) bool {
	return r != nil && r.frozen() && *r.state.Descriptor.Frozen == merge
}

// lagging lists the nodes whose voters wait for a snapshot from this leader.
func (r *replica) lagging() (nodes []meta.NodeID) {
	for _, id := range r.state.Descriptor.Voters {
		if r.raft.NeedsSnapshot(raft.ID(id)) {
			nodes = append(nodes, id.Node())
		}
	}
	return nodes
}

// ready reports whether the replica can serve reads as leader, or has caught up with its leader.
func (r *replica) ready() bool {
	if r.leads() {
		_, serving := r.raft.BeginRead()
		return serving
	}
	return r.raft.Leader() != 0 && !r.raft.InDoubt() && r.follow.readyAt != 0 && r.state.Applied.Index >= r.follow.readyAt
}

// leaderships gives a replica its leaderState when it has won an election, and takes that away when the term is over.
type leaderships struct {
	clock   *hlc.Clock
	budget  *budget
	replies *responder

	elections uint64
}

// follow notices that a term of leadership has begun or ended, and lets go of the calls that were taken before.
func (l *leaderships) follow(r *replica) {
	var term raft.Term
	if r.leads() {
		term = r.raft.Term()
	}
	if r.raft.Leader() == 0 {
		r.follow.readyAt = 0
	}
	if term == r.ledTerm() {
		return
	}
	r.leader = nil
	if term != 0 {
		r.leader = &leaderState{term: term, since: l.clock.Ticks()}
		l.elections++
	}
	r.expiry.notBefore = 0
	l.budget.setUnapplied(r, 0)
	l.replies.releaseCalls(r)
}
