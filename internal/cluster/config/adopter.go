package config

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
)

// Receiver is the other end of [Spread] and of a [Lease]'s renewals.
type Receiver struct {
	Book  *peer.Book
	Inbox *loop.Inbox
	Certs *certs.Dir
}

// Adopt implements that call of wire.PeerServer.
func (a Receiver) Adopt(ctx context.Context, record *wire.Cluster) (*wire.Nothing, error) {
	if view := a.Book.View(); !view.IsMember() || record.Id != view.Self.ClusterId || record.Settings.GetFailureTimeoutMs() == 0 {
		return nil, status.Error(codes.FailedPrecondition, "that is not a record of this node's cluster")
	}
	a.Book.SetRecord(record)
	return &wire.Nothing{}, a.Inbox.Adopt(ctx, record)
}

// Compare implements that call of wire.PeerServer.
func (a Receiver) Compare(_ context.Context, request *wire.CompareRequest) (*wire.Comparison, error) {
	answer := &wire.Comparison{Fingerprint: string(a.Certs.Fingerprint())}
	if own := a.Book.View().Record; own.GetRevision() > request.Revision {
		answer.Record = own
	}
	return answer, nil
}
