package node

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

const (
	// repliesPerJob times Limits.ReplyBytes is what one job reads. Small requests can have large answers, so the host's
	// bound on requests does not bound these.
	repliesPerJob = 8
	// retriesPerJob is how many blocked reads are tried again for each job that applies entries, on average.
	retriesPerJob = 256
	// maxPollWait is the longest that a long poll may ask to wait.
	maxPollWait = 10 * time.Second
	// maxChangeBytes is the most of Limits.ChangeBytes that one shard gets.
	maxChangeBytes = 16 << 20
)

// reader runs confirmed reads in the job that applies up to their index, and keeps those that have to wait.
type reader struct {
	limits    *Limits
	clock     *hlc.Clock
	scheduler *scheduler
	replies   *responder
	intake    *intake
	meters    *loadMeters
	quiet     *quietShards
}

// blockedReads is the confirmed reads that a job could not answer.
type blockedReads struct {
	// waiting need more to be applied: a lock's release, or a change. They were last tried at triedAt, skipped jobs ago.
	waiting []*readOp
	triedAt raft.Index
	skipped int
	// catchingUp are polls that are far behind. Only the first walks the shard's versions, so that only one holds memory.
	catchingUp []*readOp
}

// readJob is one job's worth of reads.
type readJob struct {
	ops    []*readOp
	limits shard.PollLimits
	// walker is the catch-up poll whose turn it is to walk.
	walker *readOp
	// results is for as many of the reads as there was room for.
	results []readResult
}

type readResult struct {
	reply *api.Reply
	err   error
}

// take gives the reads that are worth a try once a replica has applied up to reach.
func (d *reader) take(r *replica, reach raft.Index) (job readJob) {
	c := r.calls
	if c == nil {
		return job
	}
	job.ops = c.takeReadable(reach)
	if len(c.waiting) > 0 && reach > c.triedAt && (r.apply.due || c.skipped >= len(c.waiting)/retriesPerJob) {
		job.ops = append(job.ops, c.waiting...)
		c.waiting = nil
		c.skipped = 0
	} else if reach > r.state.Applied.Index {
		c.skipped++
	}
	if len(c.catchingUp) > 0 {
		job.walker = pop(&c.catchingUp)
		job.ops = slices.Insert(job.ops, 0, job.walker)
	}
	job.limits = shard.PollLimits{
		Now: d.clock.Now(), Bytes: d.limits.ReplyBytes, Steps: d.limits.WalkSteps,
		Room: min(d.limits.ChangeBytes/max(len(d.scheduler.awake), 1), maxChangeBytes),
	}
	return job
}

// run is on a worker.
func (j *readJob) run(m *shard.Machine) {
	j.results = make([]readResult, 0, len(j.ops))
	for room := repliesPerJob * j.limits.Bytes; room > 0 && len(j.results) < len(j.ops); {
		reply, err := j.read(m, j.ops[len(j.results)])
		j.results = append(j.results, readResult{reply, err})
		room -= reply.SizeVT()
		if errors.Is(err, shard.ErrUnfinished) {
			room -= j.limits.Bytes
		}
	}
}

// read runs one read on the machine. An error says that the read is refused, or has to wait.
func (j *readJob) read(m *shard.Machine, op *readOp) (reply *api.Reply, err error) {
	reply, limits := &api.Reply{}, j.limits
	switch asked := op.Op.(type) {
	case *api.Request_Gets:
		reply.Results = m.Get(asked.Gets.Keys, limits.Bytes)
		if asOf := op.counted; asOf != 0 {
			if op.reading.Counted {
				asOf = max(asOf, m.State().Revision)
			}
			for _, result := range reply.Results {
				result.AsOf = int64(asOf)
			}
		}
	case *api.Request_Scan:
		reply.Page, err = m.Scan(asked.Scan, &op.reading, limits.Bytes)
	case *api.Request_Read:
		reply.Page, reply.Results, err = m.Read(asked.Read, &op.reading, limits.Bytes)
	case *api.Request_Poll:
		limits.HasTurn = op == j.walker
		if limits.HasTurn {
			limits.Steps *= maxStepsFactor // It gets one job to each of the writers', and must gain on them.
		}
		reply.Changes, err = m.Poll(asked.Poll, &op.reading, limits)
	}
	return reply, err
}

