package etcdapi

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

const (
	// watchResponseBytes is the most in a response of several revisions.
	watchResponseBytes = 1 << 20
	// fragmentBytes is where etcd, with its default settings, cuts a response for a watch that has asked for fragments.
	fragmentBytes = 2 << 20
	// unaskedFragmentBytes is where any other response is cut, since no message can have twice as much.
	unaskedFragmentBytes = 1 << 30
	// eventFraming is the most that a list adds to an event, and responseFraming the most that a response adds to its list.
	eventFraming    = 5
	responseFraming = 64
	// notifyAfter is how long a watch with progress_notify goes without a response before it is told of any progress.
	// The router has some to tell about every five seconds.
	notifyAfter = 4 * time.Second
)

// eventStyle is how a watch wants its events.
type eventStyle struct {
	noPuts, noDeletions, previous, notify bool
	// mostBytes is the size at which a response is cut into fragments.
	mostBytes int
}

func styleOf(request *pb.WatchCreateRequest) eventStyle {
	style := eventStyle{
		noPuts:      slices.Contains(request.Filters, pb.WatchCreateRequest_NOPUT),
		noDeletions: slices.Contains(request.Filters, pb.WatchCreateRequest_NODELETE),
		previous:    request.PrevKv, notify: request.ProgressNotify, mostBytes: unaskedFragmentBytes,
	}
	if request.Fragment {
		style.mostBytes = fragmentBytes
	}
	return style
}

// translate gives the events of one revision that pass the filters, and their size in a response.
func (style eventStyle) translate(news kv.News) (events []*mvccpb.Event, size int) {
	for i := range news.Events {
		e := &news.Events[i]
		if e.Deleted && style.noDeletions || !e.Deleted && style.noPuts {
			continue
		}
		event := &mvccpb.Event{Kv: &mvccpb.KeyValue{
			Key: []byte(e.Key), Value: e.Value, ModRevision: int64(news.Revision),
			CreateRevision: int64(e.Created), Version: e.Puts, Lease: int64(e.Lease),
		}}
		if e.Deleted {
			event.Type = mvccpb.Event_DELETE
		}
		if style.previous && e.Previous != nil {
			event.PrevKv = keyValueOf(e.Previous)
			event.PrevKv.Key = event.Kv.Key
		}
		events = append(events, event)
		size += proto.Size(event) + eventFraming
	}
	return events, size
}

// sendNews sends what has gathered for a watcher, or its end.
func (s *watchStream) sendNews(ctx context.Context, w *watcher) error {
	if err := s.cancelIfDenied(ctx, w); err != nil || w.watch == nil {
		return err
	}
	news, taken, err := w.watch.Take(s.progress.limit())
	if compaction, is := errors.AsType[*router.Compaction](err); is {
		return s.sendCompacted(w, max(compaction.Oldest+1, w.compacted))
	} else if err != nil {
		return err
	}
	w.sent = max(w.sent, taken)
	news = slices.DeleteFunc(news, func(item kv.News) bool { return item.Revision < w.start })
	var gathered []*mvccpb.Event
	total := 0
	for _, item := range news {
		style := w.style
		// What came before the compacted revision is not for a watch that began after the compaction. Kubernetes tests for that.
		style.previous = style.previous && item.Revision > w.compacted
		events, size := style.translate(item)
		if total+size > watchResponseBytes {
			if err := s.sendEvents(w, gathered, total); err != nil {
				return err
			}
			gathered, total = nil, 0
		}
		gathered = append(gathered, events...)
		total += size
	}
	if len(gathered) == 0 && len(news) > 0 && w.style.notify && time.Since(w.sentAt) >= notifyAfter {
		return s.show(w, news[len(news)-1].Revision, &pb.WatchResponse{})
	}
	return s.sendEvents(w, gathered, total)
}

// sendEvents sends whole revisions as one response, in fragments if their size calls for that. An event is never cut.
func (s *watchStream) sendEvents(w *watcher, events []*mvccpb.Event, size int) error {
	for len(events) > 0 {
		fit := len(events)
		if room := w.style.mostBytes - responseFraming; size > room {
			fit = fitting(events, room)
		}
		last := meta.Revision(events[len(events)-1].Kv.ModRevision)
		if err := s.show(w, last, &pb.WatchResponse{Events: events[:fit], Fragment: fit < len(events)}); err != nil {
			return err
		}
		events = events[fit:]
	}
	return nil
}

// fitting counts the first events that fit in so many bytes. It is at least one.
func fitting(events []*mvccpb.Event, room int) int {
	for i, event := range events {
		if room -= proto.Size(event) + eventFraming; room < 0 {
			return max(i, 1)
		}
	}
	return len(events)
}

// show sends a response that brings a watcher to a revision.
func (s *watchStream) show(w *watcher, revision meta.Revision, response *pb.WatchResponse) error {
	response.WatchId = w.id
	w.sentAt = time.Now()
	s.progress.shown = max(s.progress.shown, revision)
	return s.send(revision, response)
}
