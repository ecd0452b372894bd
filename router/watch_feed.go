package router

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sort"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// A poll waits for a second, or for up to five in a feed of very many shards.
	minPollWait    = time.Second
	maxPollWait    = 5 * time.Second
	waitPerSegment = 5 * time.Millisecond
	// feedBytes is what a feed's segments may hold together, though each may have minPollBytes.
	feedBytes    = 8 << 20
	minPollBytes = 4 << 10
)

// feed polls the shards for some watches, and puts the shards' events in revision order.
//
// Each answer has a resolved timestamp, through which its shard will have no other changes. Events are passed on as far as
// the lowest resolved timestamp of all the shards. So when one shard has an event, the others are asked to resolve through
// its revision, and nothing waits for a timer.
type feed struct {
	// watches is in order of the ranges' starts, and keeps the watches that have left. members counts those that have not.
	watches  []*Watch
	members  int
	segments []*segment
	// cursor is the revision through which events have been passed on.
	cursor meta.Revision
	// blocked says that the feed does not poll, because its only watch is full.
	blocked bool
	// answered and candidate say that the feed is in the watchSet's lists of those names.
	answered, candidate bool
}

// segment is a feed's keys in what the route map believes to be one shard.
type segment struct {
	spans []*api.Span
	// The segment has had all its events through resolved. heard says that its shard has answered at least once.
	resolved meta.Revision
	heard    bool
	// events have yet to be passed on.
	events []*api.Event
	// prefetch is how many events the segment may hold and still be polled. It is above 0 only if the last answer showed
	// the segment to be far behind.
	prefetch int
	// longPoll waits for any change, and catchUpPoll for the resolved timestamp to reach an event in another segment.
	longPoll, catchUpPoll *Call
	// dropped says that the feed no longer has the segment, so the answers to its polls are ignored.
	dropped bool
}

// pollOp asks one shard for a segment's changes.
type pollOp struct {
	firstKey string
	request  *api.Poll
	changes  *api.Changes
}

func (op *pollOp) position() position { return position{key: op.firstKey} }

func (op *pollOp) fill(request *api.Request, _ meta.Range) {
	request.Op = &api.Request_Poll{Poll: op.request}
}

func (op *pollOp) accept(reply *api.Reply) bool {
	op.changes = reply.Changes
	return op.changes != nil
}

// eachMember yields the watches that have not left the feed.
func (f *feed) eachMember(yield func(*Watch) bool) {
	for _, w := range f.watches {
		if w.feed == f && !yield(w) {
			return
		}
	}
}

func (f *feed) pollWait() time.Duration {
	return min(max(time.Duration(len(f.segments))*waitPerSegment, minPollWait), maxPollWait)
}

func (f *feed) pollBytes() int {
	return min(max(feedBytes/len(f.segments), minPollBytes), meta.BatchBytes)
}

// openFeed starts polling for watches, which are in order of their ranges' starts, from the lowest of their cursors.
func (ws *watchSet) openFeed(watches ...*Watch) {
	f := &feed{watches: watches, members: len(watches), cursor: meta.Newest}
	var ranges []meta.Range
	for _, w := range watches {
		w.feed = f
		f.cursor = min(f.cursor, w.cursor)
		ranges = append(ranges, w.keys)
	}
	f.segments = ws.segmentsOf(meta.Union(ranges), f.cursor)
	ws.pump(f)
	if len(watches) < maxFeedWatches/2 {
		ws.addCandidate(f)
	}
}

// segmentsOf groups ranges, which ascend, by shard.
func (ws *watchSet) segmentsOf(ranges []meta.Range, resolved meta.Revision) (segments []*segment) {
	var boundary string
	for _, keys := range ranges {
		for piece := range ws.routes.pieces(keys) {
			if len(segments) == 0 || boundary != "" && piece.Start >= boundary {
				segments = append(segments, &segment{resolved: resolved})
				boundary = ws.routes.boundaryAfter(piece.Start)
			}
			last := segments[len(segments)-1]
			last.spans = append(last.spans, piece.Proto())
		}
	}
	return segments
}

// pump passes on the events that it can, and polls for more. A segment that holds more events than its prefetch is not
// polled, which bounds the feed's memory.
func (ws *watchSet) pump(f *feed) {
	resolved, wanted, heard := meta.Newest, f.cursor, true
	for _, s := range f.segments {
		resolved = min(resolved, s.resolved)
		heard = heard && s.heard
		if n := len(s.events); n > 0 {
			wanted = max(wanted, meta.Revision(s.events[n-1].Revision))
		}
	}
	if heard {
		ws.deliver(f, resolved)
	}
	f.blocked = len(f.watches) == 1 && ws.full(f.watches[0])
	if f.blocked || f.members == 0 {
		return
	}
	for _, s := range f.segments {
		switch {
		case len(s.events) > s.prefetch || s.catchUpPoll != nil:
		case !s.heard || s.resolved < wanted:
			s.catchUpPoll = ws.poll(f, s, wanted)
		case s.longPoll == nil:
			s.longPoll = ws.poll(f, s, 0)
		}
	}
}

