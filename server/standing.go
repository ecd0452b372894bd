package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/bootstrap"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/gossip"
	"github.com/shardd/shardd/internal/loop"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/peer"
)

const (
	// loopTimeout is how long the loop may take to answer before the node counts as unwell.
	loopTimeout = 2 * time.Second
	readyPause  = 50 * time.Millisecond
)

// standing answers questions about how far the node has got and whether it works.
type standing struct {
	bootstrap *bootstrap.Bootstrap
	gossip    *gossip.Gossip
	book      *peer.Book
	inbox     *loop.Inbox
}

func (s standing) phase() api.HelloResponse_Phase {
	// Asked first, since a node that stops joining has become a member.
	joining := s.bootstrap.Joining() || s.gossip.Searching()
	switch {
	case s.bootstrap.Conn() != nil:
		return api.HelloResponse_MEMBER
	case joining:
		return api.HelloResponse_JOINING
	default:
		return api.HelloResponse_UNINITIALISED
	}
}

// conn is the node's own connection to the cluster. The error is a gRPC status that says why there is none yet.
func (s standing) conn() (*conn.Conn, error) {
	if own := s.bootstrap.Conn(); own != nil {
		return own, nil
	}
	if s.phase() == api.HelloResponse_UNINITIALISED {
		return nil, status.Error(codes.Unavailable, "the cluster is not initialised; run `shardctl init`")
	}
	return nil, status.Errorf(codes.Unavailable,
		"the node at %s has not joined a cluster yet; check its --join addresses, and if the cluster is new run `shardctl init`",
		s.book.View().Self.Address)
}

// status fails if the loop or the disk does not work. A node that is not a member has nothing that could fail.
func (s standing) status(ctx context.Context) (node.Status, error) {
	if s.bootstrap.Conn() == nil {
		return node.Status{Ready: !s.bootstrap.Joining()}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, loopTimeout)
	defer cancel()
	current, err := loop.Ask(ctx, s.inbox, (*node.Node).Status)
	if err != nil {
		return current, fmt.Errorf("the node's loop has not answered for %v", loopTimeout)
	}
	if current.Stalled {
		return current, errors.New("the disk has stopped syncing")
	}
	return current, nil
}

func (s standing) healthy(ctx context.Context) error {
	_, err := s.status(ctx)
	return err
}

// ready holds while the node waits for init too: whoever runs init may first wait for the nodes to be ready.
func (s standing) ready(ctx context.Context) error {
	current, err := s.status(ctx)
	switch {
	case err != nil || current.Ready:
		return err
	case s.bootstrap.Joining():
		return errors.New("joining the cluster")
	default:
		return errors.New("replicas are catching up with their leaders")
	}
}

// serveWhenReady turns the gRPC health service to SERVING once the node is a member and has caught up.
func (s standing) serveWhenReady(ctx context.Context, checks *health.Server) {
	for s.bootstrap.Conn() == nil || s.ready(ctx) != nil {
		if !flow.Sleep(ctx, readyPause) {
			return
		}
	}
	setServing(checks, grpc_health_v1.HealthCheckResponse_SERVING)
}

func setServing(checks *health.Server, serving grpc_health_v1.HealthCheckResponse_ServingStatus) {
	checks.SetServingStatus("", serving)
	checks.SetServingStatus(api.KV_ServiceDesc.ServiceName, serving)
}
