package etcdapi

import (
	"cmp"
	"context"
	"errors"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// watchService asks for no right as a request comes, because a denial must end only that watch, and not its stream.
var watchService = service{
	desc:      &pb.Watch_ServiceDesc,
	server:    func(f *Front) any { return &watchServer{front: f, room: flow.NewBudget(int64(f.cfg.WatchBytes))} },
	authorize: func(auth.Rights, any) error { return nil },
	describe: func(request proto.Message) observe.Request {
		asked, _ := request.(*pb.WatchRequest)
		return observe.Request{Kind: observe.Watch, Key: asked.GetCreateRequest().GetKey()}
	},
}

// watchServer serves etcd's Watch. This file reads a stream's requests, watch_stream.go acts on them, watch_events.go sends
// each watch's events, and watch_progress.go tells how far all the watches of a stream have got, for which
// watch_counter.go follows the revision counter.
type watchServer struct {
	pb.UnimplementedWatchServer
	front *Front
	// room bounds the memory of the watches themselves. The router bounds that of their events.
	room    *flow.Budget
	counter counterPoller
}

// Watch serves a stream of any number of watches. It goes on after the caller has closed its own half, as the gateway does.
func (s *watchServer) Watch(caller pb.Watch_WatchServer) error {
	return s.front.converse(caller.Context(), func(ctx context.Context, cluster *kv.Conn) error {
		ctx, end := context.WithCancelCause(ctx)
		defer end(nil)
		requests := make(chan watchRequest)
		go func() {
			if err := readWatchRequests(ctx, caller, cluster, requests); !errors.Is(err, io.EOF) {
				end(err)
			}
		}()
		stream := newWatchStream(s, cluster, caller)
		defer stream.close()
		return stream.run(ctx, requests)
	})
}

// watchRequest is a request, with the cluster's revisions as they were after it came.
type watchRequest struct {
	*pb.WatchRequest
	history kv.History
}

// readWatchRequests passes on a stream's requests, one at a time. It waits for the revision counter, so that events need not.
func readWatchRequests(ctx context.Context, caller pb.Watch_WatchServer, cluster *kv.Conn, requests chan<- watchRequest) error {
	for {
		request, err := caller.Recv()
		if err != nil {
			return err
		}
		history, err := cluster.EtcdHistory(ctx)
		if err != nil {
			return err
		}
		select {
		case requests <- watchRequest{request, history}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// watchedRange gives the keys that a watch names. To etcd, a watch without a key is one of the lowest key.
func watchedRange(request *pb.WatchCreateRequest) meta.Range {
	return rangeOf([]byte(cmp.Or(string(request.Key), "\x00")), request.RangeEnd)
}
