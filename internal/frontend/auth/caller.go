package auth

import (
	"context"
	"net/http"

	grpcpeer "google.golang.org/grpc/peer"

	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/activity"
	"github.com/shardd/shardd/internal/rpc"
)

// CallerOf gives the user and the address under which a gRPC call is counted and logged. For a relayed stream they are the
// client's, and not those of the node that relays it.
func CallerOf(ctx context.Context) (caller activity.Caller) {
	if from, ok := grpcpeer.FromContext(ctx); ok {
		shown, _ := from.AuthInfo.(certs.Caller)
		caller = activity.Caller{User: shown.Claimed, Address: from.Addr.String()}
	}
	if user := UserOf(ctx); user != nil {
		caller.User = user.Name
	}
	if IsRelayed(ctx) {
		caller.Address = peer.Metadata(ctx, rpc.AddressKey)
	}
	return caller
}

// WebCallerOf is CallerOf for a request to the HTTP port.
func WebCallerOf(r *http.Request) activity.Caller {
	return activity.Caller{User: certs.WebCaller(r).Claimed, Address: r.RemoteAddr}
}

// IsRelayed reports whether a node has passed a call on for a client. Without certificates, anyone who says so is believed.
func IsRelayed(ctx context.Context) bool {
	if from, ok := grpcpeer.FromContext(ctx); ok {
		if shown, secured := from.AuthInfo.(certs.Caller); secured && shown.User != meta.NodeUser {
			return false
		}
	}
	return peer.Metadata(ctx, rpc.AddressKey) != ""
}