// firstAbove is the index of the first event with a higher revision than the one given.
func firstAbove(events []*api.Event, revision meta.Revision) int {
	return sort.Search(len(events), func(i int) bool { return meta.Revision(events[i].Revision) > revision })
}

// deliver gives the watches the events of all segments through a revision, which every segment has resolved.
func (ws *watchSet) deliver(f *feed, through meta.Revision) {
	var events []*api.Event
	for _, s := range f.segments {
		due := firstAbove(s.events, through)
		events = append(events, s.events[:due]...)
		s.events = s.events[due:]
		if len(s.events) == 0 {
			s.events = nil
		}
	}
	if len(f.segments) > 1 {
		slices.SortFunc(events, func(a, b *api.Event) int {
			return cmp.Or(cmp.Compare(a.Revision, b.Revision), bytes.Compare(a.Key, b.Key))
		})
	}
	for w := range f.eachMember {
		if !w.established {
			w.established = true
			ws.queueNews(w, w.cursor)
		}
	}
	for _, event := range events {
		above := sort.Search(len(f.watches), func(i int) bool { return f.watches[i].keys.Start > string(event.Key) })
		for _, w := range f.watches[:above] {
			if w.feed == f && (w.keys.End == "" || string(event.Key) < w.keys.End) {
				ws.queueEvent(w, event)
			}
		}
	}
	for w := range f.eachMember {
		ws.advanceCursor(w, through)
	}
	f.cursor = through
}

// poll sends a segment's catch-up poll for the revision until, or with 0 its long poll.
func (ws *watchSet) poll(f *feed, s *segment, until meta.Revision) *Call {
	op := &pollOp{firstKey: string(s.spans[0].Start), request: &api.Poll{
		Spans: s.spans, After: int64(s.resolved), Until: int64(until),
		WaitMs: uint32(f.pollWait().Milliseconds()), Bytes: uint32(f.pollBytes()),
	}}
	return ws.submitSubCall(op, func(call *Call) {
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
	switch changes := op.changes; {
	case errors.Is(err, ErrCompacted) && meta.Revision(op.request.After) < s.resolved: // The other poll has got further.
	case err != nil:
		ws.failFeed(f, err)
		return
	case changes.Straddles:
		ws.splitSegment(f, s)
	default:
		s.events = append(s.events, changes.Events[firstAbove(changes.Events, s.resolved):]...)
		s.resolved = max(s.resolved, meta.Revision(changes.ResolvedTimestamp))
		s.heard = true
		s.prefetch = 0
		if changes.SizeVT() >= f.pollBytes()/2 {
			s.prefetch = len(changes.Events) - 1
		}
		ws.clock.observe(s.resolved)
	}
	if !f.answered {
		f.answered = true
		ws.answered = append(ws.answered, f)
	}
}

// pumpAnswered pumps each feed once for all the answers that it has had in an event.
func (ws *watchSet) pumpAnswered() {
	for _, f := range ws.answered {
		f.answered = false
		if f.members > 0 {
			ws.pump(f)
		}
	}
	ws.answered = nil
}

// splitSegment follows a split of a segment's shard. The segment's events go to the first part, since only their order matters.
func (ws *watchSet) splitSegment(f *feed, s *segment) {
	ws.dropSegment(s)
	parts := ws.segmentsOf(meta.Ranges(s.spans), s.resolved)
	parts[0].events = s.events
	for _, part := range parts {
		part.heard = s.heard
	}
	i := slices.Index(f.segments, s)
	f.segments = slices.Replace(f.segments, i, i+1, parts...)
	ws.addCandidate(f)
}

func (ws *watchSet) dropSegment(s *segment) {
	s.dropped = true
	for _, call := range [...]*Call{s.longPoll, s.catchUpPoll} {
		if call != nil {
			ws.cancel(call, errWatchClosed)
		}
	}
}

// failFeed ends a feed's only watch with an error. Of several watches each tries again alone, since the error may be due
// to another watch's cursor.
func (ws *watchSet) failFeed(f *feed, err error) {
	for w := range f.eachMember {
		if len(f.watches) == 1 {
			ws.end(w, err)
		} else {
			ws.leaveFeed(w)
			ws.openFeed(w)
		}
	}
}

// leaveFeed takes a watch out of its feed. The feed stops polling when its last watch has left.
func (ws *watchSet) leaveFeed(w *Watch) {
	f := w.feed
	w.feed = nil
	f.members--
	if f.members > 0 {
		ws.addCandidate(f)
		return
	}
	for _, s := range f.segments {
		ws.dropSegment(s)
	}
}
