package node

import (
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

// forecast is which of an operation's writes need a revision.
type forecast struct {
	// generation is that of the shard for which it was made, or 0 if it is yet to be made.
	generation meta.Generation
	// changes has one for each write, or is nil if all need a revision.
	changes []bool
	// running says that a job is making it.
	running bool
}

// revisions is how many an operation needs.
func (op *writeOp) revisions() (count int) {
	if op.forecast.changes == nil {
		return len(op.GetWrites().Writes)
	}
	for _, changes := range op.forecast.changes {
		if changes {
			count++
		}
	}
	return count
}

// hasForecast reports whether an operation has a forecast that holds for a shard. It makes one if that needs no job.
func (op *writeOp) hasForecast(state *shard.State) bool {
	unsure := func(write *api.Write) bool { return !state.SurelyChanges(write) }
	generation := state.Descriptor.Generation
	if op.forecast.generation != generation && !op.forecast.running && !slices.ContainsFunc(op.GetWrites().Writes, unsure) {
		op.forecast = forecast{generation: generation}
	}
	return op.forecast.generation == generation
}

// ask asks for the revisions of one entry's worth of a leader's waiting writes.
func (n *numberer) ask(r *replica) {
	c := r.calls
	room, waiting := n.proposer.screenWrites(r, make([]*quota.Disk, 0, 8))
	if !waiting || !r.canProposeChange() || !n.proposer.hasRoom(r, room) || r.leader.yieldUntil > n.clock.Ticks() {
		return
	}
	taken, size, count := 0, 0, 0
	var above meta.Revision
	for ; taken < len(c.writes) && size < n.limits.EntryBytes && c.writes[taken].hasForecast(&r.state); taken++ {
		op := c.writes[taken]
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
	if n.counter.silentFor() < time.Duration(2*failureTicks)*n.clock.TickInterval() {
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

// forecastJob is the forecasts that one job makes, after it has applied its entries.
type forecastJob struct {
	ops       []*writeOp
	forecasts []forecast
}

// takeForecasts gives the waiting writes that need a job for their forecast. A leader that is unsettled could not use one.
func (n *numberer) takeForecasts(r *replica) (job forecastJob) {
	if r.calls == nil || !n.counter.numbers(r) || !r.logSettled() {
		return job
	}
	size := 0
	for _, op := range r.calls.writes {
		if size >= n.limits.EntryBytes {
			break
		}
		size += op.size
		if !op.hasForecast(&r.state) && !op.forecast.running {
			op.forecast.running = true
			job.ops = append(job.ops, op)
		}
	}
	return job
}

// run is on a worker.
func (j *forecastJob) run(m *shard.Machine) {
	if len(j.ops) == 0 {
		return
	}
	batches := make([]*api.Writes, len(j.ops))
	for i, op := range j.ops {
		batches[i] = op.GetWrites()
	}
	generation := m.State().Descriptor.Generation
	for i, batch := range shard.Logged(batches) {
		changes := shard.Forecast(m, batch)
		for k, write := range batches[i].Writes {
			changes[k] = changes[k] || write.NeedsRevision
		}
		j.forecasts = append(j.forecasts, forecast{generation: generation, changes: changes})
	}
}

func (j *forecastJob) finish() {
	for i, made := range j.forecasts {
		j.ops[i].forecast = made
	}
}
