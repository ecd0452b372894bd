package node

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

const (
	// repliesPerStep times Limits.ReplyBytes is what one job reads. Small requests can have large answers, so the host's
	// bound on requests does not bound these.
	repliesPerStep = 8
	// retriesPerStep is how many blocked reads are tried again for each step of applying, on average.
	retriesPerStep = 256
	// maxPollWait is the longest that a poll may ask to wait.
	maxPollWait = 10 * time.Second
	// maxChangeBytes is the most of Limits.ChangeBytes that one shard gets.
	maxChangeBytes = 16 << 20
)

// blocked is the confirmed reads that a job could not answer.
type blocked struct {
	// waiting need more to be applied: a lock's release, or a change. They were last tried at triedAt, skipped steps ago.
	waiting []*request
	triedAt raft.Index
	skipped int
	// walking are polls far behind. Only the first walks, so that only one holds memory.
	walking []*request
}

// reads is one job's worth of them.
type reads struct {
	requests []*request
	limits   shard.PollLimits
	// walker is the poll that has the turn to walk.
	walker *request
	// tries is for as many of the requests as there was room for.
	tries []try
}

type try struct {
	reply *api.Reply
	err   error
}

// takeReads gives those that are worth a try once an index is applied.
func (n *Node) takeReads(r *replica, reach raft.Index) (s reads) {
	c := r.calls
	if c == nil {
		return s
	}
	s.requests = c.takeReadable(reach)
	if len(c.waiting) > 0 && reach > c.triedAt && (r.applyDue || c.skipped >= len(c.waiting)/retriesPerStep) {
		s.requests, c.waiting, c.skipped = append(s.requests, c.waiting...), nil, 0
	} else if reach > r.state.Applied.Index {
		c.skipped++
	}
	if len(c.walking) > 0 {
		s.walker, c.walking = c.walking[0], c.walking[1:]
		s.requests = slices.Insert(s.requests, 0, s.walker)
	}
	limits := &n.cfg.Limits
	s.limits = shard.PollLimits{
		Now: n.clock.now, Bytes: limits.ReplyBytes, Steps: limits.WalkSteps,
		Room: min(limits.ChangeBytes/max(len(n.awake), 1), maxChangeBytes),
	}
	return s
}

// run is in a job.
func (s *reads) run(m *shard.Machine) {
	s.tries = make([]try, 0, len(s.requests))
	for room := repliesPerStep * s.limits.Bytes; room > 0 && len(s.tries) < len(s.requests); {
		reply, err := s.read(m, s.requests[len(s.tries)])
		s.tries, room = append(s.tries, try{reply, err}), room-reply.SizeVT()
		if errors.Is(err, shard.ErrUnfinished) {
			room -= s.limits.Bytes
		}
	}
}

func (s *reads) read(m *shard.Machine, req *request) (reply *api.Reply, err error) {
	reply, limits := &api.Reply{}, s.limits
	switch op := req.Op.(type) {
	case *api.Request_Gets:
		reply.Results = m.Get(op.Gets.Keys, limits.Bytes)
	case *api.Request_Scan:
		reply.Page, err = m.Scan(op.Scan, &req.reading, limits.Bytes)
	case *api.Request_Read:
		reply.Page, reply.Results, err = m.Read(op.Read, &req.reading, limits.Bytes)
	case *api.Request_Poll:
		limits.Bytes, limits.HasTurn = min(limits.Bytes, int(op.Poll.Bytes)), req == s.walker
		if limits.HasTurn {
			limits.Steps *= maxStepsFactor // It gets one job to each of the writers', and must gain on them.
		}
		reply.Changes, err = m.Poll(op.Poll, &req.reading, limits)
	}
	return reply, err
}

func (n *Node) finishReads(r *replica, s *reads) {
	r.owe(1+len(s.tries), 0)
	for i, t := range s.tries {
		switch req := s.requests[i]; {
		case t.err == nil:
			n.answerRead(r, req, t.reply)
		case errors.Is(t.err, shard.ErrCompacted):
			n.refuse(req, r, api.Refusal_COMPACTED, t.err.Error())
		case errors.Is(t.err, shard.ErrElsewhere):
			n.refuse(req, r, api.Refusal_WRONG_SHARD, t.err.Error())
		case r.removed || !r.leads():
			n.dispatch(req)
		default:
			r.waiting().block(req, t.err, req == s.walker, r.state.Applied.Index)
		}
	}
	n.putOffReads(r, s.requests[len(s.tries):])
}

func (b *blocked) block(req *request, cause error, hadTurn bool, applied raft.Index) {
	switch {
	case errors.Is(cause, shard.ErrWait):
		if len(b.waiting) == 0 {
			b.triedAt = applied
		}
		b.waiting = append(b.waiting, req)
	case hadTurn:
		b.walking = slices.Insert(b.walking, 0, req)
	default:
		b.walking = append(b.walking, req)
	}
}

// putOffReads leaves readable reads to the replica's next job, ahead of any later ones.
func (n *Node) putOffReads(r *replica, reads []*request) {
	if r.removed {
		for _, req := range reads {
			n.dispatch(req)
		}
	} else if len(reads) > 0 {
		c := r.waiting()
		c.confirming = slices.Insert(c.confirming, 0, &readBatch{requests: reads, confirmed: true})
	}
}

func (n *Node) answerRead(r *replica, req *request, reply *api.Reply) {
	if gets := req.GetGets(); gets != nil {
		n.answerResults(r, req, reply, func(i int) []byte { return gets.Keys[i] })
		return
	}
	if read := req.GetRead(); reply.Changes.GetStraddles() || read != nil && (reply.Page.More || len(reply.Results) < len(read.Keys)) {
		reply.Routes = []*api.Route{r.route()}
	}
	n.answer(req, reply)
}

// tickBlocked ends long waits. The read goes through a round again, which also finds out if this leader has been deposed.
func (n *Node) tickBlocked(r *replica) {
	c := r.calls
	c.waiting = slices.DeleteFunc(c.waiting, func(req *request) bool {
		patience := tick(failureTicks)
		if poll := req.GetPoll(); poll != nil {
			patience = tick(min(time.Duration(poll.WaitMs)*time.Millisecond, maxPollWait) / n.TickInterval())
		}
		switch waited := n.ticks - req.arrived; {
		case waited > patience && !req.reading.Hurried:
			req.reading.Hurried, c.reads = true, append(c.reads, req)
			return true
		case waited > patience+patienceTicks:
			n.refuse(req, r, api.Refusal_BUSY, fmt.Sprintf("a key in shard %d is locked by a transaction that waits for another shard", r.Shard))
			return true
		}
		return false
	})
}
