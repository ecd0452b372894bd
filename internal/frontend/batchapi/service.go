// Package batchapi serves the Batch service: the streams on which Go clients, and the nodes themselves, send requests.
//
// A stream is not read while its last frame waits to be admitted, or while its client's replies pile up. gRPC's flow
// control then holds the client back.
//
//   - service.go accepts a stream, and relays it if it is meant for another node.
//   - stream.go passes a stream's requests to the node's loop, and queues the replies. cost.go weighs them for admission.
//   - waiting_room.go counts watches' long polls apart from those.
//   - rights.go states which rights each request needs, and ruling.go carries the denials into the reply.
//   - account.go counts a client's calls for shardctl top, and account_audit.go logs those that must be.
//   - redact.go hides the shard boundaries that lie outside a user's grants.
package batchapi

import (
	"context"
	"errors"
	"io"
	"strconv"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/admission"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/rpc"
)

// Service implements api.BatchServer.
type Service struct {
	api.UnimplementedBatchServer
	book  *peer.AddressBook
	pool  *peer.Pool
	inbox *loop.Inbox
	// Requests counts and times all that the service answers.
	Requests *metrics.Requests
	// Observer, unless nil, counts and logs clients' calls. It must be set before any stream is served.
	Observer *observe.Observer

	// shares admits the requests of all streams but the coordinators', and unsent counts the replies that wait.
	shares *admission.Shares
	unsent *flow.Budget
	// waiting counts the long polls of all streams.
	waiting *flow.Budget

	mu       sync.Mutex
	lastConn node.ConnID
	streams  map[node.ConnID]*servedStream
}

// New makes a service that holds about limit bytes of requests, and as many of replies.
func New(book *peer.AddressBook, pool *peer.Pool, inbox *loop.Inbox, limit int64) *Service {
	return &Service{
		book: book, pool: pool, inbox: inbox, Requests: metrics.NewRequests(),
		shares: admission.NewShares(limit), unsent: flow.NewBudget(limit), waiting: flow.NewBudget(limit),
		streams: map[node.ConnID]*servedStream{},
	}
}

// Exchange serves one stream, or relays it to the node that it is meant for.
func (s *Service) Exchange(stream api.Batch_ExchangeServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	view, intended := s.book.View(), peer.IntendedNode(ctx)
	self := meta.NodeID(view.Self.Node)
	switch cluster := peer.Metadata(ctx, rpc.ClusterIDKey); {
	case !view.IsMember():
		return status.Errorf(codes.FailedPrecondition, "the node at %s is not a member of a cluster", view.Self.Address)
	case cluster != "" && cluster != view.Self.ClusterId:
		return status.Errorf(codes.FailedPrecondition, "the node at %s belongs to another cluster", view.Self.Address)
	case intended != 0 && intended != self && peer.Metadata(ctx, rpc.RelayKey) != "":
		return s.relay(ctx, cancel, stream, intended)
	case intended != 0 && intended != self:
		return status.Errorf(codes.FailedPrecondition, "the node at %s is %v, not %v", view.Self.Address, self, intended)
	}
	if err := stream.SendHeader(identityHeader(view.Self.ClusterId, self)); err != nil {
		return err
	}
	return pipe(ctx, cancel, stream, s.open(ctx, originOf(ctx)))
}

// originOf tells who has opened a stream. A caller that claims to be a node is believed only if it may be one.
func originOf(ctx context.Context) origin {
	switch {
	case peer.Metadata(ctx, rpc.CallerNodeKey) == "", !auth.UserOf(ctx).IsNode():
		return fromClient
	case peer.Metadata(ctx, rpc.CoordinatorKey) == "":
		return fromNode
	default:
		return fromCoordinator
	}
}

// Open gives the node's own kv.Conn a stream that skips the network. The stream lasts until ctx ends.
func (s *Service) Open(ctx context.Context) (kv.Stream, error) { return s.open(ctx, fromNode), nil }

// OpenForCoordinator is Open for the kv.Conn that runs the node's coordinator tasks.
func (s *Service) OpenForCoordinator(ctx context.Context) (kv.Stream, error) {
	return s.open(ctx, fromCoordinator), nil
}

