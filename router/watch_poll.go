package router

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Each poll states how many bytes it will take, and a shard never sends more. So the segments can share a budget, and a
// feed's memory does not depend on the size of its shards' values. A revision that is larger than a segment's share is only
// announced. Such revisions are fetched in their order while the budget lasts, and the next one to be passed on is fetched always.
// A revision that is too large for one answer comes in parts, of which all but the first wait until it is the next.

const (
	// pollWait is how long a long poll waits, and crowdedPause how long the next is held back if the node had no room for that.
	pollWait     = time.Second
	crowdedPause = pollWait / 2
	// feedBytes is a feed's budget, though each segment may have minPollBytes.
	feedBytes    = 8 << 20
	minPollBytes = 512
	// maxBlindBytes is the most for a segment that is not known to be behind, since any number of those may fill at once.
	maxBlindBytes = 64 << 10
	// maxCatchUpPolls is how many a feed has in flight, so that a watch of many shards begins without crowding out other calls.
	maxCatchUpPolls = 512
)

// pollOp asks one shard for a segment's changes, or a node about its quiet shards.
type pollOp struct {
	firstKey string
	request  *api.Poll
	// shard is where the poll was last sent.
	shard   meta.ShardID
	changes *api.Changes
}

func (op *pollOp) position() position { return position{key: op.firstKey} }

func (op *pollOp) fill(request *api.Request, _ meta.Range) {
	op.shard = meta.ShardID(request.Shard)
	request.Op = &api.Request_Poll{Poll: op.request}
}

func (op *pollOp) accept(reply *api.Reply) bool {
	op.changes = reply.Changes
	return op.changes != nil
}

// pollSegments sends the polls that a feed lacks. Its lowest resolved timestamp is resolved, and it has an event at wanted.
func (ws *watchSet) pollSegments(f *feed, resolved, wanted meta.Revision) {
	window, behind := maxCatchUpPolls, false
	for _, s := range f.segments {
		if s.catchUpPoll != nil {
			window--
		}
		behind = behind || s.nextBytes > 0
	}
	if behind {
		slices.SortStableFunc(f.segments, func(a, b *segment) int { return cmp.Compare(a.resolved, b.resolved) })
	}
	blind, page := ws.pollBytes(f)
	room := min(feedBytes-f.bytes, ws.limit-ws.bytes)
	for _, s := range f.segments {
		switch {
		case len(s.events) > s.prefetch || s.catchUpPoll != nil || len(s.resume) > 0 && s.resolved > resolved:
		case s.heard && s.resolved >= wanted:
			if s.longPoll == nil && !s.pausing {
				s.longPoll = ws.poll(f, s, 0, blind, 0)
			}
		case window <= 0:
		case s.nextBytes > page:
			room -= s.nextBytes // Once one does not fit, no later one goes ahead of it.
			if room >= 0 || s.resolved == resolved {
				s.catchUpPoll = ws.poll(f, s, wanted, s.nextBytes, s.nextBytes)
				window--
			}
		case s.nextBytes > 0:
			s.catchUpPoll = ws.poll(f, s, wanted, page, 0)
			window--
		default:
			s.catchUpPoll = ws.poll(f, s, wanted, blind, 0)
			window--
		}
	}
}

// pollBytes gives the share of the budgets for a poll of one of a feed's segments: blind if the segment is not known to be behind,
// and page if it is. A segment can hold two answers, and the two kinds each get half of the limit for all watches.
func (ws *watchSet) pollBytes(f *feed) (blind, page int) {
	share := func(segments, most int) int {
		return max(min(feedBytes/2/len(f.segments), ws.limit/4/max(segments, 1), most), min(minPollBytes, ws.limit))
	}
	blind = share(ws.polledSegments, maxBlindBytes)
	if ws.bytes >= ws.limit {
		return blind, share(ws.segmentsBehind, maxBlindBytes)
	}
	return blind, share(ws.segmentsBehind, meta.BatchBytes)
}

