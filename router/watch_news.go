package router

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// eventBytes is about what a queued event takes besides its key and values.
const eventBytes = 128

// Event is one key's change. Its value is the watcher's own, unless the watch is Shared.
type Event struct {
	Key     string
	Value   []byte
	Expires meta.Time
	Deleted bool
	Place   meta.Place
	meta.EtcdFields
	// Previous is what the change replaced, without its key. It is nil if the key was absent, or the watch has not asked.
	Previous *api.KeyValue
}

// eventOf copies an event out of its frame.
func eventOf(e *api.Event) Event {
	event := Event{
		Key: string(e.Key), Value: bytes.Clone(e.Value), Expires: meta.Time(e.Expires), Deleted: e.Deleted, Place: meta.Place(e.Place),
		EtcdFields: meta.EtcdFields{Created: meta.Revision(e.CreateRevision), Puts: e.Version, Lease: meta.LeaseID(e.Lease)},
	}
	if e.Previous != nil {
		event.Previous = proto.CloneOf(e.Previous)
	}
	return event
}

// News is all that happened in a watch's range at one revision, by place and then by key. Without events it only reports progress.
type News struct {
	Revision meta.Revision
	Events   []Event
}

// batch is a feed's events at one revision.
type batch struct {
	events []*api.Event
	// lowest and highest are the bounds of their keys.
	lowest, highest []byte
	// shared is made for the first Shared watch that has any of the events, and bytes is its size.
	shared []Event
	bytes  int
}

func newBatch(events []*api.Event) batch {
	byKey := func(a, b *api.Event) int { return bytes.Compare(a.Key, b.Key) }
	return batch{events: events, lowest: slices.MinFunc(events, byKey).Key, highest: slices.MaxFunc(events, byKey).Key}
}

// within gives a watch's part of the batch, and its size.
func (b *batch) within(w *Watch) (events []Event, size int) {
	if w.options.Shared && b.shared == nil {
		b.shared = make([]Event, len(b.events))
		for i, e := range b.events {
			b.shared[i] = eventOf(e)
		}
		b.bytes = News{Events: b.shared}.memory()
	}
	if w.options.Shared && w.follows(b.lowest) && w.follows(b.highest) {
		return b.shared, b.bytes
	}
	for i, e := range b.events {
		switch {
		case !w.follows(e.Key):
		case w.options.Shared:
			events = append(events, b.shared[i])
		default:
			events = append(events, eventOf(e))
		}
	}
	return events, News{Events: events}.memory()
}

// memoryOf is about what some events take.
func memoryOf(events ...*api.Event) (size int) {
	for _, event := range events {
		size += eventBytes + len(event.Key) + len(event.Value) + event.Previous.SizeVT()
	}
	return size
}

// memory is memoryOf for the events of some news.
func (n News) memory() (size int) {
	for i := range n.Events {
		event := &n.Events[i]
		size += eventBytes + len(event.Key) + len(event.Value) + event.Previous.SizeVT()
	}
	return size
}
