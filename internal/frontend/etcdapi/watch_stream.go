package etcdapi

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

const (
	// noWatchID is in the refusal of a watch, and in the progress of a whole stream.
	noWatchID = -1
	// watcherBytes is about what an idle watch takes besides its range.
	watcherBytes = 512
)

// The reasons for which a watch is refused. The first two have etcd's texts.
var (
	errEmptyWatchRange  = errors.New("mvcc: watcher range is empty")
	errDuplicateWatchID = errors.New("mvcc: duplicate watch ID provided on the WatchStream")
	errTooManyWatches   = errors.New("the node has as many watches as its --memory allows; use another node, or give this one more")
)

// noKeys is a range that can be watched, and that never has a key.
var noKeys = meta.Only("")

// watchStream is the watches of one stream. One goroutine serves them all. A caller that does not read blocks that goroutine,
// and the router then stops reading ahead for the stream's watches.
type watchStream struct {
	server  *watchServer
	cluster *kv.Conn
	caller  pb.Watch_WatchServer
	// watchers is by id. nextID is where the search for a free id begins.
	watchers map[int64]*watcher
	nextID   int64
	// ready lists the watchers that may have news. The router adds one only once for each time that it is looked at.
	ready    *flow.Queue[*watcher]
	progress streamProgress
}

// watcher is one watch of a stream.
type watcher struct {
	id    int64
	keys  meta.Range
	start meta.Revision
	style eventStyle
	// watch is nil once the watcher has ended. One that a compaction has ended keeps its id until the caller cancels it.
	watch *kv.Watch
	// compacted is the revision of the last compaction before the watch.
	compacted meta.Revision
	// sent is the revision through which the caller has had every event, and sentAt when it last had a response.
	sent   meta.Revision
	sentAt time.Time
}

func (w *watcher) memory() int64 { return int64(watcherBytes + len(w.keys.Start) + len(w.keys.End)) }

func (w *watcher) end() {
	if w.watch != nil {
		w.watch.Close()
		w.watch = nil
	}
}

func newWatchStream(server *watchServer, cluster *kv.Conn, caller pb.Watch_WatchServer) *watchStream {
	s := &watchStream{
		server: server, cluster: cluster, caller: caller, watchers: map[int64]*watcher{}, ready: flow.NewQueue[*watcher](flow.NewSignal()),
	}
	s.progress = streamProgress{stream: s, counterMoved: flow.NewSignal()}
	return s
}

func (s *watchStream) close() {
	for _, w := range s.watchers {
		s.remove(w)
	}
}

// run serves the stream until it fails, or ctx ends.
func (s *watchStream) run(ctx context.Context, requests <-chan watchRequest) (err error) {
	book := s.server.front.cfg.Book
	for view := book.View(); err == nil; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case request := <-requests:
			err = s.handle(ctx, request)
		case <-s.ready.Filled():
			err = s.eachWatcher(ctx, s.ready.Drain(), s.sendNews)
		case <-s.progress.counterMoved:
			s.progress.offer(s.server.counter.last())
		case <-s.progress.holdEnds:
			s.progress.release()
		case <-view.Outdated:
			view = book.View()
			err = s.eachWatcher(ctx, s.live(), s.cancelIfDenied)
		}
		if err == nil {
			err = s.progress.advance()
		}
	}
	return err
}

// live lists the watchers that have not ended, in no order.
func (s *watchStream) live() (watchers []*watcher) {
	for _, w := range s.watchers {
		if w.watch != nil {
			watchers = append(watchers, w)
		}
	}
	return watchers
}

