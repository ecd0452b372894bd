// Package batchapi serves the Batch service: the streams on which Go clients, and the nodes themselves, send requests.
//
// A stream is not read while too much that it or the whole node has admitted is unanswered, or while its replies pile
// up. gRPC's flow control then holds the client back.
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
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/rpc"
)

// streamShare is how many streams it takes to fill one of the node's budgets.
const streamShare = 4

// Service implements api.BatchServer.
type Service struct {
	api.UnimplementedBatchServer
	book  *peer.Book
	pool  *peer.Pool
	inbox *loop.Inbox
	// Requests counts and times all that the service answers.
	Requests *metrics.Requests

	whole       load
	streamLimit int64

	mu       sync.Mutex
	lastConn node.ConnID
	sessions map[node.ConnID]*session
}

// load is what one stream, or all together, has in the node.
type load struct {
	// unanswered is the weight of the requests admitted, and unsent the bytes of the replies that wait.
	unanswered, unsent *flow.Budget
}

func newLoad(limit int64) load {
	return load{unanswered: flow.NewBudget(limit), unsent: flow.NewBudget(limit)}
}

// New makes a service that holds about limit bytes of requests, and as many of replies.
func New(book *peer.Book, pool *peer.Pool, inbox *loop.Inbox, limit int64) *Service {
	return &Service{
		book: book, pool: pool, inbox: inbox, Requests: metrics.NewRequests(),
		whole: newLoad(limit), streamLimit: limit / streamShare, sessions: map[node.ConnID]*session{},
	}
}

// Exchange serves one stream, or relays it.
func (s *Service) Exchange(stream api.Batch_ExchangeServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	view, meant := s.book.View(), peer.Meant(ctx)
	self := meta.NodeID(view.Self.Node)
	switch cluster := peer.Metadata(ctx, rpc.ClusterIDKey); {
	case !view.IsMember():
		return status.Errorf(codes.FailedPrecondition, "the node at %s is not a member of a cluster", view.Self.Address)
	case cluster != "" && cluster != view.Self.ClusterId:
		return status.Errorf(codes.FailedPrecondition, "the node at %s belongs to another cluster", view.Self.Address)
	case meant != 0 && meant != self && peer.Metadata(ctx, rpc.RelayKey) != "":
		return s.relay(ctx, cancel, stream, meant)
	case meant != 0 && meant != self:
		return status.Errorf(codes.FailedPrecondition, "the node at %s is %v, not %v", view.Self.Address, self, meant)
	}
	if err := stream.SendHeader(naming(view.Self.ClusterId, self)); err != nil {
		return err
	}
	return pipe(ctx, cancel, stream, s.open(ctx, originOf(ctx)))
}

func originOf(ctx context.Context) origin {
	switch {
	case peer.Metadata(ctx, rpc.CallerNodeKey) == "", !auth.UserOf(ctx).IsNode():
		return fromClient
	case peer.Metadata(ctx, rpc.ErrandsKey) == "":
		return fromNode
	default:
		return fromErrands
	}
}

// Open gives the node's own conn a stream that skips the network. It lasts until ctx ends.
func (s *Service) Open(ctx context.Context) (kv.Stream, error) { return s.open(ctx, fromNode), nil }

// OpenErrands is Open for the conn that runs the node's errands.
func (s *Service) OpenErrands(ctx context.Context) (kv.Stream, error) {
	return s.open(ctx, fromErrands), nil
}

// Reply queues a frame of answers for its stream. It never blocks.
func (s *Service) Reply(reply node.ClientFrame) {
	s.mu.Lock()
	session := s.sessions[reply.Conn]
	s.mu.Unlock()
	if session != nil {
		session.answer(reply.Frame)
	}
}

func (s *Service) open(ctx context.Context, from origin) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastConn++
	opened := &session{
		ctx: ctx, id: s.lastConn, origin: from, book: s.book, inbox: s.inbox,
		own: newLoad(s.streamLimit), whole: s.whole,
		requests: s.Requests, changed: flow.NewSignal(), pending: map[uint64]pending{},
	}
	if from == fromClient {
		opened.user = auth.UserOf(ctx)
	}
	s.sessions[opened.id] = opened
	context.AfterFunc(ctx, func() {
		opened.close()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, opened.id)
	})
	return opened
}

func naming(cluster string, id meta.NodeID) metadata.MD {
	return metadata.Pairs(rpc.ClusterIDKey, cluster, rpc.NodeKey, strconv.FormatUint(uint64(id), 10))
}

// relay pipes a stream to the node that its client cannot reach, and which then bounds it.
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
	md := naming(view.Self.ClusterId, to)
	md.Set(rpc.RelayedKey, "1")
	for _, key := range []string{rpc.CallerNodeKey, rpc.ErrandsKey, rpc.ProtocolKey} {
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

// backend is what answers a client: a session, or another node.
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
