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

// feed polls the shards for some watches, and puts their answers in revision order.
//
// Each answer has a mark, through which its shard will have no other changes. Events are passed on as far as the lowest
// mark. So when one shard has an event, the others are asked to be complete through it, and nothing waits for a timer.
type feed struct {
	d *Dispatcher
	// watches is in order of start, and keeps those that have left.
	watches  []*Watch
	members  int
	segments []*segment
	// cursor is the revision through which events have been passed on.
	cursor meta.Revision
	// held says that the only watch is full, and stirred that the feed is to be pumped at the end of the event.
	held, stirred bool
	// untidy says that the feed may be worth regrouping.
	untidy bool
}

// segment is the feed's keys in what the map believes to be one shard.
type segment struct {
	spans []*api.Span
	// It has all the events through mark, once it has been heard from.
	mark   meta.Revision
	heard  bool
	events []*api.Event
	// ahead is how many of those it may hold and still be polled: none, unless its last answer showed it to be far behind.
	ahead int
	// vigil waits for any change, and chase for the mark to reach an event elsewhere.
	vigil, chase *Call
	dropped      bool
}

func (d *Dispatcher) openFeed(watches []*Watch) {
	f := &feed{d: d, watches: watches, members: len(watches), cursor: meta.Newest}
	var ranges []meta.Range
	for _, w := range watches {
		w.feed, f.cursor, ranges = f, min(f.cursor, w.cursor), append(ranges, w.keys)
	}
	f.segments = d.segment(meta.Union(ranges), f.cursor)
	if f.pump(); len(watches) < maxFeedWatches/2 {
		d.markUntidy(f)
	}
}

func (d *Dispatcher) segment(ranges []meta.Range, mark meta.Revision) (segments []*segment) {
	var boundary string
	for _, keys := range ranges {
		for piece := range d.routes.pieces(keys) {
			if len(segments) == 0 || boundary != "" && piece.Start >= boundary {
				segments, boundary = append(segments, &segment{mark: mark}), d.routes.boundaryAfter(piece.Start)
			}
			last := segments[len(segments)-1]
			last.spans = append(last.spans, piece.Proto())
		}
	}
	return segments
}

// pump passes on what it can, and polls for more. A segment that holds an answer is not polled, which bounds the events.
func (f *feed) pump() {
	low, wanted, heard := meta.Newest, f.cursor, true
	for _, s := range f.segments {
		low, heard = min(low, s.mark), heard && s.heard
		if n := len(s.events); n > 0 {
			wanted = max(wanted, meta.Revision(s.events[n-1].Revision))
		}
	}
	if heard {
		f.advance(low)
	}
	if f.held = len(f.watches) == 1 && f.watches[0].full(); f.held || f.members == 0 {
		return
	}
	for _, s := range f.segments {
		switch {
		case len(s.events) > s.ahead || s.chase != nil:
		case !s.heard || s.mark < wanted:
			s.chase = f.poll(s, wanted)
		case s.vigil == nil:
			s.vigil = f.poll(s, 0)
		}
	}
}

func (f *feed) advance(low meta.Revision) {
	var events []*api.Event
	for _, s := range f.segments {
		due := sort.Search(len(s.events), func(i int) bool { return meta.Revision(s.events[i].Revision) > low })
		if events, s.events = append(events, s.events[:due]...), s.events[due:]; len(s.events) == 0 {
			s.events = nil
		}
	}
	if len(f.segments) > 1 {
		slices.SortFunc(events, func(a, b *api.Event) int {
			return cmp.Or(cmp.Compare(a.Revision, b.Revision), bytes.Compare(a.Key, b.Key))
		})
	}
	for w := range f.eachWatch {
		if !w.established {
			w.established = true
			w.tell(w.cursor)
		}
	}
	for _, event := range events {
		f.pass(event)
	}
	for w := range f.eachWatch {
		w.reach(low)
	}
	f.cursor = low
}

