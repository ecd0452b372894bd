package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// mergeTicks is how long a shard is kept frozen for a replica that does not answer.
	mergeTicks = 3 * failureTicks
	// yieldTicks is long enough for the next poll to come.
	yieldTicks = 3
)

// merger merges two neighbouring shards that are on the same nodes. Whoever leads the left shard drives the merge, by
// polling those nodes.
//
//	left   absorbing ─────────────► all replicas frozen ──► absorb, in one entry
//	           │       │
//	           │       └─ too slow ──► aborted ──► right cannot freeze ─────► as before
//	           ▼                          ▼
//	right   frozen                     thawed
//
// The right shard may freeze only in the generation that the left named. An abort raises the right's generation, frozen
// or not, after which no late poll can freeze it. The left keeps Absorbing set, and begins no other change, until a node
// reports that rise.
type merger struct {
	env
	index     *replicaIndex
	scheduler *scheduler
	replies   *responder
	gcPolicy  *gcPolicy
	proposer  *proposer
	set       *replicaSet
}

// mergeProgress is what one leader of the left shard has learnt of a merge, in one generation.
type mergeProgress struct {
	generation        meta.Generation
	began, polled     tick
	frozen            []meta.NodeID
	rightCannotFreeze bool
}

// serve begins the merge that removes the boundary at a key, and answers once the boundary is gone or the merge given up.
func (m *merger) serve(left *replica, op *adminOp, key string) wait {
	d, right := left.state.Descriptor, m.index.byRange.StartingAt(key)
	switch {
	case !left.settled():
		return anotherChange
	case key > d.Range.Start && d.Range.Contains(key):
		return m.replies.succeed(left, op)
	case key != d.Range.End || key == "":
		return m.replies.misdirected(left, op, "does not end at the key")
	case d.Absorbing != nil && !d.Absorbing.Aborted:
		op.begun = true
		return "the merge to finish"
	case op.begun:
		return m.replies.fail(left, op,
			"shard %d gave the merge up, as the next shard changed, a replica did not answer or a long scan was in the way; "+
				"check `shardctl status` and try again", left.Shard)
	case !left.canBeginChange() || right != nil && right.state.Descriptor.Changing():
		return anotherChange
	case right == nil || right.removed() || !d.SameNodes(right.state.Descriptor) ||
		op.order != nil && right.generation() != meta.Generation(op.order.RightGeneration):
		return m.replies.waitThenFail(left, op, "shard %d and the next are no longer on the same nodes; try again", left.Shard)
	case m.gcPolicy.mergeEndsScan(left, right):
		return "a long scan to finish"
	}
	if i := slices.IndexFunc(d.Voters, m.peers.ReplicaDown); i >= 0 {
		return m.replies.waitThenFail(left, op,
			"%v is down, and a merge needs every replica; start it or wait for the repair", d.Voters[i].Node())
	}
	op.begun = true
	m.proposer.proposeDescriptor(left, func(next *meta.Descriptor) {
		next.Absorbing = &meta.Absorbing{
			MergeAttempt: meta.MergeAttempt{Left: d.ID, Generation: next.Generation},
			Right:        right.Shard, RightGeneration: right.generation(), RightReplicas: right.state.Descriptor.Voters,
		}
	})
	return "the merge to finish"
}

// continueMerge takes the next step of a merge, whichever leader began it and whether or not a client still waits.
func (m *merger) continueMerge(left *replica) {
	d, now := left.state.Descriptor, m.clock.Ticks()
	if d.Absorbing == nil {
		left.leader.merge = nil
		return
	}
	if !left.canProposeChange() {
		return
	}
	if left.leader.merge == nil || left.leader.merge.generation != d.Generation {
		left.leader.merge = &mergeProgress{generation: d.Generation, began: now, polled: -1}
	}
	progress, aborted, right := left.leader.merge, d.Absorbing.Aborted, m.index.get(d.Absorbing.Right)
	switch ready := len(progress.frozen) == len(d.Voters) && right != nil; {
	case progress.rightCannotFreeze:
		m.proposer.proposeDescriptor(left, func(next *meta.Descriptor) { next.Absorbing = nil })
	case !aborted && ready && !m.gcPolicy.mergeEndsScan(left, right): // Both GC thresholds may have moved since the merge began.
		m.proposer.proposeChange(left, &wire.Command{Absorb: true})
	case !aborted && (ready || now-progress.began > mergeTicks):
		m.proposer.proposeDescriptor(left, func(next *meta.Descriptor) {
			next.Absorbing = new(*d.Absorbing)
			next.Absorbing.Aborted = true
		})
	case progress.polled < now:
		progress.polled = now
		for _, id := range d.Voters {
			push(&m.out.To(id.Node()).MergePolls, d.Proto())
		}
	}
}

