package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/shard"
)

// numberer takes the writes to users' keys in an etcd cluster from a leader's queue to its log:
//
//	forecast   a job finds out which of them would change anything, unless that is plain
//	ask        the turn's question asks the counter for that many revisions
//	stamp      the answer is proposed at once, as one entry
//
// A write that is to change nothing waits for the answer too, since its result names a revision at which its conditions held.
//
// No revision is to be skipped because the shard has split, frozen or changed its leader meanwhile. So a shard asks only while
// it is settled, and is unsettled while it asks. It has one question in flight, which lets changes in between two of them.
type numberer struct {
	limits   *Limits
	clock    *hlc.Clock
	replies  *responder
	proposer *proposer
	counter  *counterClient
}

// ask asks for the revisions of one entry's worth of a leader's waiting writes.
func (n *numberer) ask(r *replica) {
	c := r.calls
	room, waiting := n.proposer.screenWrites(r, make([]*quota.Disk, 0, 8))
	if !waiting || !r.canProposeChange() || !n.proposer.hasRoom(r, room) || r.leader.yieldUntil > n.clock.Ticks() {
		return
	}
	if n.counter.lost() {
		n.counter.await(r)
		return
	}
	taken, size, count := 0, 0, 0
	var above meta.Revision
	for ; taken < len(c.writes) && size < n.limits.EntryBytes; taken++ {
		op := c.writes[taken]
		if c.awaitsTwin(taken) || !op.hasForecast(&r.state) {
			break
		}
		op.forecastLateness(n.clock.Uptime())
		size += op.size
		count += op.revisions()
		for _, write := range op.GetWrites().Writes {
			above = max(above, shard.SealedAbove(write), meta.Revision(write.Attempt.GetCommit()))
		}
	}
	if taken == 0 {
		return
	}
	c.numbering, c.writes = c.writes[:taken:taken], c.writes[taken:]
	n.counter.ask(r, above, revisionTaker{count: count, take: func(before meta.Revision) {
		if r.calls == c { // Otherwise the leadership has ended, and the writes have started over.
			n.stamp(r, before)
		}
	}})
}

// stamp proposes the writes that have asked, with the revisions after a given one. With 0 they go back to the queue.
func (n *numberer) stamp(r *replica, before meta.Revision) {
	c := r.calls
	ops := c.numbering
	c.numbering = nil
	if before == 0 || r.removed() || r.ledTerm() != r.raft.Term() || !r.raft.HasRoom() {
		c.writes = append(ops, c.writes...)
		return
	}
	room := n.proposer.diskQuota(r, make([]*quota.Disk, 0, 8))
	batches := logWrites(ops, room)
	for i, op := range ops {
		for j, changes := range op.forecast.changes {
			batches[i].Writes[j].Unnumbered = !changes
		}
	}
	n.proposer.proposeBatches(r, ops, &wire.Command{Writes: batches, Revision: int64(before + 1), Counted: true})
}

// queueOwn queues the writes that a leader makes by itself, and calls done once they have been applied or given up.
func (n *numberer) queueOwn(r *replica, writes []*wire.Write, done func()) {
	batch := &api.Writes{}
	for _, w := range writes {
		batch.Writes = append(batch.Writes, &api.Write{Kind: api.Write_Kind(w.Kind), Key: w.Key, Delta: w.Operand})
	}
	asked := &api.Request{Shard: uint64(r.Shard), Op: &api.Request_Writes{Writes: batch}}
	c := r.ensureCalls()
	own := request{Request: asked, done: func(*api.Reply) { done() }, arrived: n.clock.Ticks()}
	c.writes = append(c.writes, &writeOp{request: own, size: batch.SizeVT()})
}

// noteOutage begins an outage, and reports that it has, if a shard cannot take renewals because the counter does not answer.
func (n *numberer) noteOutage(r *replica) bool {
	silent := r.leader != nil && n.counter.numbers(r) && n.counter.silentFor() > n.clock.SlowCommit()
	if silent {
		r.leader.outages.begin()
	}
	return silent
}

// tick refuses the calls that have waited long for a counter that does not answer, so that their callers learn why.
func (n *numberer) tick(r *replica) {
	n.noteOutage(r)
	if !n.counter.lost() {
		return
	}
	refuse := func(op operation) bool {
		overdue := n.clock.Since(op.header().arrived) > 2*failureTicks
		if overdue {
			n.replies.refuse(op, r, api.Refusal_BUSY, fmt.Sprintf(
				"shard %d waits for the revision counter, which needs a majority of the system shard", r.Shard))
		}
		return overdue
	}
	c := r.calls
	c.reads = slices.DeleteFunc(c.reads, func(op *readOp) bool { return !n.counter.hasAnswered(op.question) && refuse(op) })
	if n.counter.numbers(r) {
		c.writes = slices.DeleteFunc(c.writes, func(op *writeOp) bool { return refuse(op) })
	}
}
