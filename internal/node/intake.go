package node

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/shard"
)

const (
	// firstSentLead is how far ahead of the uptime a write may say that it was first sent. A client's reckoning of the
	// uptime runs on while the cluster is down.
	firstSentLead = 24 * time.Hour
	// absurdLead is too far ahead even for a node that is cut off from the other clocks, which may be years wrong.
	absurdLead = 100 * 365 * 24 * time.Hour
)

// intake takes each request to its shard's leader, and queues it there or refuses it.
type intake struct {
	env
	index       *replicaIndex
	scheduler   *scheduler
	replies     *responder
	leaderships *leaderships
	pins        *gcPins
	proposer    *proposer
	coordinator *txnCoordinator
	claims      *claimQueues
	meters      *loadMeters
	quiet       *quietPolls
	counter     *counterClient
}

// serveClient validates a client's requests, and answers at once those that need no replica.
func (in *intake) serveClient(conn ConnID, frame *api.RequestFrame) {
	for _, asked := range frame.Requests {
		size, observed := asked.SizeVT(), max(meta.Revision(frame.Observed), highestNamed(asked))
		err := shard.Validate(asked, size)
		if in.counter.etcd() {
			observed = 0 // The counter orders all writes, so what a client has seen adds nothing.
		} else if err == nil && slices.ContainsFunc(writesOf(asked), shard.NeedsEtcd) {
			err = shard.ErrNotEtcd
		}
		op := newOperation(request{Request: asked, conn: conn, observed: observed, arrived: in.clock.Ticks()}, size)
		switch {
		case err != nil:
			in.replies.refuse(op, nil, api.Refusal_INVALID, err.Error())
		case asked.GetLocate() != nil:
			in.replies.answer(op, &api.Reply{Routes: in.replies.locate(meta.ShardID(asked.Shard), asked.GetLocate())})
		case asked.GetPoll().GetQuiet() != nil:
			in.quiet.serve(op.header())
		case asked.GetPin() != nil:
			in.pins.set(conn, asked.GetPin(), in.clock.Elapsed())
			in.replies.answer(op, &api.Reply{})
		case asked.GetReadClock() != nil:
			in.answerClock(op)
		default:
			in.dispatch(op)
		}
	}
}

// answerClock tells the HLC, which is at or above every revision that this node has given out. The client passes the
// reading on to other nodes, so a node whose time may be far wrong gives none.
func (in *intake) answerClock(op operation) {
	if !in.clock.Confirmed() {
		in.replies.refuse(op, nil, api.Refusal_BUSY, "")
		return
	}
	reading := &api.NodeClock{Node: uint32(in.out.Self()), Revision: int64(in.clock.Now())}
	for _, member := range in.peers.Cluster().Members {
		if member.State != wire.Member_RETIRED {
			reading.Members = append(reading.Members, member.Id)
		}
	}
	in.replies.answer(op, &api.Reply{Clock: reading})
}

// serveNode takes a request from a node, which may be this one. The answer goes back in a frame.
func (in *intake) serveNode(from meta.NodeID, asked *api.Request) {
	done := func(reply *api.Reply) { push(&in.out.To(from).Replies, reply) }
	in.dispatch(newOperation(request{Request: asked, done: done, arrived: in.clock.Ticks()}, 0))
}

// dispatch finds an operation's replica, and enters it there.
func (in *intake) dispatch(op operation) {
	id := meta.ShardID(op.header().Shard)
	r := in.index.withData(id)
	if r == nil {
		in.replies.refuse(op, nil, api.Refusal_WRONG_SHARD, fmt.Sprintf("%v has no replica of shard %d", in.out.Self(), id))
		return
	}
	in.scheduler.touch(r)
	in.scheduler.wakeIfParked(r)
	// Waking may have made it the leader. A leadership that ended before it was noticed would never release the request.
	in.leaderships.follow(r)
	in.enter(r, op)
}

// retryHeld enters a replica's held operations again.
func (in *intake) retryHeld(r *replica) {
	if r.calls == nil {
		return
	}
	held := r.calls.held
	r.calls.held = nil
	for _, op := range held {
		in.enter(r, op)
	}
}

// enter queues, holds or refuses an operation.
//
// Holding a request through an election answers it the moment there is a leader, with no polling by the client.
// A leader holds one while its clock is yet to hear the others, which may be why a revision looks too far ahead.
// It also holds a read of the near future, until its HLC gets there.
func (in *intake) enter(r *replica, op operation) {
	req := op.header()
	mayWait := in.clock.Since(req.arrived) <= failureTicks
	if !r.leads() {
		if mayWait && r.raft.Leader() == 0 && in.peers.MajorityLive(r.raft.Members()) {
			hold(r.ensureCalls(), op)
		} else {
			in.replies.refuse(op, r, api.Refusal_NOT_LEADER, "")
		}
		return
	}
	switch admitted := in.observeRevisions(req); {
	case admitted:
		in.queue(r, op)
	case mayWait || in.clock.Nears(readsAt(req.Request)):
		hold(r.ensureCalls(), op)
	default:
		in.refuseForClock(r, req)
	}
}

