package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/bootstrap"
	"github.com/shardd/shardd/internal/cluster/gossip"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
)

const (
	// loopTimeout is how long the loop may take to answer before the node counts as unwell.
	loopTimeout = 2 * time.Second
	readyPause  = 50 * time.Millisecond
)

// readiness answers questions about how far the node has got and whether it works.
type readiness struct {
	bootstrap *bootstrap.Bootstrap
	gossip    *gossip.Gossip
	book      *peer.Book
	inbox     *loop.Inbox
	stopping  context.Context
}

func (s readiness) phase() api.HelloResponse_Phase {
	// Asked first, since a node that stops joining has become a member.
	joining := s.bootstrap.Joining() || s.gossip.Alone() != ""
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
func (s readiness) conn() (*kv.Conn, error) {
	if own := s.bootstrap.Conn(); own != nil {
		return own, nil
	}
	if s.phase() == api.HelloResponse_UNINITIALISED {
		return nil, status.Error(codes.Unavailable, "the cluster is not initialised; run `shardctl init`")
	}
	return nil, status.Errorf(codes.Unavailable, "the node at %s %s; check its --join addresses and its log", s.book.View().Self.Address, s.notJoined())
}

// notJoined says why the node's phase is JOINING, in words that follow "the node".
func (s readiness) notJoined() string {
	return cmp.Or(s.gossip.Alone(), "has not joined its cluster yet")
}

// inspect fails if the loop or the disk does not work, and otherwise gives check's verdict.
func (s readiness) inspect(ctx context.Context, check func(*node.Node) error) error {
	ctx, cancel := context.WithTimeout(ctx, loopTimeout)
	defer cancel()
	verdict, err := loop.Ask(ctx, s.inbox, func(n *node.Node) error {
		if n.Stalled() {
			return errors.New("the disk has stopped syncing")
		}
		return check(n)
	})
	if err != nil {
		return fmt.Errorf("the node's loop has not answered for %v", loopTimeout)
	}
	return verdict
}

// healthy holds for a node that is not a member, which has nothing that could fail.
func (s readiness) healthy(ctx context.Context) error {
	if s.bootstrap.Conn() == nil {
		return nil
	}
	return s.inspect(ctx, func(*node.Node) error { return nil })
}

// ready holds while the node waits for init too: whoever runs init may first wait for the nodes to be ready.
func (s readiness) ready(ctx context.Context) error {
	// Asked in the order in which they change, so that no step of joining falls between two questions.
	introduced := s.gossip.Introduced()
	switch awaiting := s.bootstrap.Awaiting(); {
	case s.stopping.Err() != nil:
		return errors.New("stopping")
	case awaiting && introduced:
		return nil
	case awaiting:
		return errors.New("looking for a cluster at the --join addresses")
	case s.bootstrap.Conn() == nil:
		return errors.New("joining the cluster")
	}
	return s.inspect(ctx, func(n *node.Node) error {
		if !n.Status().Ready {
			return errors.New("replicas are catching up with their leaders")
		}
		return nil
	})
}

// serveWhenReady turns the gRPC health service to SERVING once the node is a member and has caught up.
func (s readiness) serveWhenReady(ctx context.Context, grpcHealth *health.Server) {
	for asked := time.Now(); s.bootstrap.Conn() == nil || s.ready(ctx) != nil; asked = time.Now() {
		// The question looks at every replica, and must not slow their catching up.
		if !flow.Sleep(ctx, max(readyPause, min(10*time.Since(asked), time.Second))) {
			return
		}
	}
	setServing(grpcHealth, grpc_health_v1.HealthCheckResponse_SERVING)
}

func setServing(grpcHealth *health.Server, serving grpc_health_v1.HealthCheckResponse_ServingStatus) {
	grpcHealth.SetServingStatus("", serving)
	grpcHealth.SetServingStatus(api.KV_ServiceDesc.ServiceName, serving)
}
