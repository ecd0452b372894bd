package peer

import (
	"cmp"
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

// maxCauses bounds the warnings that a Handshaker remembers having logged.
const maxCauses = 1024

// Handshaker checks the other end of every Peer call, whether made or received, and the protocol that a client states.
type Handshaker struct {
	book   *AddressBook
	copies *CopyDetector
	log    *zap.Logger

	// verified is closed once [Pool.VerifyNotCopy] has ended.
	verified chan struct{}
	// genuine lasts until another node finds that this one is a copy. markAsCopy then ends it, with the verdict as its
	// cause.
	genuine    context.Context
	markAsCopy context.CancelCauseFunc

	mu sync.Mutex
	// logged holds the warnings that have been logged.
	logged map[string]bool
}

// NewHandshaker makes a Handshaker that stores the nodes which it accepts in book. Its calls wait for
// [Pool.VerifyNotCopy].
func NewHandshaker(book *AddressBook, copies *CopyDetector, log *zap.Logger) *Handshaker {
	h := &Handshaker{book: book, copies: copies, log: log, verified: make(chan struct{}), logged: map[string]bool{}}
	h.genuine, h.markAsCopy = context.WithCancelCause(context.Background())
	return h
}

// ServerOptions put the handshake in front of all services of a gRPC server.
func (h *Handshaker) ServerOptions() []grpc.ServerOption {
	unary := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if err := h.checkCaller(ctx, info.FullMethod); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
	stream := func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if err := h.checkCaller(stream.Context(), info.FullMethod); err != nil {
			return err
		}
		return handle(service, stream)
	}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(unary), grpc.ChainStreamInterceptor(stream)}
}

// Caller is the NodeInfo of the node that made a Peer call. It is not nil in a call that has passed the handshake.
func Caller(ctx context.Context) *wire.NodeInfo {
	md, _ := metadata.FromIncomingContext(ctx)
	return infoIn(md)
}

// IntendedNode is the node that a received call names as its receiver, or 0.
func IntendedNode(ctx context.Context) meta.NodeID {
	id, _ := strconv.ParseUint(Metadata(ctx, rpc.NodeKey), 10, 32)
	return meta.NodeID(id)
}

// Metadata is the value that a received call has under a key, or empty.
func Metadata(ctx context.Context, key string) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, key), ",")
}

// checkCaller is the callee's half of the handshake. Even a refused caller is sent this node's NodeInfo, so that it can
// log the cause from its own side.
func (h *Handshaker) checkCaller(ctx context.Context, method string) error {
	if !strings.HasPrefix(method, "/"+wire.Peer_ServiceDesc.ServiceName+"/") {
		return h.checkClient(ctx)
	}
	md, _ := metadata.FromIncomingContext(ctx)
	view, caller := h.book.View(), infoIn(md)
	if caller == nil {
		return status.Error(codes.PermissionDenied, "the Peer service is for nodes; use shardd.v1.KV")
	}
	header := metadata.Pairs(rpc.NodeInfoKey, string(wire.Encode(view.Self)))
	refusal := h.detectCopy(view.Self, caller, md)
	switch {
	case refusal != nil:
		header.Set(copyKey, refusal.Error())
		h.warnOnce(fmt.Sprintf("refusing the node at %q, whose directory is a copy of %v's: %v",
			caller.Address, meta.NodeID(caller.Node), refusal))
	case len(md.Get(copyCheckKey)) == 0:
		refusal = h.check(caller, checkIntended(view.Self, IntendedNode(ctx)))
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

// checkClient refuses a client that shares no protocol version with this node. A caller that states none is served, since
// the KV and Admin services only ever gain fields and calls.
func (h *Handshaker) checkClient(ctx context.Context) error {
	stated := Metadata(ctx, rpc.ProtocolKey)
	if stated == "" {
		return nil
	}
	theirs, err := rpc.ParseProtocol(stated)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	own := h.book.View().Self.Protocol
	if err := rpc.Agree(rpc.Speaker{Name: "the node", Protocol: own}, rpc.Speaker{Name: "the client", Protocol: theirs}); err != nil {
		h.warnOnce("refusing a client: " + err.Error())
		return rpc.RefuseProtocol(own, err)
	}
	return nil
}

// introduce begins the caller's half of the handshake, by adding this node's NodeInfo and the intended callee to a call.
// handshakeConn.conclude ends that half.
func (h *Handshaker) introduce(ctx context.Context, intended meta.NodeID) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs(
		rpc.NodeInfoKey, string(wire.Encode(h.book.View().Self)),
		rpc.NodeKey, strconv.FormatUint(uint64(intended), 10)))
}

