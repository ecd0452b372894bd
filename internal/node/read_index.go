package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// maxScanStaleness bounds how old a revision a scan may pick. An idle shard's last revision would be correct, but a merge
// could raise the GC threshold above that revision during the scan.
const maxScanStaleness = time.Second

// readIndex makes reads linearizable by Raft's ReadIndex, without leases.
//
// A leader may have been deposed without knowing it, so a read waits for a round that began after it arrived: one request
// to each peer, for the reads of all shards in the turn. No clock is trusted, and no group is woken.
//
// A shard with only one batch of reads waiting asks just the peers that have been answering first, if those make a
// majority. The others are asked as soon as a second batch or a tick finds the first still waiting.
//
// A read at a revision that the shard has not reached must also see to it that nothing appears there later. Its round
// carries the revision as a closed timestamp: a majority promises to keep its HLCs above that, so every later leader
// stamps higher, and the read waits until all that this leader has stamped is applied.
//
// In an etcd cluster a read first waits for the revision counter, and closes the revision that it has heard. That needs no
// promise: the round shows that any later leader is elected after the counter got there, and so is given higher revisions.
type readIndex struct {
	env
	index     *replicaIndex
	scheduler *scheduler
	disk      *diskWriter
	standing  *standingAcks
	counter   *counterClient
	replies   *responder

	// These describe this turn's round: its number, its highest closed timestamp, and its requests so far.
	round    roundID
	closed   meta.Revision
	requests []*wire.ReadIndexRequest
}

type roundID uint64

// readBatch is one shard's reads in one round.
type readBatch struct {
	raft.Read
	ops    []*readOp
	round  roundID
	closed meta.Revision
	began  tick
	acked  []raft.ID
	// quorumOnly says that the round left the slower peers out.
	quorumOnly bool
	// standing says that the round asks for standing acks, without which the shard cannot go quiet.
	standing bool
	// confirmed says that a majority has acknowledged the batch, or that it needs no round. Its reads run once Index is applied.
	confirmed bool
}

// confirmReads starts a batch for a leader's new reads, and confirms the batches that a majority has acknowledged.
func (x *readIndex) confirmReads(r *replica) {
	c := r.calls
	if read, ok := r.raft.BeginRead(); ok && len(c.reads) > 0 {
		x.beginBatch(r, read, x.takeCounted(r))
	}
	for _, batch := range c.confirming {
		acked := func(id raft.ID) bool { return slices.Contains(batch.acked, id) }
		batch.confirmed = batch.confirmed || r.raft.Confirmed(batch.Read, acked)
	}
}

// takeCounted takes a leader's new reads, except those that wait for the revision counter. It refuses the reads of revisions
// that the counter has not reached.
func (x *readIndex) takeCounted(r *replica) (ops []*readOp) {
	c := r.calls
	if !x.counter.etcd() {
		ops, c.reads = c.reads, nil
		return ops
	}
	c.reads = slices.DeleteFunc(c.reads, func(op *readOp) bool {
		switch named := readsAt(op.Request); {
		case !x.counter.hasAnswered(op.question):
			return false
		case x.counter.numbers(r) && named > x.counter.now:
			x.replies.refuse(op, nil, api.Refusal_FUTURE, fmt.Sprintf("%d is above the cluster's revision, %d", named, x.counter.now))
		default:
			ops = append(ops, op)
		}
		return true
	})
	return ops
}

// prepare tells a read up to which revision it may take the shard for final. It returns that revision, and whether the read
// must see the newest writes.
func (x *readIndex) prepare(r *replica, op *readOp) (through meta.Revision, fresh bool) {
	through, fresh = op.needs(x.clock.Now())
	switch {
	case !x.counter.etcd():
	case !x.counter.numbers(r):
		through, fresh = 0, true // The closed timestamps of a round are all of one kind, so the system shard has none.
	case fresh:
		through = x.counter.now
	}
	op.reading.AtLeast, op.reading.Counted = through, x.counter.numbers(r)
	if op.question != 0 {
		op.counted = x.counter.now
	}
	return through, fresh
}

// confirmTerm has a leader's term confirmed in this turn's round, as for a read.
func (x *readIndex) confirmTerm(r *replica) *readBatch {
	c := r.ensureCalls()
	batch := &readBatch{Read: raft.Read{Term: r.raft.Term()}, round: x.round, began: x.clock.Ticks()}
	c.confirming = append(c.confirming, batch)
	x.ask(r, batch)
	return batch
}

