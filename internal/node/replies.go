package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// responder gives each operation its one answer, with the routes that help a client to find the right shard and leader.
type responder struct {
	clock     *hlc.Clock
	out       *turn.Outbox
	peers     *peers.Table
	index     *replicaIndex
	scheduler *scheduler

	// routeBytes is how much locate has returned in this turn.
	routeBytes int
}

func (s *responder) beginTurn() { s.routeBytes = 0 }

// answer sends an operation's reply to its client, or passes it to the node that asked.
func (s *responder) answer(op operation, reply *api.Reply) {
	req := op.header()
	if req.answered {
		panic(fmt.Sprintf("node: request %d of shard %d answered twice", req.Id, req.Shard))
	}
	req.answered = true
	reply.Id = req.Id
	if req.conn != 0 {
		s.out.Reply(req.conn, reply)
	} else {
		req.done(reply)
	}
}

func (s *responder) refuse(op operation, r *replica, reason api.Refusal_Reason, message string) {
	s.answer(op, s.refusal(op.header(), r, reason, message))
}

// refusal adds what this node knows of the replica, if one is given, and of the shard that holds the request's first key.
func (s *responder) refusal(req *request, r *replica, reason api.Refusal_Reason, message string) *api.Reply {
	reply := &api.Reply{Refusal: &api.Refusal{Reason: reason, Message: message}}
	if r != nil {
		reply.Routes = append(reply.Routes, r.route())
		for _, id := range r.raft.Members().All() {
			if node := nodeOf(id); s.peers.Down(node) {
				reply.Refusal.Down = append(reply.Refusal.Down, uint32(node))
			}
		}
	}
	if reason == api.Refusal_WRONG_SHARD && meta.ShardID(req.Shard) != meta.SystemShard {
		reply.Routes = append(reply.Routes, s.locate(0, firstKey(req.Request))...)
	}
	return reply
}

// answerProposal answers the operations in an applied entry, if this replica proposed it and has led ever since.
func (s *responder) answerProposal(r *replica, entry raft.Entry, effect *shard.Effect) {
	c := r.calls
	if c == nil || len(c.proposed) == 0 || c.proposed[0].entry != (raft.Position{Index: entry.Index, Term: entry.Term}) {
		return
	}
	p := pop(&c.proposed)
	if p.split != nil {
		s.answerSplit(r, p.split, effect.Children)
	}
	for i, op := range p.writes {
		writes, results := op.GetWrites().Writes, effect.Results[i]
		op.explainShortage(results)
		s.answerResults(r, op, &api.Reply{Results: results}, func(i int) []byte { return writes[i].Key })
	}
}

// explainShortage adds the words to the results of writes that a full disk has refused.
func (op *writeOp) explainShortage(results []*api.Result) {
	if op.shortage == "" {
		return
	}
	for _, result := range results {
		if result.Outcome == api.Outcome_NO_SPACE {
			result.Reason = op.shortage
		}
	}
}

// answerSplit names the last child too, as that is where the client's next keys lie. The client finds the others when it
// needs them.
func (s *responder) answerSplit(r *replica, op *splitOp, children []*shard.Machine) {
	reply := &api.Reply{SplitKeys: uint32(op.keysTaken), Routes: []*api.Route{r.route()}}
	if len(children) > 0 {
		if last := s.index.withData(children[len(children)-1].State().Descriptor.ID); last != nil {
			reply.Routes = append(reply.Routes, last.hint())
		}
	}
	s.answer(op, reply)
}

// releaseCalls is for a replica whose leadership has begun or ended. What it has proposed or begun may still be finished
// by the next leader, so the outcome of that is unknown. The other operations start over.
func (s *responder) releaseCalls(r *replica) {
	c := r.calls
	if c == nil {
		return
	}
	r.calls = &calls{held: c.held}
	hold(r.calls, c.writes...)
	hold(r.calls, slices.Concat(c.reads, c.waiting, c.catchingUp)...)
	for _, batch := range c.confirming {
		hold(r.calls, batch.ops...)
	}
	interrupt := func(op operation) { s.refuse(op, r, api.Refusal_INTERRUPTED, "") }
	for _, p := range c.proposed {
		for _, op := range p.writes {
			interrupt(op)
		}
		if p.split != nil {
			interrupt(p.split)
		}
	}
	for _, op := range c.admin {
		if op.admin().begun {
			interrupt(op)
		} else {
			hold(r.calls, op)
		}
	}
}

// refuseAllCalls answers all that waits at a replica that has been removed.
func (s *responder) refuseAllCalls(r *replica) {
	if r.calls == nil {
		return
	}
	s.releaseCalls(r)
	for _, op := range r.calls.held {
		s.refuse(op, nil, api.Refusal_WRONG_SHARD, fmt.Sprintf("shard %d has left %v", r.Shard, s.out.Self()))
	}
	r.calls = nil
}