// finish answers or blocks a job's reads. Those that it had no room for go to the next job, ahead of any later ones.
func (d *reader) finish(r *replica, job *readJob) {
	r.oweWalk(1+len(job.results), 0)
	for i, result := range job.results {
		switch op := job.ops[i]; {
		case result.err == nil:
			d.answer(r, op, result.reply)
		case errors.Is(result.err, shard.ErrCompacted):
			d.replies.refuse(op, r, api.Refusal_COMPACTED, result.err.Error())
		case errors.Is(result.err, shard.ErrElsewhere):
			d.replies.refuse(op, r, api.Refusal_WRONG_SHARD, result.err.Error())
		case r.removed() || !r.leads():
			d.intake.dispatch(op)
		default:
			r.ensureCalls().block(op, result.err, op == job.walker, r.state.Applied.Index)
		}
	}
	if rest := job.ops[len(job.results):]; r.removed() {
		for _, op := range rest {
			d.intake.dispatch(op)
		}
	} else if len(rest) > 0 {
		c := r.ensureCalls()
		c.confirming = slices.Insert(c.confirming, 0, &readBatch{ops: rest, confirmed: true})
	}
}

// block keeps a read that has to wait, or a poll that has more to walk. A poll that was walking keeps its turn.
func (b *blockedReads) block(op *readOp, cause error, wasWalking bool, applied raft.Index) {
	switch {
	case errors.Is(cause, shard.ErrWait):
		if len(b.waiting) == 0 {
			b.triedAt = applied
		}
		b.waiting = append(b.waiting, op)
	case wasWalking:
		b.catchingUp = slices.Insert(b.catchingUp, 0, op)
	default:
		b.catchingUp = append(b.catchingUp, op)
	}
}

// answer adds the shard's route to a reply that may not cover all that was asked.
func (d *reader) answer(r *replica, op *readOp, reply *api.Reply) {
	if gets := op.GetGets(); gets != nil {
		d.replies.answerResults(r, op, reply, func(i int) []byte { return gets.Keys[i] })
		return
	}
	if scan := op.GetScan(); scan != nil {
		d.meters.recordScan(r, scan, reply.Page)
	}
	if read := op.GetRead(); reply.Changes.GetStraddles() || read != nil && (reply.Page.More || len(reply.Results) < len(read.Keys)) {
		reply.Routes = []*api.Route{r.route()}
	}
	if op.reading.Exhausted && op.GetPoll().GetWantsCursor() {
		reply.Changes.Quiet = d.quiet.add(r)
	}
	d.replies.answer(op, reply)
}

// tickBlocked ends long waits. The read goes through a ReadIndex round again, which also finds out if this leader has been
// deposed. A read that is still blocked long after that is refused.
func (d *reader) tickBlocked(r *replica) {
	c := r.calls
	c.waiting = slices.DeleteFunc(c.waiting, func(op *readOp) bool {
		timeout := tick(failureTicks)
		if poll := op.GetPoll(); poll != nil {
			timeout = pollTicks(poll, d.clock)
		}
		switch waited := d.clock.Since(op.arrived); {
		case waited > timeout && !op.reading.WaitExpired:
			op.reading.WaitExpired = true
			c.reads = append(c.reads, op)
			return true
		case waited > timeout+longTimeoutTicks:
			cause := "a key in shard %d is locked by a transaction that waits for another shard"
			if r.state.HaltedFor != 0 {
				cause = "shard %d serves nobody until a recovery has finished rolling it back"
			}
			d.replies.refuse(op, r, api.Refusal_BUSY, fmt.Sprintf(cause, r.Shard))
			return true
		}
		return false
	})
}

// pollTicks is how long a poll may wait.
func pollTicks(poll *api.Poll, clock *hlc.Clock) tick {
	return tick(min(time.Duration(poll.WaitMs)*time.Millisecond, maxPollWait) / clock.TickInterval())
}
