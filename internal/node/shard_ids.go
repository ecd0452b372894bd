package node

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// idGrant is a run of shard ids that nobody else has.
type idGrant struct {
	first meta.ShardID
	count int
}

// idCalls is this node's calls on the system shard's counter. One that is repeated only leaves some ids unused.
type idCalls struct {
	open []*idCall
	made uint32
}

type idCall struct {
	id      uint64
	replica *replica
	split   *request
	count   int
	sent    tick
}

func (n *Node) askForIDs(r *replica, split *request, count int) {
	calls := &n.idCalls
	if slices.ContainsFunc(calls.open, func(call *idCall) bool { return call.split == split }) {
		return
	}
	calls.made++
	// The incarnation keeps a reply from before a restart from granting ids that were used then.
	call := &idCall{id: uint64(n.incarnation)<<32 | uint64(calls.made), replica: r, split: split, count: count}
	calls.open = append(calls.open, call)
	n.sendIDCall(call)
}

func (n *Node) sendIDCall(call *idCall) {
	add := &api.Write{Kind: api.Write_ADD, Key: []byte(meta.ShardCounterKey), Delta: int64(call.count)}
	if leader, _ := n.systemLeader(); leader != 0 {
		call.sent = n.ticks
		frame := n.out.frame(leader, LogLane, 0)
		frame.Requests = append(frame.Requests, systemWrite(call.id, add))
	}
}

func (n *Node) tickIDCalls() {
	calls := &n.idCalls
	calls.open = slices.DeleteFunc(calls.open, func(call *idCall) bool { return call.split.answered })
	for _, call := range calls.open {
		if call.sent == 0 || n.ticks-call.sent > failureTicks {
			n.sendIDCall(call)
		}
	}
}

// take gives a reply's ids to the split that asked for them, and returns the replica that can now go on, if any.
func (calls *idCalls) take(reply *api.Reply) *replica {
	i := slices.IndexFunc(calls.open, func(call *idCall) bool { return call.id == reply.Id })
	if i < 0 {
		return nil
	}
	call := calls.open[i]
	if len(reply.Results) != 1 || reply.Results[0].Outcome != api.Outcome_OK {
		call.sent = 0
		return nil
	}
	calls.open = slices.Delete(calls.open, i, i+1)
	call.split.shardIDs = idGrant{first: meta.ShardID(reply.Results[0].Sum) - meta.ShardID(call.count) + 1, count: call.count}
	return call.replica
}
