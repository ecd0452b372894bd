// Package rpc is the gRPC plumbing that clients and nodes share.
//
//   - rpc.go has the transport's settings, the metadata by which both ends of a stream check who is at the other, and
//     how long a node may wait on behalf of a call.
//   - protocol.go has the protocol versions, and the refusals that a client must recognise.
//   - codec.go encodes messages without reflection, and shape.go bounds what decoding a request may cost.
//   - names.go resolves and dials host names, and watchdog.go finds connections that were dropped without notice.
package rpc

import (
	"context"
	"math"
	"net/url"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/shardd/shardd/internal/meta"
)

// The names of metadata.
const (
	// ClusterIDKey is the cluster that the caller means, and in a header the receiver's own.
	ClusterIDKey = "shardd-cluster-id"
	// NodeKey is the node that the caller means, in decimal, and in a header the receiver's own.
	NodeKey = "shardd-node"
	// RelayKey, with any value, asks a receiver that is not the node meant to pipe the stream to that node.
	RelayKey = "shardd-relay"
	// RelayedKey, with any value, marks the stream by which a node passes on a relayed one.
	RelayedKey = "shardd-relayed"
	// CallerNodeKey is the caller's id, in decimal, if the caller is a node.
	CallerNodeKey = "shardd-caller-node"
	// UserKey is the user whose stream a node relays.
	UserKey = "shardd-user-bin"
	// FingerprintKey is the fingerprint of that user's certificate.
	FingerprintKey = "shardd-fingerprint"
	// AddressKey is the address of the client whose stream a node relays.
	AddressKey = "shardd-address"
	// CoordinatorKey, with any value, marks a node's stream for the steps of the transactions that it coordinates.
	CoordinatorKey = "shardd-coordinator"
	// ProtocolKey is the versions that a caller speaks, as "oldest-newest". Plain gRPC callers leave it out.
	ProtocolKey = "shardd-protocol"
	// NodeInfoKey is the wire.NodeInfo that each end of a call between nodes sends.
	NodeInfoKey = "shardd-card-bin"
)

const (
	// Fixed windows spare the pings that would measure the link, and hold a few of the largest batches.
	streamWindow     = 8 << 20
	connectionWindow = 32 << 20
	// inboundWindow is what a node buffers of each stream that it is holding back. A message being read may be larger.
	inboundWindow = meta.BatchBytes
	// socketBuffer lets a typical batch pass in one system call.
	socketBuffer = 128 << 10
	// callWorkers is how many goroutines keep their stacks from one unary call to the next. Calls beyond them get new
	// goroutines.
	callWorkers = 128
	// pingInterval is the shortest that gRPC allows. These pings only clear away dead connections;
	// failover never waits for them, and a Watchdog is quicker.
	pingInterval = 10 * time.Second
	pingTimeout  = 5 * time.Second
	// defaultConnectTimeout covers TCP, TLS and the greeting of HTTP/2.
	defaultConnectTimeout = 5 * time.Second
)

// Dial prepares a connection to host:port. It connects on first use, and resolves the name at every dial.
// It has no TLS unless an option adds that.
func Dial(address string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDisableRetry(),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithReadBufferSize(socketBuffer),
		grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingTimeout, PermitWithoutStream: true}),
		ConnectTimeout(defaultConnectTimeout),
		grpc.WithDefaultCallOptions(
			grpc.ForceCodecV2(codec{}),
			// A watch gets each revision whole, and two large transactions may share one.
			grpc.MaxCallRecvMsgSize(math.MaxInt32),
			grpc.MaxCallSendMsgSize(meta.MaxMessageBytes),
		),
	}
	// gRPC parses the target as a URL, in which the % before an IPv6 zone must be escaped.
	target := url.URL{Scheme: "passthrough", Path: "/" + address}
	return grpc.NewClient(target.String(), append(options, extra...)...)
}

// ConnectTimeout sets how long one try to connect may take.
func ConnectTimeout(timeout time.Duration) grpc.DialOption {
	return grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
		MinConnectTimeout: timeout,
	})
}

// ServerOptions are the settings that match Dial's.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{serving: true}),
		grpc.NumStreamWorkers(callWorkers),
		grpc.MaxRecvMsgSize(meta.MaxMessageBytes),
		grpc.StaticStreamWindowSize(inboundWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ReadBufferSize(socketBuffer),
		grpc.WriteBufferSize(socketBuffer),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingInterval, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingInterval / 2, PermitWithoutStream: true}),
	}
}

// maxLead is the most by which a node gives up on a call ahead of the call's deadline, so that the caller learns why.
const maxLead = 100 * time.Millisecond

// CallTimeout is how long a node may wait on behalf of a call: nearly until the call's deadline, or for fallback if the call
// has none.
func CallTimeout(ctx context.Context, fallback time.Duration) time.Duration {
	deadline, set := ctx.Deadline()
	if !set {
		return fallback
	}
	left := time.Until(deadline)
	return left - min(left/10, maxLead)
}

// WithTimeoutAtMost gives a context that ends after limit, or shortly before the call's deadline if that comes first.
func WithTimeoutAtMost(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(limit, CallTimeout(ctx, limit)))
}
