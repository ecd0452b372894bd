package router

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/tidwall/btree"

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
)

var errWatchClosed = errors.New("the watch is closed")

// WatchOptions is what a watch asks for besides its range and its revision.
type WatchOptions struct {
	// Previous asks for Event.Previous.
	Previous bool
	// Shared promises that the watcher changes no event, so that a thousand watches of a range need not hold a thousand copies.
	Shared bool
}

// Watch follows the changes in a range, from Dispatcher.Watch until CloseWatch. It is a cursor: a watch whose news is not
// taken stops being polled for, and costs nothing.
type Watch struct {
	// serial orders the watches by their start.
	serial  uint64
	keys    meta.Range
	options WatchOptions
	ready   func()
	// cursor is the revision through which everything has been queued.
	cursor meta.Revision
	// awaited, unless 0, is a revision that the watcher waits for the cursor to reach.
	awaited meta.Revision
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

// watchSet runs all of a client's watches. This file queues each watch's news, which watch_news.go makes.
// watch_feed.go merges the shards' events, watch_poll.go asks for those within a budget, watch_quiet.go lets a node speak
// for its idle shards, and watch_regroup.go lets watches share polls.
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
func (ws *watchSet) start(keys meta.Range, after meta.Revision, options WatchOptions, ready func()) *Watch {
	ws.lastSerial++
	w := &Watch{serial: ws.lastSerial, keys: keys, options: options, ready: ready, cursor: after}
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

// drain takes the news through a revision out of a watch's queue.
func (ws *watchSet) drain(w *Watch, through meta.Revision) []News {
	due := sort.Search(len(w.queue), func(i int) bool { return w.queue[i].Revision > through })
	news, freed := w.queue[:due:due], w.bytes
	if due == len(w.queue) {
		w.queue = nil
	} else {
		w.queue, freed = slices.Clone(w.queue[due:]), 0
		for _, item := range news {
			freed += item.memory()
		}
	}
	w.bytes -= freed
	ws.bytes -= freed
	return news
}

// follows reports whether a key is in the watch's range. It does not copy the key.
func (w *Watch) follows(key []byte) bool {
	return string(key) >= w.keys.Start && (w.keys.End == "" || string(key) < w.keys.End)
}

// Taken is the revision through which the watch has handed over all its events.
func (w *Watch) Taken() meta.Revision {
	if len(w.queue) > 0 {
		return w.queue[0].Revision - 1
	}
	return w.cursor
}

// hasten has a watch's shards resolve through a revision now, and signals the watch when they have.
func (ws *watchSet) hasten(w *Watch, through meta.Revision) {
	if through <= w.cursor {
		w.ready()
		return
	}
	w.awaited = through
	if w.feed != nil {
		ws.pumpLater(w.feed)
	}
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

// queueBatch gives a watch its part of its feed's next revision. A full watch leaves a shared feed instead, so as not to hold
// up the other watches.
func (ws *watchSet) queueBatch(w *Watch, b *batch) {
	revision := meta.Revision(b.events[0].Revision)
	if revision <= w.cursor {
		return
	}
	switch events, size := b.within(w); {
	case len(events) == 0:
	case len(w.feed.watches) > 1 && ws.full(w):
		w.cursor = revision - 1
		ws.leaveFeed(w)
	default:
		ws.queueNews(w, News{Revision: revision, Events: events})
		w.bytes += size
		ws.bytes += size
	}
}

// advanceCursor notes that a watch has had all the events through a revision, and reports that progress if it is time to.
// The revisions of an idle etcd cluster stand still. There the same one is reported again, if all the shards still answer.
func (ws *watchSet) advanceCursor(w *Watch, revision meta.Revision, answeredAt time.Duration) {
	alive := revision > w.cursor || ws.clock.etcd && answeredAt > w.queuedAt+progressEvery/2
	w.cursor = max(w.cursor, revision)
	if alive && len(w.queue) == 0 && ws.clock.now-w.queuedAt >= progressEvery {
		ws.queueNews(w, News{Revision: w.cursor})
	}
	if w.awaited != 0 && w.awaited <= w.cursor {
		w.awaited = 0
		w.ready()
	}
}

// queueNews adds news to a watch's queue.
func (ws *watchSet) queueNews(w *Watch, news News) {
	w.queue = append(w.queue, news)
	w.queuedAt = ws.clock.now
	if len(w.queue) == 1 {
		w.ready()
	}
}