// check refuses an incompatible node, and otherwise returns misdirected, the result of checkIntended. It stores the other
// end's NodeInfo even if the call was misdirected, which is how two nodes that have swapped addresses are found.
func (h *Handshaker) check(other *wire.NodeInfo, misdirected error) error {
	err := Compatible(h.book.View().Self, other)
	if err == nil {
		h.book.Learn(other)
		err = misdirected
	}
	if errors.Is(err, ErrStranger) {
		h.warnOnce(err.Error())
	}
	return err
}

// warnOnce logs a cause unless it has been logged before, since a refused node dials again and again.
func (h *Handshaker) warnOnce(cause string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.logged[cause] {
		return
	}
	if len(h.logged) == maxCauses {
		clear(h.logged)
	}
	h.logged[cause] = true
	h.log.Warn(cause)
}

const (
	// retiredKey, in a callee's header, tells the caller that it is retired.
	retiredKey = "shardd-retired"
	// copyKey, in a callee's header, tells the caller why it must be a copy of its store.
	copyKey = "shardd-copy"
	// copyCheckKey marks a call of [Pool.VerifyNotCopy]. The callee checks the caller's NodeInfo, but does not store it.
	copyCheckKey = "shardd-vetting"
)

// ErrStranger marks a node that answered, but belongs to another cluster, speaks another protocol or is not the one
// intended.
var ErrStranger = errors.New("refusing the node")

// Member makes a node's entry for the cluster record.
func Member(id meta.NodeID, info *wire.NodeInfo) *wire.Member {
	return &wire.Member{Id: uint32(id), StoreId: info.StoreId, Address: info.Address, Zone: info.Zone, Version: info.Protocol.GetNewest()}
}

// Compatible returns an ErrStranger that says why two nodes cannot be in one cluster, or nil if they can.
func Compatible(self, other *wire.NodeInfo) error {
	if other.ClusterName != self.ClusterName {
		return fmt.Errorf("%w at %q: its cluster is named %q and this node's %q; check --cluster and --join",
			ErrStranger, other.Address, other.ClusterName, self.ClusterName)
	}
	this, that := rpc.Speaker{Name: "this node", Protocol: self.Protocol}, rpc.Speaker{Name: "that node", Protocol: other.Protocol}
	if err := cmp.Or(rpc.Agree(this, that), rpc.FitsCluster(this, other.ClusterVersion), rpc.FitsCluster(that, self.ClusterVersion)); err != nil {
		return fmt.Errorf("%w at %q: %w", ErrStranger, other.Address, err)
	}
	if self.ClusterId != "" && other.ClusterId != "" && other.ClusterId != self.ClusterId {
		return fmt.Errorf("%w at %q: it belongs to another cluster (id %q, not %q); check --join and --data",
			ErrStranger, other.Address, other.ClusterId, self.ClusterId)
	}
	return nil
}

// checkIntended returns an error if the callee is not the member that a call was intended for. 0 stands for any node.
func checkIntended(callee *wire.NodeInfo, intended meta.NodeID) error {
	switch found := meta.NodeID(callee.Node); {
	case intended == 0 || intended == found:
		return nil
	case found == 0:
		// This is not an ErrStranger, since after init the members start one by one.
		return fmt.Errorf("the node at %q is not a member yet", callee.Address)
	default:
		return fmt.Errorf("%w at %q: a call for %v reached %v, which has taken over that address", ErrStranger, callee.Address, intended, found)
	}
}

// infoIn decodes the NodeInfo in a call's metadata, or returns nil if there is no valid one.
func infoIn(md metadata.MD) *wire.NodeInfo {
	values, info := md.Get(rpc.NodeInfoKey), &wire.NodeInfo{}
	if len(values) != 1 || info.UnmarshalVT([]byte(values[0])) != nil || info.StoreId == "" {
		return nil
	}
	return info
}
