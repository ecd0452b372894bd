package router

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// progressEvery is how long a watch goes without news before it is given a revision alone. It falls between two of the
	// resolved timestamps of an idle range, which come a second apart.
	progressEvery = 4500 * time.Millisecond
	// A watch is read ahead by watchBytes, or by only scarceWatchBytes once all watches together have reached their limit.
	watchBytes       = 1 << 20
	scarceWatchBytes = 4 << 10
	// allWatchBytes is that limit, unless the driver sets another.
	allWatchBytes = 64 << 20
	// eventBytes is about what a queued event takes besides its key and value.
	eventBytes = 96
)

var errWatchClosed = errors.New("the watch is closed")

// Event is one key's change. Its value is the watcher's own.
type Event struct {
	Key     string
	Value   []byte
	Expires meta.Time
	Deleted bool
}

// News is all that happened in a watch's range at one revision, in key order. Without events it only reports progress.
type News struct {
	Revision meta.Revision
	Events   []Event
}

// Watch follows the changes in a range, from Dispatcher.Watch until CloseWatch. It is a cursor: a watch whose news is not
// taken stops being polled for, and costs nothing.
type Watch struct {
	// serial orders the watches by their start.
	serial uint64
	keys   meta.Range
	ready  func()
	// cursor is the revision through which everything has been queued.
	cursor meta.Revision
	// queue is the news that has not been taken, bytes is its size, and queuedAt is when the latest was added.
	queue    []News
	bytes    int
	queuedAt time.Duration
	// err is set when the watch ends.
	err error
	// opening is the call that finds the first revision of a watch from now on.
	opening *Call
	// feed is nil while the watch is opening, after it has left a shared feed for being full, and after its end.
	feed *feed
	// established says that the watch has had its first news, which tells that all its shards have answered.
	established bool
}

// watchSet runs all of a client's watches. This file queues each watch's news, watch_feed.go merges the shards' events,
// watch_poll.go asks for those within a budget, watch_quiet.go lets a node speak for its idle shards, and watch_regroup.go
// lets watches share polls.
type watchSet struct {
	*sender
	reader *snapshotReader

	open       btree.Map[uint64, *Watch]
	lastSerial uint64
	// bytes is what all the watches' queues and feeds hold, and limit is about the most that they should.
	bytes, limit int
	// polledSegments counts the segments of all feeds that are polled for events, and segmentsBehind those that have more to fetch.
	polledSegments, segmentsBehind int
	// answered is the feeds to pump at the end of the event.
	answered []*feed
	// candidates is the feeds that may be worth regrouping: those that are small, have lost watches, or have met a split.
	candidates []*feed
	// regroupSet says that a timer will regroup the candidates.
	regroupSet bool
}

// start opens a watch for the changes after a revision. With 0 it first finds a revision that stands for the present.
func (ws *watchSet) start(keys meta.Range, after meta.Revision, ready func()) *Watch {
	ws.lastSerial++
	w := &Watch{serial: ws.lastSerial, keys: keys, ready: ready, cursor: after}
	ws.open.Set(w.serial, w)
	if after != 0 {
		ws.openFeed(w)
		return w
	}
	cover := &CoverOp{Snapshot: &Snapshot{pin: pinHolder{released: true}}, Range: keys}
	w.opening = &Call{Op: cover, then: func(call *Call) {
		w.opening = nil
		w.cursor = cover.Snapshot.revision
		if call.Err != nil {
			ws.end(w, call.Err)
		} else if w.err == nil {
			ws.openFeed(w)
		}
	}}
	ws.reader.cover(w.opening, cover)
	return w
}

// drain empties a watch's queue, and returns what was in it.
func (ws *watchSet) drain(w *Watch) []News {
	news := w.queue
	ws.bytes -= w.bytes
	w.queue, w.bytes = nil, 0
	return news
}

// resume follows the taking of a watch's news. It polls again if the watch was full, or signals the watch's end.
func (ws *watchSet) resume(w *Watch) {
	switch {
	case w.err != nil:
		w.ready()
	case w.feed == nil:
		ws.openFeed(w)
	case w.feed.blocked:
		ws.pump(w.feed)
	}
}

// end stops a watch with an error, unless it has ended already. Its queued news can still be taken.
func (ws *watchSet) end(w *Watch, err error) {
	if w.err != nil {
		return
	}
	w.err = err
	ws.open.Delete(w.serial)
	if w.opening != nil {
		ws.cancel(w.opening, err)
	}
	if w.feed != nil {
		ws.leaveFeed(w)
	}
	w.ready()
}

func (ws *watchSet) endAll(kind, cause error) {
	for _, w := range ws.open.Values() {
		ws.end(w, fmt.Errorf("%w: %w", kind, cause))
	}
}

// full reports whether a watch has been read ahead as far as it may be.
func (ws *watchSet) full(w *Watch) bool {
	return w.bytes >= watchBytes || w.bytes >= scarceWatchBytes && ws.bytes >= ws.limit
}

// queueEvent gives a watch its feed's next event. A full watch leaves a shared feed, between two revisions, so as not to
// hold up the other watches.
func (ws *watchSet) queueEvent(w *Watch, event *api.Event) {
	revision, last := meta.Revision(event.Revision), len(w.queue)-1
	if revision <= w.cursor {
		return
	}
	if last < 0 || w.queue[last].Revision != revision {
		if len(w.feed.watches) > 1 && ws.full(w) {
			w.cursor = revision - 1
			ws.leaveFeed(w)
			return
		}
		ws.queueNews(w, revision)
		last++
	}
	w.queue[last].Events = append(w.queue[last].Events, Event{
		Key: string(event.Key), Value: bytes.Clone(event.Value), Expires: meta.Time(event.Expires), Deleted: event.Deleted,
	})
	size := memoryOf(event)
	w.bytes += size
	ws.bytes += size
}

// memoryOf is about what some events take.
func memoryOf(events ...*api.Event) (size int) {
	for _, event := range events {
		size += eventBytes + len(event.Key) + len(event.Value)
	}
	return size
}

// advanceCursor notes that a watch has had all the events through a revision, and reports that progress if it is time to.
func (ws *watchSet) advanceCursor(w *Watch, revision meta.Revision) {
	if revision <= w.cursor {
		return
	}
	w.cursor = revision
	if len(w.queue) == 0 && ws.clock.now-w.queuedAt >= progressEvery {
		ws.queueNews(w, revision)
	}
}

// queueNews adds news of a revision, as yet without events, to a watch's queue.
func (ws *watchSet) queueNews(w *Watch, revision meta.Revision) {
	w.queue = append(w.queue, News{Revision: revision})
	w.queuedAt = ws.clock.now
	if len(w.queue) == 1 {
		w.ready()
	}
}
