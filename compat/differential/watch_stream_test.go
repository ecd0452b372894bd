package differential

import (
	"context"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
)

const (
	// wholeStream is the watch id of a report of progress for all watches.
	wholeStream = -1
	// askEvery is how often progress is asked for, since etcd ignores the question while a watch is behind.
	askEvery = 20 * time.Millisecond
)

// watchStream is one side's stream. It gathers each watch's events, and holds the messages to the rules that
// a comparison of events cannot show.
type watchStream struct {
	stream   pb.Watch_WatchClient
	close    context.CancelFunc
	received chan *pb.WatchResponse
	// ended is set before received is closed.
	ended   error
	watches map[int64]*watch
}

type watch struct {
	request *pb.WatchCreateRequest
	events  []*mvccpb.Event
	// createdAt is the store's revision at its creation, and complete the one through which it has been told everything.
	createdAt, complete int64
}

func openWatchStream(ctx context.Context, node *grpc.ClientConn) (*watchStream, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := pb.NewWatchClient(node).Watch(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	// The buffer keeps the caller from holding a server back between two settlings.
	s := &watchStream{stream: stream, close: cancel, received: make(chan *pb.WatchResponse, 1<<16), watches: map[int64]*watch{}}
	go func() {
		defer close(s.received)
		for s.ended == nil {
			var response *pb.WatchResponse
			if response, s.ended = stream.Recv(); s.ended == nil {
				s.received <- response
			}
		}
	}()
	return s, nil
}

func (s *watchStream) create(ctx context.Context, request *pb.WatchCreateRequest) (*pb.WatchResponse, error) {
	if err := s.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}); err != nil {
		return nil, err
	}
	created, err := s.nextNotice(ctx)
	if err == nil && !created.Canceled {
		s.watches[created.WatchId] = &watch{request: request, createdAt: created.GetHeader().GetRevision()}
	}
	return created, err
}

func (s *watchStream) cancel(ctx context.Context, request *pb.WatchCancelRequest) (*pb.WatchResponse, error) {
	if err := s.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: request}}); err != nil {
		return nil, err
	}
	defer delete(s.watches, request.WatchId)
	return s.nextNotice(ctx)
}

// nextNotice waits for the news that a watch was created or has ended.
func (s *watchStream) nextNotice(ctx context.Context) (*pb.WatchResponse, error) {
	for {
		response, err := s.next(ctx, nil)
		if err != nil || response.Created || response.Canceled {
			return response, err
		}
	}
}

// progress asks until all watches are said to have reached a revision, and returns that report, or any notice before it.
func (s *watchStream) progress(ctx context.Context, revision int64) (*pb.WatchResponse, error) {
	for {
		if err := s.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}); err != nil {
			return nil, err
		}
		for again := time.After(askEvery); ; {
			response, err := s.next(ctx, again)
			if err != nil {
				return nil, err
			}
			if response == nil {
				break
			}
			if response.Created || response.Canceled || response.WatchId == wholeStream && response.GetHeader().GetRevision() >= revision {
				return response, nil
			}
		}
	}
}

// next takes in one message, and returns it. It returns nil if timeout fires first.
func (s *watchStream) next(ctx context.Context, timeout <-chan time.Time) (*pb.WatchResponse, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-timeout:
		return nil, nil
	case response, open := <-s.received:
		if !open {
			return nil, s.ended
		}
		if err := s.takeIn(response); err != nil {
			return nil, fmt.Errorf("%w: %.600s", err, inline(response.ProtoReflect()))
		}
		return response, nil
	}
}

func (s *watchStream) takeIn(response *pb.WatchResponse) error {
	revision := response.GetHeader().GetRevision()
	switch w := s.watches[response.WatchId]; {
	case response.Created || response.Canceled:
	case response.WatchId == wholeStream:
		for _, w := range s.watches {
			if revision > w.createdAt { // An earlier report may have been made before the watch.
				w.complete = max(w.complete, revision)
			}
		}
	case w == nil:
		return fmt.Errorf("there is no watch %d", response.WatchId)
	default:
		return w.takeIn(response)
	}
	return nil
}

func (w *watch) takeIn(response *pb.WatchResponse) error {
	revision := response.GetHeader().GetRevision()
	if response.Fragment && !w.request.Fragment || len(response.Events) == 0 && !w.request.ProgressNotify {
		return fmt.Errorf("watch %d did not ask for such a message", response.WatchId)
	}
	for _, event := range response.Events {
		if event.PrevKv != nil && !w.request.PrevKv {
			return fmt.Errorf("watch %d did not ask for previous values", response.WatchId)
		}
		if at := event.GetKv().GetModRevision(); at <= w.complete || at > revision {
			return fmt.Errorf("watch %d was complete through %d, and has an event at %d under a header of %d", response.WatchId, w.complete, at, revision)
		}
	}
	w.events = append(w.events, response.Events...)
	if !response.Fragment {
		w.complete = max(w.complete, revision)
	}
	return nil
}
