package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/monitor/activity"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/monitor/profiles"
	"github.com/shardd/shardd/internal/monitor/statuspage"
	"github.com/shardd/shardd/internal/monitor/survey"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
)

// routes is the handler of the HTTP port: the probes, the metrics, the status page and the profiles.
func (s *Server) routes(ctx context.Context, gate *auth.Gate, surveyor *survey.Surveyor) http.Handler {
	page := gate.AdminsAndLoopback(statuspage.Handler(ctx, statuspage.Config{
		Book: s.book, Pool: s.pool, Chart: surveyor.Chart, HidesKeys: auth.HidesKeys,
		Top: func(ctx context.Context, request *api.TopRequest) (*api.TopResponse, error) {
			return activity.Top(ctx, s.book.View(), s.pool, request)
		},
		Waiting: func() string {
			_, err := s.bootstrap.RequireConn()
			return status.Convert(err).Message()
		},
	}))
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(s.healthy))
	mux.Handle("GET /readyz", probe(s.ready))
	mux.Handle("GET /metrics", metrics.Handler(ctx, metrics.Sources{
		Requests: s.batchAPI.Requests, Work: s.work, Book: s.book, Pool: s.pool, Inbox: s.inbox, Engine: s.gauge, Certs: s.certs,
		Disk: s.engine.MeasureDisk,
	}))
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /status/", page)
	mux.Handle(profiles.Path, gate.AdminsOnly(s.observer.Administrative(profiles.Handler())))
	return mux
}

// probe answers 200 if check passes, and otherwise 503 with the reason.
func probe(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

const (
	// loopTimeout is how long the loop may take to answer before the node counts as unwell.
	loopTimeout = 2 * time.Second
	// readyPause is the least time between two checks of whether a starting node is ready.
	readyPause = 50 * time.Millisecond
)

// inspect fails if the loop or the disk does not work, and otherwise returns the result of check, which runs in the loop.
func (s *Server) inspect(ctx context.Context, check func(*node.Node) error) error {
	ctx, cancel := context.WithTimeout(ctx, loopTimeout)
	defer cancel()
	verdict, err := loop.Ask(ctx, s.inbox, func(n *node.Node) error {
		if n.Stats().Stalled {
			return errors.New("the disk has stopped syncing")
		}
		return check(n)
	})
	if err != nil {
		return fmt.Errorf("the node's loop has not answered for %v", loopTimeout)
	}
	return verdict
}

// healthy answers /healthz. A node that is not a member is healthy, as it has nothing that could fail.
func (s *Server) healthy(ctx context.Context) error {
	if !s.bootstrap.RunsAsMember() {
		return nil
	}
	return s.inspect(ctx, func(*node.Node) error { return nil })
}

// ready answers /readyz. A node that waits for init is ready too, because whoever runs init may first wait for the nodes
// to be ready.
func (s *Server) ready(ctx context.Context) error {
	// These states are read in the order in which they change, so that no step of joining falls between two readings.
	seedsTried := s.gossip.SeedsTried()
	switch awaiting := s.bootstrap.AwaitingInit(); {
	case s.stopping.Err() != nil:
		return errors.New("stopping")
	case awaiting && seedsTried:
		return nil
	case awaiting:
		return errors.New("looking for a cluster at the --join addresses")
	case !s.bootstrap.RunsAsMember():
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
func (s *Server) serveWhenReady(ctx context.Context) {
	for asked := time.Now(); !s.bootstrap.RunsAsMember() || s.ready(ctx) != nil; asked = time.Now() {
		// The check visits every replica, so the pause grows with its cost, lest it slow their catching up.
		if !flow.Sleep(ctx, max(readyPause, min(10*time.Since(asked), time.Second))) {
			return
		}
	}
	s.setServing(grpc_health_v1.HealthCheckResponse_SERVING)
}

// setServing sets the gRPC health status of the whole server and of the KV service.
func (s *Server) setServing(serving grpc_health_v1.HealthCheckResponse_ServingStatus) {
	s.grpcHealth.SetServingStatus("", serving)
	s.grpcHealth.SetServingStatus(api.KV_ServiceDesc.ServiceName, serving)
}
