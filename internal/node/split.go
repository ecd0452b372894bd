package node

import (
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
)

// splitOp is a request to split a shard at some keys.
type splitOp struct {
	adminOp
	// keysTaken is how many of the request's keys lie in this shard.
	keysTaken int
	// The children's ids are ids consecutive ones from firstID, which nobody else has.
	firstID meta.ShardID
	ids     int
}

// splitter proposes splits. One entry makes all the children, and replicaSet.adoptChildren makes their replicas.
type splitter struct {
	replies  *responder
	proposer *proposer
	shardIDs *shardIDAllocator
}

// serve proposes a split at those of the request's keys that lie in the shard, once it has ids for the children.
func (s *splitter) serve(r *replica, op *splitOp) wait {
	d, keys := r.state.Descriptor, op.GetSplit().Keys
	if !r.settled() {
		return anotherChange
	}
	if !d.Range.Contains(string(keys[0])) {
		return s.replies.misdirected(r, op, "does not hold the key")
	}
	keys = keys[:sort.Search(len(keys), func(i int) bool { return !d.Range.Contains(string(keys[i])) })]
	children := len(keys)
	if string(keys[0]) == d.Range.Start {
		children--
	}
	op.keysTaken = len(keys)
	pinned := op.order == nil && !op.GetSplit().Loose
	switch {
	case children == 0 && (d.Pinned || !pinned) && !r.frozen():
		s.replies.answerSplit(r, op, nil)
	case !r.canBeginChange():
		return anotherChange
	case op.ids < children:
		s.shardIDs.ask(r, op, children)
		return "the system shard, which gives out shard ids"
	default:
		split := &wire.SplitCommand{Keys: keys, FirstId: uint64(op.firstID), Pinned: pinned, Linked: true}
		entry := s.proposer.proposeChange(r, &wire.Command{Split: split})
		r.calls.proposed = append(r.calls.proposed, proposal{entry: entry, split: op})
	}
	return noWait
}

// shardIDAllocator gets ids for new shards from the system shard's counter. A repeated call only leaves some ids unused.
type shardIDAllocator struct {
	clock     *hlc.Clock
	out       *turn.Outbox
	peers     *peers.Table
	index     *replicaIndex
	scheduler *scheduler

	open []*idCall
	made uint32
}

// idCall is one split's call for count ids.
type idCall struct {
	id      uint64
	replica *replica
	split   *splitOp
	count   int
	// sent is 0 if the call is to be sent at the next tick.
	sent tick
}

// ask makes a split's call, unless it has one open.
func (a *shardIDAllocator) ask(r *replica, split *splitOp, count int) {
	if slices.ContainsFunc(a.open, func(call *idCall) bool { return call.split == split }) {
		return
	}
	a.made++
	// The incarnation keeps a reply from before a restart from granting ids that were used then.
	call := &idCall{id: a.out.Incarnation()<<32 | uint64(a.made), replica: r, split: split, count: count}
	a.open = append(a.open, call)
	a.send(call)
}

func (a *shardIDAllocator) send(call *idCall) {
	if leader, _ := a.peers.SystemLeader(a.index.systemTerm()); leader != 0 {
		call.sent = a.clock.Ticks()
		add := &api.Write{Kind: api.Write_ADD, Key: []byte(meta.ShardCounterKey), Delta: int64(call.count)}
		push(&a.out.To(leader).Requests, systemWrite(call.id, add))
	}
}

func (a *shardIDAllocator) tick() {
	a.open = slices.DeleteFunc(a.open, func(call *idCall) bool { return call.split.answered })
	for _, call := range a.open {
		if call.sent == 0 || a.clock.Since(call.sent) > failureTicks {
			a.send(call)
		}
	}
}

// onReply gives a reply's ids to the split that asked for them, which can then go on.
func (a *shardIDAllocator) onReply(reply *api.Reply) {
	call := find(a.open, func(call *idCall) bool { return call.id == reply.Id })
	if call == nil {
		return
	}
	if len(reply.Results) != 1 || reply.Results[0].Outcome != api.Outcome_OK {
		call.sent = 0
		return
	}
	a.open = without(a.open, call)
	call.split.firstID = meta.ShardID(reply.Results[0].Sum) - meta.ShardID(call.count) + 1
	call.split.ids = call.count
	a.scheduler.touch(call.replica)
}