// beginBatch makes one batch of some reads, and adds it to this turn's round if any of them needs one.
func (x *readIndex) beginBatch(r *replica, read raft.Read, ops []*readOp) {
	if len(ops) == 0 {
		return
	}
	c := r.calls
	batch := &readBatch{Read: read, ops: ops, round: x.round, began: x.clock.Ticks(), confirmed: true}
	c.confirming = append(c.confirming, batch)
	for _, op := range batch.ops {
		// What is applied through a revision is final, whoever leads now, so a read of the past needs no round.
		revision, fresh := x.prepare(r, op)
		batch.standing = batch.standing || op.GetPoll().GetWantsCursor() && x.standing.lacksAny(r)
		if fresh {
			batch.confirmed = false
		}
		if revision > r.state.Revision {
			batch.confirmed = false
			batch.closed = max(batch.closed, revision)
		}
	}
	if batch.confirmed {
		return
	}
	if batch.closed > 0 {
		// Uncommitted entries may be stamped below the closed timestamp, so the reads wait for the whole log.
		batch.Index = r.raft.Status().Last.Index
	}
	if ack := r.leader.counterAck; ack.question != 0 && ack.question == x.counter.answered && !batch.standing {
		batch.confirmed = r.raft.Confirmed(read, func(id raft.ID) bool { return id == raft.ID(r.Replica) || id == ack.replica })
	}
	if !batch.confirmed {
		x.ask(r, batch)
	}
}

// ask has the leader and its peers acknowledge a batch.
func (x *readIndex) ask(r *replica, batch *readBatch) {
	// The leader's own acknowledgement counts once the upper bound of its HLC is durably past the closed timestamp.
	x.disk.afterClosing(batch.closed, func() {
		batch.acked = append(batch.acked, raft.ID(r.Replica))
		if batch.closed > 0 {
			x.scheduler.touch(r)
		}
	})
	batch.quorumOnly = !batch.standing && len(r.calls.confirming) == 1 && r.raft.Members().Majority(x.peers.AnswersPromptly)
	x.addToRound(r, batch)
}

// namedRevision is the revision that a read names, or 0.
func namedRevision(asked *api.Request) meta.Revision {
	return meta.Revision(max(asked.GetScan().GetRevision(), asked.GetRead().GetRevision(), asked.GetPoll().GetUntil()))
}

// needs gives the revision through which the shard must be final for a read, and whether it must see the newest writes.
func (op *readOp) needs(now meta.Revision) (through meta.Revision, fresh bool) {
	switch named := namedRevision(op.Request); {
	case op.GetGets() != nil:
		return 0, true
	case op.GetPoll() != nil && op.reading.WaitExpired:
		return now, true // So the watch's resolved timestamp moves on even in an idle shard.
	case op.GetPoll() == nil && named == 0:
		return now.Add(-maxScanStaleness), true
	default:
		return named, op.GetRead().GetFresh()
	}
}

// addToRound asks a shard's other voters, in this turn's round, whether they know of a later term than a batch's.
func (x *readIndex) addToRound(r *replica, batch *readBatch) {
	x.closed = max(x.closed, batch.closed)
	members := r.raft.Members()
	for _, id := range slices.Concat(members.Voters, members.Outgoing) {
		node := nodeOf(id)
		if node != x.out.Self() && !x.peers.Down(node) && (!batch.quorumOnly || x.peers.AnswersPromptly(id)) {
			leadership := &wire.ReplicaTerm{Shard: uint64(r.Shard), Replica: uint64(id), Term: uint64(batch.Term), Standing: batch.standing}
			asked := x.requestTo(node)
			push(&asked.Leaderships, leadership)
			if batch.standing {
				x.standing.askForWithdrawals(node, asked)
			}
		}
	}
}

// closeAt asks a peer, in this turn's round, to close a timestamp for all the shards that have its standing ack.
func (x *readIndex) closeAt(peer meta.NodeID, closed meta.Revision) {
	x.closed = max(x.closed, closed)
	x.standing.askForWithdrawals(peer, x.requestTo(peer))
}