// poll sends a segment's catch-up poll for the revision until, or with 0 its long poll. The feed counts reserved bytes as held
// until the answer comes.
func (ws *watchSet) poll(f *feed, s *segment, until meta.Revision, bytes, reserved int) *Call {
	op := &pollOp{request: &api.Poll{After: int64(s.resolved), Until: int64(until), WaitMs: uint32(pollWait.Milliseconds())}}
	if s.quiet != nil {
		s.quiet.fill(op, f.spans)
	} else {
		op.firstKey = string(s.spans[0].Start)
		op.request.Spans = s.spans
		op.request.Bytes = uint32(bytes)
		op.request.TakesParts, op.request.Resume, op.request.Previous = true, s.resume, f.previous
		op.request.WantsCursor = len(f.segments) > 1 // A lone shard's poll costs no more than the node's would.
	}
	ws.hold(f, reserved)
	return ws.submitSubCall(op, func(call *Call) {
		ws.hold(f, -reserved)
		if until == 0 {
			s.longPoll = nil
		} else {
			s.catchUpPoll = nil
		}
		if !s.dropped {
			ws.polled(f, s, op, call.Err)
		}
	})
}

// polled takes in the answer to one of a segment's polls.
func (ws *watchSet) polled(f *feed, s *segment, op *pollOp, err error) {
	s.answeredAt = ws.clock.now
	switch {
	case errors.Is(err, ErrCompacted) && meta.Revision(op.request.After) < s.resolved: // The other poll has got further.
	case err != nil:
		ws.failFeed(f, err)
		return
	case s.quiet != nil:
		ws.takeWakings(f, s, op)
	case op.changes.Straddles:
		ws.splitSegment(f, s)
	default:
		ws.takeChanges(f, s, op.changes)
		if op.changes.Quiet != nil && len(s.events) == 0 && s.nextBytes == 0 {
			ws.goQuiet(f, s, op.shard, op.changes.Quiet)
		}
	}
	if op.changes.GetCrowded() && len(op.changes.Events) == 0 && !s.dropped {
		ws.pauseLongPolls(f, s)
	}
	ws.pumpLater(f)
}

// takeChanges adds a shard's answer to its segment, less what the segment's other poll has brought already.
func (ws *watchSet) takeChanges(f *feed, s *segment, changes *api.Changes) {
	resolved := meta.Revision(changes.ResolvedTimestamp)
	s.heard = true
	gain := cmp.Or(cmp.Compare(resolved, s.resolved), bytes.Compare(changes.Resume, s.resume))
	if gain < 0 {
		return
	}
	events := changes.Events[firstAbove(changes.Events, s.resolved):]
	for len(events) > 0 && meta.Revision(events[0].Revision) == s.resolved+1 && bytes.Compare(events[0].Key, s.resume) < 0 {
		events = events[1:]
	}
	s.events = append(s.events, events...)
	ws.hold(f, memoryOf(events...))
	if gain > 0 || changes.NextBytes > 0 {
		ws.setNextBytes(s, int(changes.NextBytes))
	}
	s.resolved, s.resume = resolved, changes.Resume
	switch {
	case len(s.resume) > 0:
		s.prefetch = len(s.events) - firstAbove(s.events, resolved)
	case s.nextBytes > 0:
		s.prefetch = max(len(events)-1, 0)
	default:
		s.prefetch = 0
	}
	ws.clock.observe(resolved)
}

func (ws *watchSet) setNextBytes(s *segment, bytes int) {
	ws.segmentsBehind += min(bytes, 1) - min(s.nextBytes, 1)
	s.nextBytes = bytes
}

func (ws *watchSet) pauseLongPolls(f *feed, s *segment) {
	s.pausing = true
	ws.clock.after(crowdedPause, func() {
		s.pausing = false
		if !s.dropped {
			ws.pump(f)
		}
	})
}
