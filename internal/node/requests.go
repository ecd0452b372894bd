package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// request is a client's request from its arrival to its one answer.
type request struct {
	*api.Request
	// It has one of three origins: a client's stream, a node's core, or placement.
	conn     ConnID
	peer     meta.NodeID
	order    *order
	observed meta.Revision
	size     int
	arrived  tick
	answered bool

	reading shard.Reading
	// shortage says in words why a full disk has refused some of its writes.
	shortage string
	// checkedIn is the term in which an entry was proposed after a split, merge, move or transfer had arrived.
	checkedIn raft.Term
	// begun says that this leader has seen the request's move, merge or transfer under way.
	begun bool
	// A split takes splitKeys of the request's keys, and needs shardIDs for them.
	splitKeys int
	shardIDs  idGrant
	check     *check
}

// calls is the requests that wait at one replica.
type calls struct {
	// held wait for a leader to be known.
	held []*request
	// writes wait for room in the log, and proposed for their entry to be applied.
	writes   []*request
	proposed []proposal
	// reads wait for a round to start, and confirming for its answers and then for their index to be applied.
	reads      []*request
	confirming []*readBatch
	admin      []*request
	blocked
}

func (c *calls) empty() bool {
	return len(c.held)+len(c.writes)+len(c.proposed)+len(c.reads)+len(c.confirming)+len(c.admin)+len(c.waiting)+len(c.walking) == 0
}

func (r *replica) waiting() *calls {
	if r.calls == nil {
		r.calls = &calls{}
	}
	return r.calls
}

// Serve takes a client's requests, and keeps their memory. Each is answered exactly once, in this turn or a later one.
// The host bounds how many it has passed in and not seen answered.
func (n *Node) Serve(conn ConnID, frame *api.RequestFrame) {
	for _, asked := range frame.Requests {
		req := &request{Request: asked, conn: conn, size: asked.SizeVT(), arrived: n.ticks}
		req.observed = max(meta.Revision(frame.Observed), highestNamed(asked))
		switch err := shard.Validate(asked, req.size); {
		case err != nil:
			n.refuse(req, nil, api.Refusal_INVALID, err.Error())
		case asked.GetLocate() != nil:
			n.answer(req, &api.Reply{Routes: n.locate(meta.ShardID(asked.Shard), asked.GetLocate())})
		case asked.GetPin() != nil:
			n.pins.set(conn, asked.GetPin(), n.clock.machine.Elapsed)
			n.answer(req, &api.Reply{})
		default:
			n.dispatch(req)
		}
	}
}

// dispatch queues a request at its replica, or refuses it.
func (n *Node) dispatch(req *request) {
	r := n.replica(meta.ShardID(req.Shard))
	if r == nil || r.machine == nil {
		n.refuse(req, nil, api.Refusal_WRONG_SHARD, fmt.Sprintf("%v has no replica of shard %d", n.id, req.Shard))
		return
	}
	n.touch(r)
	if r.parked {
		n.rouse(r)
	}
	// Rousing may have made it the leader. A leadership that ended before it was noticed would never release the request.
	n.followLeadership(r)
	n.enter(r, req)
}

func (n *Node) enter(r *replica, req *request) {
	// Holding a request through an election answers it the moment there is a leader, with no polling by the client.
	// A leader holds one while its clock is yet to hear the others, which may be why a revision looks too far ahead.
	// It also holds a read of the near future, until its clock gets there.
	patient := n.ticks-req.arrived <= failureTicks
	switch {
	case r.leads() && n.clockAdmits(req):
		if !n.turnAwayUnborn(req) {
			n.clock.passSeals(req.Request)
			n.meters.record(r, req, n.cfg.Rand)
			n.queue(r, req)
		}
	case r.leads() && n.clock.nears(readsAt(req.Request)), patient && (r.leads() || r.raft.Leader() == 0 && n.peers.majorityLive(r.raft.Members())):
		r.waiting().held = append(r.waiting().held, req)
	case r.leads():
		n.refuseForClock(r, req)
	default:
		n.refuse(req, r, api.Refusal_NOT_LEADER, "")
	}
}

func (n *Node) queue(r *replica, req *request) {
	switch c := r.waiting(); req.Op.(type) {
	case *api.Request_Coordinate:
		if !n.refuseOutright(req, n.rationOf(r, make([]*room, 0, 8)), req.GetCoordinate().Writes) {
			n.coordinate(req)
		}
	case *api.Request_Writes:
		c.writes = append(c.writes, req)
	case *api.Request_Gets, *api.Request_Scan, *api.Request_Read, *api.Request_Poll:
		c.reads = append(c.reads, req)
	default:
		c.admin = append(c.admin, req)
	}
}

func (n *Node) redispatchHeld(r *replica) {
	held := r.calls.held
	r.calls.held = nil
	for _, req := range held {
		n.enter(r, req)
	}
}

// releaseCalls is for a replica whose leadership has begun or ended. What it proposed may still commit under the next
// leader, and the rest start over.
func (n *Node) releaseCalls(r *replica) {
	c := r.calls
	if c == nil {
		return
	}
	r.calls = &calls{held: slices.Concat(c.held, c.writes, c.reads, c.waiting, c.walking)}
	for _, batch := range c.confirming {
		r.calls.held = append(r.calls.held, batch.requests...)
	}
	for _, req := range c.admin {
		if req.begun {
			c.proposed = append(c.proposed, proposal{requests: []*request{req}})
		} else {
			r.calls.held = append(r.calls.held, req)
		}
	}
	for _, p := range c.proposed {
		for _, req := range p.requests {
			n.refuse(req, r, api.Refusal_INTERRUPTED, "")
		}
	}
}

func (n *Node) answer(req *request, reply *api.Reply) {
	if req.answered {
		panic(fmt.Sprintf("node: request %d of shard %d answered twice", req.Id, req.Shard))
	}
	req.answered, reply.Id = true, req.Id
	switch {
	case req.conn != 0:
		n.out.reply(req.conn, reply)
	case req.order != nil:
		// One that was begun shows its outcome in a report.
		if reply.Refusal != nil && reply.Refusal.Reason != api.Refusal_INTERRUPTED {
			n.failOrder(*req.order)
		}
	default:
		frame := n.out.frame(req.peer, LogLane, 0)
		frame.Replies = append(frame.Replies, reply)
	}
}

func (n *Node) refuse(req *request, r *replica, reason api.Refusal_Reason, message string) {
	n.answer(req, n.refusal(req, r, reason, message))
}

// refusal adds what this node knows of the replica, if one is given, and of the shard that holds the request's first key.
func (n *Node) refusal(req *request, r *replica, reason api.Refusal_Reason, message string) *api.Reply {
	reply := &api.Reply{Refusal: &api.Refusal{Reason: reason, Message: message}}
	if r != nil {
		reply.Routes = append(reply.Routes, r.route())
		for _, id := range r.raft.Members().All() {
			if node := nodeOf(id); n.peers.down(node) {
				reply.Refusal.Down = append(reply.Refusal.Down, uint32(node))
			}
		}
	}
	if reason == api.Refusal_WRONG_SHARD && meta.ShardID(req.Shard) != meta.SystemShard {
		reply.Routes = append(reply.Routes, n.locate(0, firstKey(req.Request))...)
	}
	return reply
}
