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

// Handshaker checks the other end of every Peer call, made or received, and the protocol that a client states.
type Handshaker struct {
	book   *Book
	copies *CopyDetector
	log    *zap.Logger

	verified   chan struct{}
	genuine    context.Context
	markAsCopy context.CancelCauseFunc

	mu     sync.Mutex
	logged map[string]bool
}

// NewHandshaker makes a guard that files the cards it accepts in book. Its calls wait for [Pool.Vet].
func NewHandshaker(book *Book, witness *CopyDetector, log *zap.Logger) *Handshaker {
	g := &Handshaker{book: book, copies: witness, log: log, verified: make(chan struct{}), logged: map[string]bool{}}
	g.genuine, g.markAsCopy = context.WithCancelCause(context.Background())
	return g
}

// ServerOptions puts the guard before a gRPC server's Peer service.
func (g *Handshaker) ServerOptions() []grpc.ServerOption {
	unary := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if err := g.checkCaller(ctx, info.FullMethod); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
	stream := func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if err := g.checkCaller(stream.Context(), info.FullMethod); err != nil {
			return err
		}
		return handle(service, stream)
	}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(unary), grpc.ChainStreamInterceptor(stream)}
}

// Caller is the card of the node that made a Peer call. It is not nil in a call that the guard admitted.
func Caller(ctx context.Context) *wire.NodeInfo {
	md, _ := metadata.FromIncomingContext(ctx)
	return infoIn(md)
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

// checkCaller is the callee's half of the handshake. A refused caller gets the card too, so that it can log the cause.
func (g *Handshaker) checkCaller(ctx context.Context, method string) error {
	if !strings.HasPrefix(method, "/"+wire.Peer_ServiceDesc.ServiceName+"/") {
		return g.checkClient(ctx)
	}
	md, _ := metadata.FromIncomingContext(ctx)
	view, caller := g.book.View(), infoIn(md)
	if caller == nil {
		return status.Error(codes.PermissionDenied, "the Peer service is for nodes; use shardd.v1.KV")
	}
	header := metadata.Pairs(rpc.CardKey, encodeInfo(view.Self))
	refusal := g.detectCopy(view.Self, caller, md)
	switch {
	case refusal != nil:
		header.Set(copyKey, refusal.Error())
		g.warnOnce(fmt.Sprintf("refusing the node at %q, whose directory is a copy of %v's: %v", caller.Address, meta.NodeID(caller.Node), refusal))
	case len(md.Get(copyCheckKey)) == 0:
		refusal = g.check(view.Self, caller, checkIntended(view.Self, Meant(ctx)))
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

// checkClient serves a caller that states no protocol: the plain services only ever gain fields and calls.
func (g *Handshaker) checkClient(ctx context.Context) error {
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
func (g *Handshaker) introduce(ctx context.Context, meant meta.NodeID) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs(
		rpc.CardKey, encodeInfo(g.book.View().Self),
		rpc.NodeKey, strconv.FormatUint(uint64(meant), 10)))
}

func (g *Handshaker) checkCallee(callee *wire.NodeInfo, meant meta.NodeID) error {
	return g.check(g.book.View().Self, callee, checkIntended(callee, meant))
}

// check files the other end's card even if the call was misdirected: that is how swapped addresses are put right.
func (g *Handshaker) check(self, other *wire.NodeInfo, misdirected error) error {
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

func (g *Handshaker) warnOnce(cause string) {
	if g.firstTime(cause) {
		g.log.Warn(cause)
	}
}

func (g *Handshaker) firstTime(cause string) bool {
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