func (f *feed) eachWatch(yield func(*Watch) bool) {
	for _, w := range f.watches {
		if w.feed == f && !yield(w) {
			return
		}
	}
}

func (f *feed) pass(event *api.Event) {
	above := sort.Search(len(f.watches), func(i int) bool { return f.watches[i].keys.Start > string(event.Key) })
	for _, w := range f.watches[:above] {
		if w.feed == f && (w.keys.End == "" || string(event.Key) < w.keys.End) {
			w.hear(event, len(f.watches) > 1)
		}
	}
}

func (f *feed) wait() time.Duration {
	return min(max(time.Duration(len(f.segments))*waitPerSegment, minPollWait), maxPollWait)
}

func (f *feed) pollBytes() int {
	return min(max(feedBytes/len(f.segments), minPollBytes), meta.BatchBytes)
}

func (f *feed) poll(s *segment, until meta.Revision) *Call {
	request := &api.Poll{
		Spans: s.spans, After: int64(s.mark), Until: int64(until),
		WaitMs: uint32(f.wait().Milliseconds()), Bytes: uint32(f.pollBytes()),
	}
	call := &Call{Kind: poll, Key: string(s.spans[0].Start), request: &api.Request{Op: &api.Request_Poll{Poll: request}}}
	return f.d.spawn(call, func(call *Call) {
		if until == 0 {
			s.vigil = nil
		} else {
			s.chase = nil
		}
		if !s.dropped {
			f.take(s, call, meta.Revision(request.After))
		}
	})
}

func (f *feed) take(s *segment, call *Call, after meta.Revision) {
	switch changes := call.reply.GetChanges(); {
	case errors.Is(call.Err, ErrCompacted) && after < s.mark: // The other poll has got further.
	case call.Err != nil:
		f.fail(call.Err)
		return
	case changes.Straddles:
		f.divide(s)
	default:
		fresh := sort.Search(len(changes.Events), func(i int) bool { return meta.Revision(changes.Events[i].Revision) > s.mark })
		s.events, s.mark, s.heard = append(s.events, changes.Events[fresh:]...), max(s.mark, meta.Revision(changes.ResolvedTimestamp)), true
		if s.ahead = 0; changes.SizeVT() >= f.pollBytes()/2 {
			s.ahead = len(changes.Events) - 1
		}
		f.d.Observe(s.mark)
	}
	if !f.stirred {
		f.stirred, f.d.watches.stirred = true, append(f.d.watches.stirred, f)
	}
}

// pumpFeeds does so once for all the answers in a frame.
func (d *Dispatcher) pumpFeeds() {
	for _, f := range d.watches.stirred {
		if f.stirred = false; f.members > 0 {
			f.pump()
		}
	}
	d.watches.stirred = nil
}

// divide follows a split. The events that the segment holds go to its first part, since only their order matters.
func (f *feed) divide(s *segment) {
	f.drop(s)
	parts := f.d.segment(meta.Ranges(s.spans), s.mark)
	parts[0].events = s.events
	for _, part := range parts {
		part.heard = s.heard
	}
	i := slices.Index(f.segments, s)
	f.segments = slices.Replace(f.segments, i, i+1, parts...)
	f.d.markUntidy(f)
}

func (f *feed) drop(s *segment) {
	s.dropped = true
	for _, call := range [...]*Call{s.vigil, s.chase} {
		if call != nil {
			f.d.cancel(call, errWatchClosed)
		}
	}
}

// fail lets each watch try alone, since the error may be due to another's cursor.
func (f *feed) fail(err error) {
	for w := range f.eachWatch {
		if len(f.watches) == 1 {
			w.end(err)
		} else {
			f.release(w)
			f.d.openFeed([]*Watch{w})
		}
	}
}

func (f *feed) release(w *Watch) {
	w.feed = nil
	if f.members--; f.members > 0 {
		f.d.markUntidy(f)
		return
	}
	for _, s := range f.segments {
		f.drop(s)
	}
}