// queue puts an operation in the leader's queue for its kind.
func (in *intake) queue(r *replica, op operation) {
	asked := op.header().Request
	if reply := in.rejectFutureWrites(asked); reply != nil {
		in.replies.answer(op, reply)
		return
	}
	if !in.counter.etcd() {
		in.passSeals(asked)
	}
	in.meters.record(r, asked)
	c := r.ensureCalls()
	switch op := op.(type) {
	case *claimOp:
		in.claims.serve(r, op)
	case *writeOp:
		in.claims.releaseAtAnswer(op)
		if txn := op.GetCoordinate(); txn == nil {
			op.forecast.generation = 0
			c.writes = append(c.writes, op)
		} else if key := txn.Writes.Writes[0].Key; !r.state.Descriptor.Range.Contains(string(key)) {
			reply := &api.Reply{Results: []*api.Result{{Outcome: api.Outcome_ELSEWHERE}}}
			in.replies.answerResults(r, op, reply, func(int) []byte { return key })
		} else if room := in.proposer.diskQuota(r, make([]*quota.Disk, 0, 8)); room.RefusesAll(txn.Writes) {
			in.replies.refuse(op, nil, api.Refusal_NO_SPACE, room.Shortage())
		} else {
			in.coordinator.coordinate(op)
		}
	case *readOp:
		op.reading.LeaderClock = in.ownClockIn(asked.GetRead().GetClocks())
		if in.needsCounter(r, op) {
			op.question = in.counter.await(r)
		}
		c.reads = append(c.reads, op)
	case adminOperation:
		c.admin = append(c.admin, op)
	}
}

// needsCounter reports whether a read must wait for the revision counter: it is to see every acknowledged write, or it
// names a revision that the node has yet to hear of.
func (in *intake) needsCounter(r *replica, op *readOp) bool {
	if !in.counter.numbers(r) {
		return in.counter.etcd() && slices.ContainsFunc(op.GetGets().GetKeys(), func(key []byte) bool { return string(key) == meta.CompactedKey })
	}
	_, fresh := op.needs(0)
	return fresh || readsAt(op.Request) > in.counter.now
}

// ownClockIn finds this node's among the clocks that a transaction has read, or gives 0.
func (in *intake) ownClockIn(clocks []*api.NodeClock) meta.Revision {
	for _, clock := range clocks {
		if meta.NodeID(clock.Node) == in.out.Self() {
			return meta.Revision(clock.Revision)
		}
	}
	return 0
}

// observeRevisions moves the HLC past the revisions that a request's sender has observed, and reports whether the HLC can
// stand behind every revision that the request names. The revision of a read may be any that a user has typed, so it moves
// no clock: an HLC that was pushed ahead of the others would stamp its writes above later ones elsewhere.
func (in *intake) observeRevisions(req *request) bool {
	return !in.clock.AwaitsPeers() && (in.counter.etcd() || in.clock.Observe(req.observed) && readsAt(req.Request) <= in.clock.Now())
}

// refuseForClock says why observeRevisions failed.
func (in *intake) refuseForClock(r *replica, req *request) {
	named := max(req.observed, readsAt(req.Request))
	switch now := in.clock.Now(); {
	case in.counter.etcd() || named <= now.Add(hlc.ObservedLead):
		in.replies.refuse(req, r, api.Refusal_BUSY, "") // The HLC is ahead of physical time as it is, and will soon be there.
	case !in.peers.HeardAllSince(req.arrived) && named < now.Add(absurdLead):
		reply := in.replies.refusal(req, r, api.Refusal_BUSY, fmt.Sprintf(
			"revision %d is far ahead of %v's time, %d, and may come from a node that it cannot hear", named, in.out.Self(), now))
		reply.Refusal.FarAhead = true
		in.replies.answer(req, reply)
	default:
		in.replies.refuse(req, nil, api.Refusal_INVALID, fmt.Sprintf(
			"revision %d is far ahead of the cluster's time, %d; pass only revisions that this cluster gave out", named, now))
	}
}

// passSeals moves the HLC past the revisions that a restore's seals name. Those are from another cluster, whose
// clocks may have been any distance ahead, and the restored keys' revisions must be higher still.
func (in *intake) passSeals(asked *api.Request) {
	for _, write := range asked.GetWrites().GetWrites() {
		if write.Kind == api.Write_SEAL {
			in.clock.Adopt(shard.SealedAbove(write))
		}
	}
}

// rejectFutureWrites returns the answer to a batch with a write that claims to have been first sent far in the future, and
// nil for any other request. That write's dedup record would be kept until then. The time is only a client's guess, which
// may have run on through a long outage, so the client is told to start that write again and to resend the others.
func (in *intake) rejectFutureWrites(asked *api.Request) *api.Reply {
	writes := writesOf(asked)
	latest := int64(in.clock.Uptime().Add(firstSentLead))
	if !slices.ContainsFunc(writes, func(write *api.Write) bool { return write.FirstSentUptime > latest }) {
		return nil
	}
	reply := &api.Reply{}
	for _, write := range writes {
		outcome := api.Outcome_ELSEWHERE
		if write.FirstSentUptime > latest {
			outcome = api.Outcome_FORGOTTEN
		}
		reply.Results = append(reply.Results, &api.Result{Outcome: outcome})
	}
	return reply
}

func writesOf(asked *api.Request) []*api.Write {
	return cmp.Or(asked.GetWrites(), asked.GetCoordinate().GetWrites()).GetWrites()
}

// readsAt is the revision that the leader's HLC must have reached for a read, or 0.
func readsAt(asked *api.Request) meta.Revision {
	return max(namedRevision(asked), meta.Revision(asked.GetPoll().GetAfter()))
}

// highestNamed is the highest revision from another node's HLC in the steps of transactions. The leader's HLC must pass it.
func highestNamed(asked *api.Request) (highest meta.Revision) {
	for _, write := range asked.GetWrites().GetWrites() {
		if a := write.Attempt; a != nil {
			highest = max(highest, meta.Revision(a.Commit), meta.Revision(a.PreparedAt))
		}
	}
	return highest
}
