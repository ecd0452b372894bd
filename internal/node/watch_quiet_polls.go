package node

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
)

// quietPolls serves the polls that ask about all of a watch's quiet shards on this node. They need no replica and no job.
//
// They are answered only at the end of a turn, when every shard that the turn has changed has been woken.
type quietPolls struct {
	clock   *hlc.Clock
	replies *responder
	quiet   *quietShards
	counter *counterClient

	// waiting wait for a shard to wake, and closing for a timestamp to be closed. The host bounds their number.
	waiting, closing []*quietPoll
	// seen is the progress that the polls were last checked against. unchecked says that one has come or moved on since.
	seen      quietProgress
	unchecked bool
}

type quietPoll struct {
	*request
	ranges []meta.Range
	// checked is a position through which none of its shards has woken.
	checked quietPosition
	// until is the timestamp that a closing poll waits for.
	until meta.Revision
	// After its deadline a waiting poll begins closing, and a closing one has the shards woken that hold it up.
	deadline tick
}

// serve takes in a poll. One that names a revision which the HLC has not reached waits for a tick, and gets what is closed then.
func (ps *quietPolls) serve(req *request) {
	asked := req.GetPoll()
	p := &quietPoll{request: req, ranges: meta.Ranges(asked.Spans), checked: quietPosition(asked.Quiet.Position), deadline: req.arrived}
	ps.unchecked = true
	switch until := meta.Revision(asked.Until); {
	case !ps.quiet.knows(asked.Quiet):
		ps.replies.answer(req, &api.Reply{Changes: &api.Changes{}})
	case declinesToWait(asked):
		ps.beginClosing(p, ps.counter.usersRevision())
	case until == 0:
		p.deadline += pollTicks(asked, ps.clock)
		ps.waiting = append(ps.waiting, p)
	case ps.counter.etcd() && until > ps.counter.now:
		ps.counter.refresh()
		ps.beginClosing(p, until)
	case ps.clock.Observe(req.observed) && until <= ps.counter.usersRevision():
		ps.beginClosing(p, until)
	default:
		ps.waiting = append(ps.waiting, p)
	}
}

func (ps *quietPolls) beginClosing(p *quietPoll, until meta.Revision) {
	p.until = max(until, firstRevision)
	p.deadline = ps.clock.Ticks() + failureTicks
	ps.closing = append(ps.closing, p)
	ps.unchecked = true
}

// tick asks again for what may have been lost, and ends long waits, so that a watch of idle shards moves on too.
func (ps *quietPolls) tick() {
	now := ps.clock.Ticks()
	var overdue meta.Revision
	for _, p := range ps.closing {
		if now > p.deadline {
			overdue = max(overdue, min(p.until, ps.counter.usersRevision()))
		}
	}
	if overdue != 0 {
		ps.quiet.wakeBehind(overdue)
	}
	ps.waiting = slices.DeleteFunc(ps.waiting, func(p *quietPoll) bool {
		if now > p.deadline {
			ps.beginClosing(p, ps.counter.usersRevision())
		}
		return p.until != 0
	})
	if len(ps.closing) > 0 {
		ps.quiet.closeNow()
		ps.unchecked = true
	}
}

// endTurn has a timestamp closed if any poll needs a later one, and answers the polls that need not wait.
func (ps *quietPolls) endTurn() {
	now := ps.counter.usersRevision()
	if slices.ContainsFunc(ps.closing, func(p *quietPoll) bool { return min(p.until, now) > ps.quiet.asked }) {
		ps.quiet.closeNow()
	}
	progress := ps.quiet.progress()
	if len(ps.waiting)+len(ps.closing) == 0 || progress == ps.seen && !ps.unchecked {
		return
	}
	ps.seen = progress
	ps.unchecked = false
	closed := ps.quiet.closed()
	ps.waiting = slices.DeleteFunc(ps.waiting, func(p *quietPoll) bool {
		if p.checked < ps.quiet.forgotten || p.checked < progress.position && len(ps.quiet.wokenIn(p.ranges, p.checked)) > 0 {
			ps.answer(p, closed)
		}
		p.checked = progress.position
		return p.answered
	})
	ps.closing = slices.DeleteFunc(ps.closing, func(p *quietPoll) bool {
		if p.until <= closed || ps.clock.Ticks() > p.deadline {
			ps.answer(p, closed)
		}
		return p.answered
	})
}

// answer gives no cursor if some of the wakings that the poll has yet to hear of are forgotten.
func (ps *quietPolls) answer(p *quietPoll, closed meta.Revision) {
	changes := &api.Changes{}
	if p.checked >= ps.quiet.forgotten {
		changes.Quiet = ps.quiet.cursor()
		changes.ResolvedTimestamp = int64(closed)
		changes.Woken = meta.Convert[uint64](ps.quiet.wokenIn(p.ranges, p.checked))
	}
	ps.replies.answer(p.request, &api.Reply{Changes: changes})
}
