package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// Whoever leads the left shard drives a merge, by polling the nodes that the two shards share.
//
//	left   absorbing ─────────────► all replicas frozen ──► absorb, in one entry
//	           │       │
//	           │       └─ too slow ──► aborted ──► right is past freezing ──► as before
//	           ▼                          ▼
//	right   frozen                     thawed
//
// The right shard may freeze only in the generation that the left named, and thawing raises its generation, frozen or not.
// So once it is past freezing, no late poll can do anything. The left stays locked until then, so that it is there to ask.

// mergeTicks is how long a shard is kept frozen for a replica that does not answer.
const mergeTicks = 3 * failureTicks

// mergeProgress is what one leader has learnt of a merge in one generation.
type mergeProgress struct {
	generation    meta.Generation
	began, polled tick
	frozen        []meta.NodeID
	pastFreezing  bool
}

func (n *Node) serveMerge(r *replica, req *request, key string) wait {
	d := r.state.Descriptor
	right, _ := n.ranges.Get(key)
	switch {
	case !r.settled():
		return anotherChange
	case key > d.Range.Start && d.Range.Contains(key):
		n.answer(req, &api.Reply{Routes: []*api.Route{r.route()}})
		return noWait
	case key != d.Range.End || key == "":
		n.refuse(req, r, api.Refusal_WRONG_SHARD, fmt.Sprintf("shard %d does not end at the key", r.Shard))
		return noWait
	case d.Absorbing != nil && !d.Absorbing.Aborted:
		req.begun = true
		return "the merge to finish"
	case req.begun:
		return n.fail(r, req, fmt.Sprintf(
			"shard %d gave the merge up, as the next shard changed, a replica did not answer or a long scan was in the way; "+
				"check `shardctl status` and try again", r.Shard))
	case d.Changing() || !r.raft.HasRoom() || right != nil && right.state.Descriptor.Changing():
		return anotherChange
	case right == nil || right.removed || !d.SameNodes(right.state.Descriptor) ||
		req.order != nil && right.state.Descriptor.Generation != meta.Generation(req.order.RightGeneration):
		return n.failUnlessNews(r, req, fmt.Sprintf("shard %d and the next are no longer on the same nodes; try again", r.Shard))
	}
	if n.endsScan(r, right) {
		return "a long scan to finish"
	}
	if i := slices.IndexFunc(d.Voters, func(id meta.ReplicaID) bool { return n.peers.down(id.Node()) }); i >= 0 {
		return n.failUnlessNews(r, req, fmt.Sprintf("%v is down, and a merge needs every replica; start it or wait for the repair", d.Voters[i].Node()))
	}
	req.begun = true
	n.redefine(r, func(next *meta.Descriptor) {
		next.Absorbing = &meta.Absorbing{
			MergeAttempt: meta.MergeAttempt{Left: d.ID, Generation: next.Generation},
			Right:        right.Shard, RightGeneration: right.state.Descriptor.Generation, RightReplicas: right.state.Descriptor.Voters,
		}
	})
	return "the merge to finish"
}

// endsScan reports whether a merge might take a pinned snapshot away, as the merged shard has the higher of the two horizons.
func (n *Node) endsScan(left, right *replica) bool {
	lower, higher := &left.state, &right.state
	if lower.GCThreshold > higher.GCThreshold {
		lower, higher = higher, lower
	}
	return lower.GCThreshold < higher.GCThreshold && (n.awaitsPins() || n.pins.limit(lower.Descriptor.Range, lower.GCThreshold, higher.GCThreshold) < higher.GCThreshold)
}

// redefine proposes the next generation of a descriptor, with the same range and replicas.
func (n *Node) redefine(r *replica, change func(next *meta.Descriptor)) {
	next := r.state.Descriptor
	next.Generation++
	change(&next)
	r.changeIndex = n.propose(r, &wire.Command{NextDescriptor: next.Proto()}, nil)
}

func (n *Node) continueMerge(r *replica) {
	d := r.state.Descriptor
	if d.Absorbing == nil {
		r.merge = nil
		return
	}
	if !r.settled() || !r.raft.HasRoom() {
		return
	}
	if r.merge == nil || r.merge.generation != d.Generation {
		r.merge = &mergeProgress{generation: d.Generation, began: n.ticks, polled: -1}
	}
	m, aborted, right := r.merge, d.Absorbing.Aborted, n.replica(d.Absorbing.Right)
	switch ready := len(m.frozen) == len(d.Voters) && right != nil; {
	case m.pastFreezing:
		n.redefine(r, func(next *meta.Descriptor) { next.Absorbing = nil })
	case !aborted && ready && !n.endsScan(r, right): // Both horizons may have moved since the merge began.
		r.changeIndex = n.propose(r, &wire.Command{Absorb: true}, nil)
	case !aborted && (ready || n.ticks-m.began > mergeTicks):
		n.redefine(r, func(next *meta.Descriptor) {
			next.Absorbing = new(*d.Absorbing)
			next.Absorbing.Aborted = true
		})
	case m.polled < n.ticks:
		m.polled = n.ticks
		for _, id := range d.Voters {
			frame := n.out.frame(id.Node(), LogLane, 0)
			frame.MergePolls = append(frame.MergePolls, d.Proto())
		}
	}
}

func frozenFor(r *replica, attempt meta.MergeAttempt) bool {
	return r != nil && r.state.Descriptor.Frozen != nil && *r.state.Descriptor.Frozen == attempt
}

