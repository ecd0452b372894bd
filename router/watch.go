package router

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// progressEvery is how long a watch goes without news before it is given a revision alone. Marks come a second apart.
	progressEvery = 4500 * time.Millisecond
	// A watch is read ahead by watchBytes, or by only scarceWatchBytes once all together hold allWatchBytes.
	watchBytes       = 1 << 20
	scarceWatchBytes = 4 << 10
	allWatchBytes    = 64 << 20
	eventBytes       = 96
)

// Event is one key's change. Its value is the watcher's own.
type Event struct {
	Key     string
	Value   []byte
	Expires meta.Time
	Deleted bool
}

// News is all that happened in a watch's range at one revision, in key order. Without events it only marks progress.
type News struct {
	Revision meta.Revision
	Events   []Event
}

// Watch follows the changes in a range. It is a cursor: one that is not read stops being polled for, and costs nothing.
// Whatever guards the dispatcher must guard its methods too.
type Watch struct {
	d      *Dispatcher
	serial uint64
	keys   meta.Range
	ready  func()
	// cursor is the revision through which everything has been queued.
	cursor meta.Revision
	queue  []News
	bytes  int
	toldAt time.Duration
	err    error
	// feed is nil while the watch looks for its first revision, while its queue is full, and after its end.
	feed        *feed
	opening     *Call
	established bool
}

// Watch starts one on a range that is not empty, for the changes after a revision, or with 0 from now on.
// Ready is called, within an event, when there has come to be something to take. It must not block or use the dispatcher.
func (d *Dispatcher) Watch(keys meta.Range, after meta.Revision, ready func()) *Watch {
	w := &Watch{d: d, keys: keys, ready: ready, cursor: after}
	d.watches.add(w)
	if after != 0 {
		d.openFeed([]*Watch{w})
	} else {
		present := &Snapshot{hold: hold{released: true}}
		w.opening = d.spawn(&Call{Kind: Cover, Snapshot: present, Range: keys}, func(call *Call) {
			if w.opening, w.cursor = nil, present.revision; call.Err != nil {
				w.end(call.Err)
			} else if w.err == nil {
				d.openFeed([]*Watch{w})
			}
		})
	}
	d.seek()
	return w
}

// Take hands over what has gathered. An error comes after all that went before it, and is the end of the watch.
func (w *Watch) Take() ([]News, error) {
	news := w.queue
	w.d.watches.bytes -= w.bytes
	w.queue, w.bytes = nil, 0
	switch {
	case len(news) == 0:
		return nil, w.err
	case w.err != nil:
		w.ready()
	case w.feed == nil:
		w.d.openFeed([]*Watch{w})
	case w.feed.held:
		w.feed.pump()
	}
	w.d.seek()
	return news, nil
}

var errWatchClosed = errors.New("the watch is closed")

// Close ends the watch.
func (w *Watch) Close() {
	w.end(errWatchClosed)
	w.d.watches.bytes -= w.bytes
	w.queue, w.bytes = nil, 0
	w.d.reroute()
}

func (w *Watch) end(err error) {
	if w.err != nil {
		return
	}
	w.err = err
	w.d.watches.remove(w)
	if w.opening != nil {
		w.d.cancel(w.opening, err)
	}
	if w.feed != nil {
		w.feed.release(w)
	}
	w.ready()
}

func (d *Dispatcher) endWatches(kind, cause error) {
	for _, w := range d.watches.open.Values() {
		w.end(fmt.Errorf("%w: %w", kind, cause))
	}
}

func (w *Watch) full() bool {
	return w.bytes >= watchBytes || w.bytes >= scarceWatchBytes && w.d.watches.bytes >= allWatchBytes
}

// hear takes a feed's next event. A watch that is full leaves, between two revisions, so as not to hold up the others.
func (w *Watch) hear(event *api.Event, shared bool) {
	revision, last := meta.Revision(event.Revision), len(w.queue)-1
	if revision <= w.cursor {
		return
	}
	if last < 0 || w.queue[last].Revision != revision {
		if shared && w.full() {
			w.cursor = revision - 1
			w.feed.release(w)
			return
		}
		w.tell(revision)
		last++
	}
	w.queue[last].Events = append(w.queue[last].Events, Event{
		Key: string(event.Key), Value: bytes.Clone(event.Value), Expires: meta.Time(event.Expires), Deleted: event.Deleted,
	})
	size := eventBytes + len(event.Key) + len(event.Value)
	w.bytes, w.d.watches.bytes = w.bytes+size, w.d.watches.bytes+size
}

// reach says that the watch has heard all the events through a revision.
func (w *Watch) reach(revision meta.Revision) {
	if revision <= w.cursor {
		return
	}
	if w.cursor = revision; len(w.queue) == 0 && w.d.now-w.toldAt >= progressEvery {
		w.tell(revision)
	}
}

func (w *Watch) tell(revision meta.Revision) {
	if w.queue, w.toldAt = append(w.queue, News{Revision: revision}), w.d.now; len(w.queue) == 1 {
		w.ready()
	}
}
