package differential

import (
	"context"
	"fmt"
	"maps"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// watching is a stream to each side, which have the same watches.
type watching struct {
	streams [2]*watchStream
	// latestStart is the highest start revision that any watch has named.
	latestStart int64
}

func (tr *trial) openWatching() *watching {
	w := &watching{}
	for i, s := range tr.sides {
		stream, err := openWatchStream(tr.t.Context(), tr.node(s))
		if err != nil {
			tr.fail("open a watch stream to %s: %v", s.name, err)
		}
		w.streams[i] = stream
	}
	return w
}

// ids lists the open watches.
func (w *watching) ids() []int64 { return slices.Sorted(maps.Keys(w.streams[0].watches)) }

// onStreams is both for the open streams.
func (tr *trial) onStreams(name string, request proto.Message, do func(context.Context, *watchStream) (proto.Message, error)) {
	tr.both(name, request, func(ctx context.Context, node *grpc.ClientConn) (proto.Message, error) {
		if slices.Contains(tr.sides[0].nodes, node) {
			return do(ctx, tr.watching.streams[0])
		}
		return do(ctx, tr.watching.streams[1])
	})
}

func (tr *trial) createWatch() { tr.watch(tr.watchRequest()) }

func (tr *trial) watch(request *pb.WatchCreateRequest) {
	tr.watching.latestStart = max(tr.watching.latestStart, request.StartRevision)
	tr.onStreams("Watch", request, func(ctx context.Context, s *watchStream) (proto.Message, error) { return s.create(ctx, request) })
}

// cancelWatch cancels one watch, or now and then all of them by going to another node.
func (tr *trial) cancelWatch() {
	tr.settle()
	ids := tr.watching.ids()
	if len(ids) == 0 || tr.oneIn(8) {
		for _, s := range tr.watching.streams {
			s.close()
		}
		tr.watching = tr.openWatching()
		return
	}
	request := &pb.WatchCancelRequest{WatchId: pick(tr.drawer, ids...)}
	tr.onStreams("Watch, to cancel", request, func(ctx context.Context, s *watchStream) (proto.Message, error) { return s.cancel(ctx, request) })
}

// watchCompacted starts a watch too early. That has a stream of its own, since etcd reports no progress on one with such a watch.
func (tr *trial) watchCompacted() {
	if tr.compacted < 2 {
		return
	}
	request := everythingFrom(pick(tr.drawer, 1, tr.compacted-1))
	tr.both("Watch, until it ends", request, func(ctx context.Context, node *grpc.ClientConn) (proto.Message, error) {
		s, err := openWatchStream(ctx, node)
		if err != nil {
			return nil, err
		}
		defer s.close()
		if created, err := s.create(ctx, request); err != nil || created.Canceled {
			return created, err
		}
		return s.nextNotice(ctx)
	})
}

func everythingFrom(revision int64) *pb.WatchCreateRequest {
	return &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: toTheEnd, StartRevision: revision}
}

// settle waits until every watch has caught up, and compares the events since the last time.
// It writes first: etcd reports no progress before every watch's start, and an older report may be from before the newest watch.
func (tr *trial) settle() {
	ids := tr.watching.ids()
	if len(ids) == 0 {
		return
	}
	for target := max(tr.revision+1, tr.watching.latestStart); tr.revision < target; {
		tr.send(&pb.PutRequest{Key: tr.key(), Value: tr.value()})
	}
	revision := tr.revision
	tr.onStreams("Watch, for progress", &pb.WatchProgressRequest{}, func(ctx context.Context, s *watchStream) (proto.Message, error) {
		return s.progress(ctx, revision)
	})
	for _, id := range ids {
		var outcomes [2]outcome
		for i, s := range tr.watching.streams {
			w := s.watches[id]
			for _, event := range w.events {
				allowForEvent(event, tr.compacted)
			}
			outcomes[i].answer = &pb.WatchResponse{Events: w.events}
			tr.events += i * len(w.events)
			w.events = nil
		}
		request := tr.watching.streams[0].watches[id].request
		tr.compare(fmt.Sprintf("what watch %d %s gave", id, inline(request.ProtoReflect())), outcomes[0], outcomes[1])
	}
}
