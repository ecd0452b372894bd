package node

import (
	"slices"
	"sort"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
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
// The children's ids come from a counter in the system shard. A call for ids that is repeated only leaves some unused.
type splitter struct {
	env
	index     *replicaIndex
	scheduler *scheduler
	replies   *responder
	proposer  *proposer

	// open is the calls for ids that await a reply, and made counts all that this run of the node has made.
	open []*idCall
	made uint32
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
		s.askForIDs(r, op, children)
		return "the system shard, which gives out shard ids"
	default:
		split := &wire.SplitCommand{Keys: keys, FirstId: uint64(op.firstID), Pinned: pinned, Linked: true}
		entry := s.proposer.proposeChange(r, &wire.Command{Split: split})
		r.calls.proposed = append(r.calls.proposed, proposal{entry: entry, split: op})
	}
	return noWait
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

// askForIDs makes a split's call, unless it has one open.
func (s *splitter) askForIDs(r *replica, split *splitOp, count int) {
	if slices.ContainsFunc(s.open, func(call *idCall) bool { return call.split == split }) {
		return
	}
	s.made++
	// The incarnation keeps a reply from before a restart from granting ids that were used then.
	call := &idCall{id: s.out.Incarnation()<<32 | uint64(s.made), replica: r, split: split, count: count}
	s.open = append(s.open, call)
	s.send(call)
}

func (s *splitter) send(call *idCall) {
	if leader, _ := s.peers.SystemLeader(s.index.systemTerm()); leader != 0 {
		call.sent = s.clock.Ticks()
		add := &api.Write{Kind: api.Write_ADD, Key: []byte(meta.ShardCounterKey), Delta: int64(call.count)}
		push(&s.out.To(leader).Requests, systemWrite(call.id, add))
	}
}

// tick drops the calls of splits that are answered, and repeats those that failed or may have been lost.
func (s *splitter) tick() {
	s.open = slices.DeleteFunc(s.open, func(call *idCall) bool { return call.split.answered })
	for _, call := range s.open {
		if call.sent == 0 || s.clock.Since(call.sent) > failureTicks {
			s.send(call)
		}
	}
}

// onReply gives a reply's ids to the split that asked for them, which can then go on.
func (s *splitter) onReply(reply *api.Reply) {
	call := find(s.open, func(call *idCall) bool { return call.id == reply.Id })
	if call == nil {
		return
	}
	if len(reply.Results) != 1 || reply.Results[0].Outcome != api.Outcome_OK {
		call.sent = 0
		return
	}
	s.open = without(s.open, call)
	call.split.firstID = meta.ShardID(reply.Results[0].Sum) - meta.ShardID(call.count) + 1
	call.split.ids = call.count
	s.scheduler.touch(call.replica)
}