// eachWatcher visits those of some watchers that have not ended, up to the first error.
func (s *watchStream) eachWatcher(ctx context.Context, watchers []*watcher, visit func(context.Context, *watcher) error) error {
	for _, w := range watchers {
		if w.watch == nil {
			continue
		}
		if err := visit(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

// handle acts on a request. As etcd does, it ignores one of an unknown kind, and the cancelling of an unknown watch.
func (s *watchStream) handle(ctx context.Context, request watchRequest) error {
	switch asked := request.RequestUnion.(type) {
	case *pb.WatchRequest_CreateRequest:
		if asked.CreateRequest != nil {
			return s.create(ctx, asked.CreateRequest, request.history)
		}
	case *pb.WatchRequest_CancelRequest:
		if w := s.watchers[asked.CancelRequest.GetWatchId()]; w != nil {
			s.remove(w)
			return s.send(request.history.Current, &pb.WatchResponse{WatchId: w.id, Canceled: true})
		}
	case *pb.WatchRequest_ProgressRequest:
		s.progress.request(request.history.Current)
	}
	return nil
}

// create starts a watch, or tells the caller why not.
func (s *watchStream) create(ctx context.Context, request *pb.WatchCreateRequest, history kv.History) error {
	w := &watcher{
		id: request.WatchId, keys: watchedRange(request), start: meta.Revision(request.StartRevision), style: styleOf(request),
		compacted: history.Compacted, sentAt: time.Now(),
	}
	denied, err := isDenied(ctx, w)
	if err != nil {
		return err
	}
	if reason := s.refusalOf(w, denied); reason != nil {
		return s.send(history.Current, &pb.WatchResponse{WatchId: noWatchID, Created: true, Canceled: true, CancelReason: reason.Error()})
	}
	s.add(w)
	if err := s.send(history.Current, &pb.WatchResponse{WatchId: w.id, Created: true}); err != nil {
		return err
	}
	if w.start != 0 && w.start < history.Compacted {
		return s.sendCompacted(w, history.Compacted)
	}
	return s.open(ctx, w, history.Current)
}

// refusalOf gives the first reason, in etcd's order, for which a watch cannot be made, or nil.
func (s *watchStream) refusalOf(w *watcher, denied bool) error {
	switch {
	case w.start < 0:
		return rpctypes.ErrCompacted
	case denied:
		return rpctypes.ErrGRPCPermissionDenied
	case w.keys.Empty():
		return errEmptyWatchRange
	case w.id != 0 && s.watchers[w.id] != nil:
		return errDuplicateWatchID
	case s.server.room.Spent():
		return errTooManyWatches
	}
	return nil
}

// add gives a watcher its place, and an id if the caller has named none.
func (s *watchStream) add(w *watcher) {
	if w.id == 0 {
		for s.watchers[s.nextID] != nil {
			s.nextID++
		}
		w.id = s.nextID
		s.nextID++
	}
	s.watchers[w.id] = w
	s.server.room.Take(w.memory())
}

func (s *watchStream) remove(w *watcher) {
	w.end()
	delete(s.watchers, w.id)
	s.server.room.Give(w.memory())
}

// open has the router follow a watcher's range. No shard speaks of a revision in the future, so a watch that starts there
// follows its range from now on, and leaves out what comes too early. Nothing is written at revision 1.
func (s *watchStream) open(ctx context.Context, w *watcher, current meta.Revision) (err error) {
	w.sent = current
	if w.start != 0 {
		w.sent = max(min(w.start-1, current), 1)
	}
	keys := kv.Clip(w.keys)
	if keys.Empty() {
		keys = noKeys // Its bounds differ only beyond the length of any key.
	}
	options := router.WatchOptions{Previous: w.style.previous, Shared: true}
	if w.watch, err = s.cluster.OpenWatch(ctx, keys, w.sent, options, func() { s.ready.Push(w) }); err == nil {
		s.progress.join(w)
	}
	return err
}

// isDenied reports whether the caller lacks the right to a watcher's keys. It fails if the node cannot tell.
func isDenied(ctx context.Context, w *watcher) (bool, error) {
	err := auth.Require(ctx, func(rights auth.Rights) error { return rights.OnRange(api.Right_READ, w.keys) })
	if status.Code(err) == codes.PermissionDenied {
		return true, nil
	}
	return false, err
}

// cancelIfDenied ends a watcher whose caller has lost the right to its keys.
func (s *watchStream) cancelIfDenied(ctx context.Context, w *watcher) error {
	if denied, err := isDenied(ctx, w); !denied {
		return err
	}
	s.remove(w)
	return s.send(w.sent, &pb.WatchResponse{WatchId: w.id, Canceled: true, CancelReason: rpctypes.ErrGRPCPermissionDenied.Error()})
}

// sendCompacted ends a watcher that is behind the oldest revision at which a watch can start. etcd's header has no revision then.
func (s *watchStream) sendCompacted(w *watcher, oldest meta.Revision) error {
	w.end()
	return s.send(0, &pb.WatchResponse{WatchId: w.id, Canceled: true, CompactRevision: int64(oldest)})
}

// send gives a response its header, and sends it.
func (s *watchStream) send(revision meta.Revision, response *pb.WatchResponse) error {
	response.Header = s.server.front.header(revision)
	return s.caller.Send(response)
}