// requestTo returns this round's request in the frame for a peer.
func (x *readIndex) requestTo(peer meta.NodeID) *wire.ReadIndexRequest {
	frame := x.out.To(peer)
	if len(frame.ReadIndexRequests) == 0 {
		frame.ReadIndexRequests = []*wire.ReadIndexRequest{{Id: uint64(x.round)}}
		x.requests = append(x.requests, frame.ReadIndexRequests[0])
	}
	return frame.ReadIndexRequests[0]
}

// endRound completes the round's requests at the end of the turn.
func (x *readIndex) endRound() {
	for _, asked := range x.requests {
		asked.ClosedTimestamp = int64(x.closed)
	}
	x.round++
	x.closed = 0
	x.requests = turn.Emptied(x.requests)
}

// repeatOverdue asks again for reads whose round may have been lost. A later round serves for all earlier reads.
func (x *readIndex) repeatOverdue(r *replica) {
	var overdue *readBatch
	for _, batch := range r.calls.confirming {
		late := !batch.confirmed && (batch.quorumOnly || x.clock.Since(batch.began) > 1)
		if late && (overdue == nil || batch.closed > overdue.closed) {
			overdue = batch
		}
	}
	if overdue == nil {
		return
	}
	overdue.quorumOnly = false
	x.addToRound(r, overdue)
	if r.raft.Quiet() && x.clock.Since(overdue.began) > 1 {
		r.raft.Wake() // If the leader has been deposed or cut off, its heartbeats will find out.
	}
}

// onRequest acknowledges the leaderships for which the replicas here know no later term. It need not push the HLC past
// the closed timestamp: the frame's own clock has done that.
func (x *readIndex) onRequest(p *peers.Peer, asked *wire.ReadIndexRequest) {
	ack := &wire.ReadIndexAck{Incarnation: uint64(p.Incarnation()), Id: asked.Id, ClosedTimestamp: asked.ClosedTimestamp}
	ack.Confirmed = x.vouchFor(asked.Leaderships)
	if asked.WithdrawalsHeard != nil {
		ack.Withdrawals = x.standing.give(p.ID(), ack.Confirmed, asked.WithdrawalsHeard)
	}
	items := len(ack.Confirmed) + len(ack.Withdrawals.GetLatest())
	x.disk.afterClosing(meta.Revision(asked.ClosedTimestamp), func() {
		push(&x.out.Frame(p.ID(), LogTraffic, turn.ItemBytes*items).ReadIndexAcks, ack)
	})
}

// vouchFor gives those of some leaderships for which the replicas here know no later term.
func (x *readIndex) vouchFor(leaderships []*wire.ReplicaTerm) []*wire.ReplicaTerm {
	return slices.DeleteFunc(slices.Clone(leaderships), func(l *wire.ReplicaTerm) bool {
		r := x.index.get(meta.ShardID(l.Shard))
		return r == nil || r.Replica != meta.ReplicaID(l.Replica) || !r.raft.Vouches(raft.Term(l.Term))
	})
}

// onAck counts a peer's ack for every batch of the same round or an earlier one.
func (x *readIndex) onAck(p *peers.Peer, ack *wire.ReadIndexAck) {
	if ack.Incarnation != x.out.Incarnation() {
		return
	}
	if ack.Withdrawals != nil {
		x.standing.take(p, ack)
		if len(ack.Confirmed) == 0 {
			return // The ack is for no batch, so it does not show whether the peer is slow.
		}
	}
	counted := false
	for _, l := range ack.Confirmed {
		r := x.index.get(meta.ShardID(l.Shard))
		if r == nil || r.calls == nil {
			continue
		}
		for _, batch := range r.calls.confirming {
			covered := batch.round <= roundID(ack.Id) && batch.closed <= meta.Revision(ack.ClosedTimestamp)
			if covered && batch.Term == raft.Term(l.Term) && !batch.confirmed && !slices.Contains(batch.acked, raft.ID(l.Replica)) {
				batch.acked = append(batch.acked, raft.ID(l.Replica))
				counted = true
				x.scheduler.touch(r)
			}
		}
	}
	p.SetSlow(!counted)
}

// takeReadable gives the confirmed reads that are safe once an index is applied.
func (c *calls) takeReadable(applied raft.Index) (ops []*readOp) {
	c.confirming = slices.DeleteFunc(c.confirming, func(batch *readBatch) bool {
		readable := batch.confirmed && batch.Index <= applied
		if readable {
			ops = append(ops, batch.ops...)
		}
		return readable
	})
	return ops
}
