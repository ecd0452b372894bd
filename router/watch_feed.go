package router

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// feed polls the shards for some watches, and puts the shards' events in revision order.
//
// Each answer has a resolved timestamp, through which its shard will have no other changes. Events are passed on as far as
// the lowest resolved timestamp of all the shards. So when one shard has an event, the others are asked to resolve through
// its revision, and nothing waits for a timer.
type feed struct {
	// watches is in order of the ranges' starts, and keeps the watches that have left. members counts those that have not.
	watches []*Watch
	members int
	// spans is the keys of all the watches. The segments share those out, in no order, and may include some that are dropped.
	spans    []*api.Span
	segments []*segment
	// bytes is the size of the segments' events, and of the oversized revisions that they are fetching.
	bytes int
	// cursor is the revision through which events have been passed on.
	cursor meta.Revision
	// previous says that the watches have asked for Event.Previous. Either all have or none.
	previous bool
	// blocked says that the feed does not poll, because its only watch is full.
	blocked bool
	// quiet has the segments that stand for a node's quiet shards.
	quiet map[meta.NodeID]*segment
	// answered and candidate say that the feed is in the watchSet's lists of those names.
	answered, candidate bool
}

// segment is a feed's keys in what the route map believes to be one shard, or else in all the quiet shards of one node.
type segment struct {
	// Only one of these is set.
	spans []*api.Span
	quiet *quietSet
	// The segment has had all its events through resolved. heard says that its shard has answered at least once.
	resolved meta.Revision
	heard    bool
	// resume, unless empty, says that the segment also has a part of the next revision: its events below this key.
	resume []byte
	// answeredAt is when the last answer came.
	answeredAt time.Duration
	// events have yet to be passed on.
	events []*api.Event
	// nextBytes, unless 0, says that the revision just above resolved has events, and how large a poll it takes to get them.
	nextBytes int
	// prefetch is how many events the segment may hold and still be polled. It is above 0 only if the last answer left some out.
	prefetch int
	// longPoll waits for any change, and catchUpPoll for the resolved timestamp to reach an event in another segment.
	longPoll, catchUpPoll *Call
	// pausing holds back the next long poll, for a node that had no room for the last.
	pausing bool
	// dropped says that the feed no longer has the segment, so the answers to its polls are ignored.
	dropped bool
}

// eachMember yields the watches that have not left the feed.
func (f *feed) eachMember(yield func(*Watch) bool) {
	for _, w := range f.watches {
		if w.feed == f && !yield(w) {
			return
		}
	}
}

// openFeed starts polling for watches, which are in order of their ranges' starts, from the lowest of their cursors.
func (ws *watchSet) openFeed(watches ...*Watch) {
	f := &feed{watches: watches, members: len(watches), cursor: meta.Newest, quiet: map[meta.NodeID]*segment{}}
	f.previous = watches[0].options.Previous
	var ranges []meta.Range
	for _, w := range watches {
		w.feed = f
		f.cursor = min(f.cursor, w.cursor)
		ranges = append(ranges, w.keys)
	}
	ranges = meta.Union(ranges)
	f.spans = meta.Spans(ranges)
	ws.addSegments(f, ranges, f.cursor, false)
	ws.pump(f)
	if len(watches) < maxFeedWatches/2 {
		ws.addCandidate(f)
	}
}

// addSegments groups ranges, which ascend, by shard, and returns the first of the segments that this gives a feed.
func (ws *watchSet) addSegments(f *feed, ranges []meta.Range, resolved meta.Revision, heard bool) *segment {
	first := len(f.segments)
	var boundary string
	for _, keys := range ranges {
		for piece := range ws.routes.pieces(keys) {
			if len(f.segments) == first || boundary != "" && piece.Start >= boundary {
				f.segments = append(f.segments, &segment{resolved: resolved, heard: heard, answeredAt: ws.clock.now})
				boundary = ws.routes.boundaryAfter(piece.Start)
			}
			last := f.segments[len(f.segments)-1]
			last.spans = append(last.spans, piece.Proto())
		}
	}
	ws.polledSegments += len(f.segments) - first
	return f.segments[first]
}

