package admission

import (
	"context"
	"slices"
	"strings"

	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

// Tap admits a gRPC connection at its first call. If there is no room, calls for keys are refused, with the reason.
// Others are still served, so that probes pass and operators can look.
func (l *Listener) Tap(ctx context.Context, call *tap.Info) (context.Context, error) {
	from, _ := grpcpeer.FromContext(ctx)
	if l.Admitted(from.Addr) || l.Admit(from.Addr, kindOf(from, call)) || !isForKeys(call.FullMethodName) {
		return ctx, nil
	}
	return ctx, rpc.RefuseFull(l.limits.Clients)
}

// kindOf tells a peer from a client. It believes a caller that says it is a node, unless its certificate shows otherwise.
func kindOf(from *grpcpeer.Peer, call *tap.Info) Kind {
	if caller, secured := from.AuthInfo.(certs.Caller); secured && caller.User != meta.NodeUser {
		return Client
	}
	stated := func(key string) bool { return len(call.Header.Get(key)) > 0 }
	if slices.ContainsFunc([]string{rpc.NodeInfoKey, rpc.CallerNodeKey, rpc.RelayedKey}, stated) {
		return Peer
	}
	return Client
}

// isForKeys reports whether a method belongs to the Batch or the KV service.
func isForKeys(method string) bool {
	return method == api.Batch_Exchange_FullMethodName || strings.HasPrefix(method, "/"+api.KV_ServiceDesc.ServiceName+"/")
}
