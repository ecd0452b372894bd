package peer

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// maxCauses bounds the refusals that a guard remembers having logged.
const maxCauses = 1024

// Guard checks the other end of every Peer call, made or received, and the protocol that a client states.
type Guard struct {
	book    *Book
	witness *Witness
	log     *zap.Logger

	vetted   chan struct{}
	rightful context.Context
	condemn  context.CancelCauseFunc

	mu     sync.Mutex
	logged map[string]bool
}

// NewGuard makes a guard that files the cards it accepts in book. Its calls wait for [Pool.Vet].
func NewGuard(book *Book, witness *Witness, log *zap.Logger) *Guard {
	g := &Guard{book: book, witness: witness, log: log, vetted: make(chan struct{}), logged: map[string]bool{}}
	g.rightful, g.condemn = context.WithCancelCause(context.Background())
	return g
}

// ServerOptions puts the guard before a gRPC server's Peer service.
func (g *Guard) ServerOptions() []grpc.ServerOption {
	unary := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if err := g.admit(ctx, info.FullMethod); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
	stream := func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if err := g.admit(stream.Context(), info.FullMethod); err != nil {
			return err
		}
		return handle(service, stream)
	}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(unary), grpc.ChainStreamInterceptor(stream)}
}

// Caller is the card of the node that made a Peer call. It is not nil in a call that the guard admitted.
func Caller(ctx context.Context) *wire.NodeInfo {
	md, _ := metadata.FromIncomingContext(ctx)
	return cardIn(md)
}

// Meant is the node that a call names as its receiver, or 0.
func Meant(ctx context.Context) meta.NodeID {
	id, _ := strconv.ParseUint(Metadata(ctx, rpc.NodeKey), 10, 32)
	return meta.NodeID(id)
}

// Metadata is the value that a received call has under a key, or empty.
func Metadata(ctx context.Context, key string) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, key), ",")
}

// admit is the callee's half of the handshake. A refused caller gets the card too, so that it can log the cause.
func (g *Guard) admit(ctx context.Context, method string) error {
	if !strings.HasPrefix(method, "/"+wire.Peer_ServiceDesc.ServiceName+"/") {
		return g.admitClient(ctx)
	}
	md, _ := metadata.FromIncomingContext(ctx)
	view, caller := g.book.View(), cardIn(md)
	if caller == nil {
		return status.Error(codes.PermissionDenied, "the Peer service is for nodes; use shardd.v1.KV")
	}
	header := metadata.Pairs(rpc.CardKey, encodeCard(view.Self))
	refusal := g.unmask(view.Self, caller, md)
	switch {
	case refusal != nil:
		header.Set(copyKey, refusal.Error())
		g.warnOnce(fmt.Sprintf("refusing the node at %q, whose directory is a copy of %v's: %v", caller.Address, meta.NodeID(caller.Node), refusal))
	case len(md.Get(vettingKey)) == 0:
		refusal = g.check(view.Self, caller, checkMeant(view.Self, Meant(ctx)))
	}
	if view.RetiredStore(caller.StoreId) {
		// Nobody calls a retired node, so this is how one that was away finds out.
		header.Set(retiredKey, "1")
		refusal = errors.New("the calling node is retired")
	}
	if err := grpc.SendHeader(ctx, header); err != nil {
		return err
	}
	if refusal != nil {
		return status.Error(codes.FailedPrecondition, refusal.Error())
	}
	return nil
}

// admitClient serves a caller that states no protocol: the plain services only ever gain fields and calls.
func (g *Guard) admitClient(ctx context.Context) error {
	stated := Metadata(ctx, rpc.ProtocolKey)
	if stated == "" {
		return nil
	}
	theirs, err := rpc.ParseProtocol(stated)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	own := g.book.View().Self.Protocol
	if err := rpc.Agree(rpc.Speaker{Name: "the node", Protocol: own}, rpc.Speaker{Name: "the client", Protocol: theirs}); err != nil {
		g.warnOnce("refusing a client: " + err.Error())
		return rpc.RefuseProtocol(own, err)
	}
	return nil
}

// introduce begins the caller's half of the handshake, and verify ends it.
func (g *Guard) introduce(ctx context.Context, meant meta.NodeID) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs(
		rpc.CardKey, encodeCard(g.book.View().Self),
		rpc.NodeKey, strconv.FormatUint(uint64(meant), 10)))
}

func (g *Guard) verify(callee *wire.NodeInfo, meant meta.NodeID) error {
	return g.check(g.book.View().Self, callee, checkMeant(callee, meant))
}

// check files the other end's card even if the call was misdirected: that is how swapped addresses are put right.
func (g *Guard) check(self, other *wire.NodeInfo, misdirected error) error {
	err := Compatible(self, other)
	if err == nil {
		g.book.Learn(other)
		err = misdirected
	}
	if errors.Is(err, ErrStranger) {
		g.warnOnce(err.Error())
	}
	return err
}

func (g *Guard) warnOnce(cause string) {
	if g.firstTime(cause) {
		g.log.Warn(cause)
	}
}

func (g *Guard) firstTime(cause string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.logged[cause] {
		return false
	}
	if len(g.logged) == maxCauses {
		clear(g.logged)
	}
	g.logged[cause] = true
	return true
}