// Reply queues a frame of answers for its stream. It never blocks.
func (s *Service) Reply(reply node.ClientFrame) {
	s.mu.Lock()
	stream := s.streams[reply.Conn]
	s.mu.Unlock()
	if stream != nil {
		stream.answer(reply.Frame)
	}
}

// open registers a new stream, which is closed and forgotten when ctx ends.
func (s *Service) open(ctx context.Context, from origin) *servedStream {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastConn++
	opened := &servedStream{
		ctx: ctx, id: s.lastConn, origin: from, book: s.book, inbox: s.inbox,
		share: s.join(ctx, from), unsent: s.unsent, waitingRoom: waitingRoom{all: s.waiting},
		requests: s.Requests, changed: flow.NewSignal(), pending: map[uint64]pending{},
	}
	if from == fromClient {
		opened.authorizer.user = auth.UserOf(ctx)
		opened.account = newAccount(ctx, s.Observer)
	}
	s.streams[opened.id] = opened
	context.AfterFunc(ctx, func() {
		opened.close()
		s.inbox.Disconnected(opened.id)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.streams, opened.id)
	})
	return opened
}

// join gives the share that a stream draws on.
func (s *Service) join(ctx context.Context, from origin) *admission.Share {
	switch caller := auth.CallerOf(ctx); from {
	case fromCoordinator:
		// The requests that fill the node may be transactions that wait for these, so each coordinator has a bound to itself.
		return admission.NewShares(s.unsent.Limit()).Join(meta.NodeUser, caller.Address)
	case fromNode:
		return s.shares.Join(meta.NodeUser, caller.Address)
	default:
		return s.shares.Join(caller.User, caller.Address)
	}
}

// identityHeader is the metadata that names a cluster and one of its nodes.
func identityHeader(cluster string, id meta.NodeID) metadata.MD {
	return metadata.Pairs(rpc.ClusterIDKey, cluster, rpc.NodeKey, strconv.FormatUint(uint64(id), 10))
}

// relay pipes a stream to a node that the client cannot reach itself. That node authorizes and bounds the stream.
func (s *Service) relay(ctx context.Context, cancel context.CancelCauseFunc, stream api.Batch_ExchangeServer, to meta.NodeID) error {
	view := s.book.View()
	address := view.Address(to)
	if address == "" {
		return status.Errorf(codes.FailedPrecondition, "the node at %s knows of no node %v", view.Self.Address, to)
	}
	link, err := s.pool.Relay(ctx, address)
	if err != nil {
		return status.Errorf(codes.Unavailable, "cannot relay to %v: %v", to, err)
	}
	md := identityHeader(view.Self.ClusterId, to)
	md.Set(rpc.RelayedKey, "1")
	md.Set(rpc.AddressKey, auth.CallerOf(ctx).Address)
	for _, key := range []string{rpc.CallerNodeKey, rpc.CoordinatorKey, rpc.ProtocolKey} {
		md.Set(key, metadata.ValueFromIncomingContext(ctx, key)...)
	}
	if user := auth.UserOf(ctx); user != nil {
		md.Set(rpc.UserKey, user.Name)
		md.Set(rpc.FingerprintKey, string(user.Key))
	}
	onward, err := api.NewBatchClient(link).Exchange(metadata.NewOutgoingContext(ctx, md))
	if err != nil {
		return err
	}
	header, _ := onward.Header()
	if header == nil {
		_, err := onward.Recv()
		return err
	}
	if err := stream.SendHeader(header); err != nil {
		return err
	}
	return pipe(ctx, cancel, stream, onward)
}

// backend is what answers a client: a servedStream, or a stream to another node.
type backend interface {
	kv.Stream
	CloseSend() error
}

// pipe passes frames both ways until the backend has given its last reply or either side fails.
func pipe(ctx context.Context, cancel context.CancelCauseFunc, client api.Batch_ExchangeServer, back backend) error {
	go func() {
		if err := forward(client, back); err != nil {
			cancel(err)
		}
	}()
	for {
		frame, err := back.Recv()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if err := client.Send(frame); err != nil {
			return err
		}
	}
}

// forward passes the client's frames to the backend until the client has sent its last.
func forward(client api.Batch_ExchangeServer, back backend) error {
	for {
		frame, err := client.Recv()
		if errors.Is(err, io.EOF) {
			return back.CloseSend()
		}
		if err == nil {
			err = back.Send(frame)
		}
		if err != nil {
			return err
		}
	}
}