// pump passes on the events that it can, and polls for more.
func (ws *watchSet) pump(f *feed) {
	f.segments = slices.DeleteFunc(f.segments, func(s *segment) bool { return s.dropped })
	resolved, wanted, heard := meta.Newest, f.cursor, true
	for _, s := range f.segments {
		resolved = min(resolved, s.resolved)
		heard = heard && s.heard
		wanted = max(wanted, s.lastKnownEvent())
	}
	if heard {
		ws.deliver(f, resolved)
	}
	for w := range f.eachMember {
		wanted = max(wanted, w.awaited)
	}
	f.blocked = len(f.watches) == 1 && ws.full(f.watches[0])
	if !f.blocked && f.members > 0 {
		ws.pollSegments(f, resolved, wanted)
	}
}

// lastKnownEvent is the revision of the latest event that the segment holds or has been told of, or 0.
func (s *segment) lastKnownEvent() meta.Revision {
	switch n := len(s.events); {
	case s.nextBytes > 0:
		return s.resolved + 1
	case n > 0:
		return meta.Revision(s.events[n-1].Revision)
	}
	return 0
}

// hold counts bytes towards what a feed holds. A negative number gives them back.
func (ws *watchSet) hold(f *feed, bytes int) {
	f.bytes += bytes
	ws.bytes += bytes
}

// firstAbove is the index of the first event with a higher revision than the one given.
func firstAbove(events []*api.Event, revision meta.Revision) int {
	return sort.Search(len(events), func(i int) bool { return meta.Revision(events[i].Revision) > revision })
}

// deliver gives the watches the events of all segments through a revision, which every segment has resolved.
func (ws *watchSet) deliver(f *feed, through meta.Revision) {
	var events []*api.Event
	answeredAt := ws.clock.now
	for _, s := range f.segments {
		answeredAt = min(answeredAt, s.answeredAt)
		due := firstAbove(s.events, through)
		events = append(events, s.events[:due]...)
		clear(s.events[:due])
		s.events = s.events[due:]
		if len(s.events) == 0 {
			s.events = nil
		}
	}
	ws.hold(f, -memoryOf(events...))
	if len(f.segments) > 1 || ws.clock.etcd {
		slices.SortFunc(events, func(a, b *api.Event) int {
			return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Place, b.Place), bytes.Compare(a.Key, b.Key))
		})
	}
	for w := range f.eachMember {
		if !w.established {
			w.established = true
			ws.queueNews(w, News{Revision: w.cursor})
		}
	}
	for len(events) > 0 {
		b := newBatch(events[:firstAbove(events, meta.Revision(events[0].Revision))])
		events = events[len(b.events):]
		above := sort.Search(len(f.watches), func(i int) bool { return f.watches[i].keys.Start > string(b.highest) })
		for _, w := range f.watches[:above] {
			if w.feed == f && (w.keys.End == "" || string(b.lowest) < w.keys.End) {
				ws.queueBatch(w, &b)
			}
		}
	}
	for w := range f.eachMember {
		ws.advanceCursor(w, through, answeredAt)
	}
	f.cursor = through
}

// pumpLater has a feed pumped at the end of the event.
func (ws *watchSet) pumpLater(f *feed) {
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
// A revision that it has only begun on is fetched anew.
func (ws *watchSet) splitSegment(f *feed, s *segment) {
	first := ws.addSegments(f, meta.Ranges(s.spans), s.resolved, s.heard)
	whole := firstAbove(s.events, s.resolved)
	first.events, s.events = s.events[:whole:whole], s.events[whole:]
	ws.dropSegment(f, s)
	ws.addCandidate(f)
}

// dropSegment cancels a segment's polls, and lets go of its events. The next pump takes it out of the feed.
func (ws *watchSet) dropSegment(f *feed, s *segment) {
	if s.dropped {
		return
	}
	s.dropped = true
	if s.quiet == nil {
		ws.polledSegments--
	}
	ws.setNextBytes(s, 0)
	ws.hold(f, -memoryOf(s.events...))
	s.events = nil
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
		ws.dropSegment(f, s)
	}
}