// onPoll says whether the right replica here is frozen or past freezing. If it leads, it also freezes or thaws its shard.
func (m *merger) onPoll(from meta.NodeID, a *meta.Absorbing) {
	right := m.index.get(a.Right)
	own, _ := meta.Descriptor{Voters: a.RightReplicas}.ReplicaOn(m.out.Self())
	if m.set.tombstones[a.Right] > own || right != nil && right.generation() > a.RightGeneration && !right.frozenFor(a.MergeAttempt) {
		m.answerPoll(from, a.MergeAttempt, false)
		return
	}
	if right == nil {
		return
	}
	m.confirmFrozen(right, from)
	m.scheduler.wakeIfParked(right)
	if right.logSettled() && right.numbering() {
		right.leader.yieldUntil = m.clock.Ticks() + yieldTicks
	}
	if !right.canProposeChange() {
		return
	}
	right.leader.yieldUntil = 0
	m.scheduler.touch(right)
	switch unchanged := right.generation() == a.RightGeneration; {
	case a.Aborted && (unchanged || right.frozenFor(a.MergeAttempt)):
		m.proposer.proposeDescriptor(right, func(next *meta.Descriptor) { next.Frozen = nil })
	case !a.Aborted && unchanged:
		m.proposer.proposeDescriptor(right, func(next *meta.Descriptor) { next.Frozen = new(a.MergeAttempt) })
	}
}

// confirmFrozen tells the left shard's leader that the right replica here is frozen. It waits until the left replica here
// has applied the start of the merge, because only then is the frozen replica kept for the absorb entry and not deleted.
func (m *merger) confirmFrozen(right *replica, to meta.NodeID) {
	if merge := right.state.Descriptor.Frozen; merge != nil {
		if left := m.index.get(merge.Left); left != nil && left.generation() >= merge.Generation {
			m.answerPoll(to, *merge, true)
		}
	}
}

// announceFreeze spares the callers of a shard that has just frozen the wait for the next poll.
func (m *merger) announceFreeze(right *replica) {
	if merge := right.state.Descriptor.Frozen; merge != nil {
		if left := m.index.get(merge.Left); left != nil && left.raft.Leader() != 0 {
			m.confirmFrozen(right, nodeOf(left.raft.Leader()))
		}
	}
}

func (m *merger) answerPoll(to meta.NodeID, merge meta.MergeAttempt, frozen bool) {
	push(&m.out.To(to).MergeAnswers, &wire.MergeAnswer{Left: uint64(merge.Left), Attempt: uint32(merge.Generation), Frozen: frozen})
}

// onAnswer records a node's answer for continueMerge to act on.
func (m *merger) onAnswer(from meta.NodeID, answer *wire.MergeAnswer) {
	left := m.index.get(meta.ShardID(answer.Left))
	if left == nil || left.leader == nil || left.leader.merge == nil {
		return
	}
	d, progress := left.state.Descriptor, left.leader.merge
	if _, member := d.ReplicaOn(from); !member || d.Absorbing == nil || d.Absorbing.Generation != meta.Generation(answer.Attempt) {
		return
	}
	if !answer.Frozen {
		progress.rightCannotFreeze = true
	} else if !slices.Contains(progress.frozen, from) {
		progress.frozen = append(progress.frozen, from)
	}
	m.scheduler.touch(left)
}