func (n *Node) onMergePoll(from meta.NodeID, a *meta.Absorbing) {
	right := n.replica(a.Right)
	own, _ := meta.Descriptor{Voters: a.RightReplicas}.ReplicaOn(n.id)
	if n.tombstones[a.Right] > own || right != nil && right.state.Descriptor.Generation > a.RightGeneration && !frozenFor(right, a.MergeAttempt) {
		n.answerPoll(from, a.MergeAttempt, false)
		return
	}
	if right == nil {
		return
	}
	n.confirmFrozen(right, from)
	if right.parked {
		n.rouse(right)
	}
	if !right.settled() || !right.raft.HasRoom() {
		return
	}
	n.touch(right)
	switch untouched := right.state.Descriptor.Generation == a.RightGeneration; {
	case a.Aborted && (untouched || frozenFor(right, a.MergeAttempt)):
		n.redefine(right, func(next *meta.Descriptor) { next.Frozen = nil })
	case !a.Aborted && untouched:
		n.redefine(right, func(next *meta.Descriptor) { next.Frozen = new(a.MergeAttempt) })
	}
}

// confirmFrozen tells the left shard's leader that this node is ready. That takes a left replica that has seen the merge
// begin, for only such a one keeps the frozen replica from being deleted before it has been absorbed here.
func (n *Node) confirmFrozen(right *replica, to meta.NodeID) {
	if attempt := right.state.Descriptor.Frozen; attempt != nil {
		if left := n.replica(attempt.Left); left != nil && left.state.Descriptor.Generation >= attempt.Generation {
			n.answerPoll(to, *attempt, true)
		}
	}
}

// announceFreeze spares the callers of a shard that has just frozen the wait for the next poll.
func (n *Node) announceFreeze(right *replica) {
	if attempt := right.state.Descriptor.Frozen; attempt != nil {
		if left := n.replica(attempt.Left); left != nil && left.raft.Leader() != 0 {
			n.confirmFrozen(right, nodeOf(left.raft.Leader()))
		}
	}
}

func (n *Node) answerPoll(to meta.NodeID, attempt meta.MergeAttempt, frozen bool) {
	frame := n.out.frame(to, LogLane, 0)
	frame.MergeAnswers = append(frame.MergeAnswers, &wire.MergeAnswer{Left: uint64(attempt.Left), Attempt: uint32(attempt.Generation), Frozen: frozen})
}

func (n *Node) onMergeAnswer(from meta.NodeID, answer *wire.MergeAnswer) {
	r := n.replica(meta.ShardID(answer.Left))
	if r == nil || r.merge == nil {
		return
	}
	d := r.state.Descriptor
	if _, member := d.ReplicaOn(from); !member || d.Absorbing == nil || d.Absorbing.Generation != meta.Generation(answer.Attempt) {
		return
	}
	if !answer.Frozen {
		r.merge.pastFreezing = true
	} else if !slices.Contains(r.merge.frozen, from) {
		r.merge.frozen = append(r.merge.frozen, from)
	}
	n.touch(r)
}

// withdraw takes a frozen replica out of service for the one that is about to absorb it, whose jobs wait until it is at rest.
// Nothing is journalled: after a crash it is there again, for the same entry or another snapshot.
func (n *Node) withdraw(right, left *replica) {
	n.tombstones[right.Shard] = store.Dissolved
	n.takeOutOfService(right)
	left.absorbed = append(left.absorbed, right)
	left.awaited++
	n.afterSync(func() {
		n.addTask(right, func() {
			left.awaited--
			n.touch(left)
		})
	})
}

// finishAbsorbing is for a left replica that has durably taken over what it had withdrawn.
func (n *Node) finishAbsorbing(left *replica) {
	for _, right := range left.absorbed {
		n.disown(right)
		if left.leads() {
			left.service.absorbed(n.clock.time(), right.state.Timeline.Served, left.state.Timeline.Served)
			n.counts.Merges++
			n.out.mention(left.Shard, fmt.Sprintf("merged with shard %d", right.Shard))
		}
	}
	left.absorbed = nil
}

// dissolve removes a replica of a shard that a merge has ended, unless the left replica here has yet to absorb it.
func (n *Node) dissolve(r *replica, proofs ...meta.Descriptor) {
	if attempt := r.state.Descriptor.Frozen; attempt != nil {
		if left := n.replica(attempt.Left); left != nil && left.machine != nil && left.state.Descriptor.Generation <= attempt.Generation {
			return
		}
	}
	if n.mayDropKeys(r, proofs...) {
		n.tombstones[r.Shard] = store.Dissolved
		n.remove(r)
	}
}

// inheritTombstones lets the news of a merge outlive the nodes that made it. A replica that never had data knows no
// key to ask about, so nothing else would tell it.
func (n *Node) inheritTombstones(absorbed []meta.ShardID) {
	for _, id := range absorbed {
		switch r := n.replica(id); {
		case r == nil && n.tombstones[id] != store.Dissolved:
			n.tombstones[id] = store.Dissolved
			n.disk.journal.PutTombstone(id, store.Dissolved)
		case r != nil && r.machine == nil:
			n.dissolve(r)
		}
	}
}

// dropAbsorbed finishes, at a start, what a crash cut short: a snapshot took over a frozen replica's keys,
// and that replica's records are still there.
func (n *Node) dropAbsorbed() {
	var absorbed []*replica
	var owner *replica
	n.ranges.Scan(func(start string, r *replica) bool {
		if owner != nil && owner.state.Descriptor.Range.Contains(start) {
			absorbed = append(absorbed, r)
		} else {
			owner = r
		}
		return true
	})
	for _, r := range absorbed {
		if r.state.Descriptor.Frozen == nil || r.removed {
			panic(fmt.Sprintf("node: %+v overlaps another stored replica", r.state.Descriptor))
		}
		n.store.Dissolve(r.Address)
		n.tombstones[r.Shard] = store.Dissolved
		n.takeOutOfService(r)
		n.disown(r)
	}
}
