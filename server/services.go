package server

import (
	"context"
	"net/http"
	"slices"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/bootstrap"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/gossip"
	"github.com/shardd/shardd/internal/cluster/liveness"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/cluster/transport"
	"github.com/shardd/shardd/internal/frontend/adminapi"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/kvapi"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/monitor/survey"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// peerService is the Peer service, each call answered by the part that it concerns.
type peerService struct {
	wire.UnsafePeerServer
	*transport.Transport
	*gossip.Tunnel
	*bootstrap.Bootstrap
	*survey.Reporter
	*metrics.Recorder
	*adminapi.Compactor
	config.Adopter
	adminapi.Holder
	liveness.Listener
}

func (s *Server) serve(ctx context.Context, guard *peer.Guard) {
	self := readiness{bootstrap: s.bootstrap, gossip: s.gossip, book: s.book, inbox: s.inbox, stopping: s.stopping}
	s.plain, s.grpcHealth = kvapi.New(self.conn), health.NewServer()
	options := append(rpc.ServerOptions(), grpc.WaitForHandlers(true), grpc.ConnectionTimeout(greetingTimeout))
	lease := config.NewLease(s.book, s.pool, guard, s.bootstrap.Conn)
	s.running.Go(func() { lease.Run(ctx) })
	gate := auth.NewGate(s.book, s.certs, lease)
	s.grpc = grpc.NewServer(slices.Concat(options, gate.ServerOptions(s.listeners.grpc.Tap), guard.ServerOptions())...)
	api.RegisterBatchServer(s.grpc, s.exchange)
	s.grpc.RegisterService(kvapi.Gated(s.cfg.exchangeBytes(), gate.Interceptor()), s.plain)
	surveyor := survey.NewSurveyor(s.book, s.pool, s.bootstrap.Conn)
	monitors := s.startMonitors(ctx, self, surveyor)
	api.RegisterAdminServer(s.grpc, &admin{readiness: self, pool: s.pool, surveyor: surveyor})
	wire.RegisterPeerServer(s.grpc, peerService{
		Transport: s.transport, Tunnel: s.gossip.Tunnel, Bootstrap: s.bootstrap, Recorder: monitors.recorder,
		Holder:    adminapi.Holder{Inbox: s.inbox},
		Listener:  liveness.Listener{Inbox: s.inbox},
		Reporter:  &survey.Reporter{Inbox: s.inbox, Pool: s.pool, Engine: s.engine},
		Compactor: &adminapi.Compactor{Inbox: s.inbox, Engine: s.engine},
		Adopter:   config.Adopter{Book: s.book, Inbox: s.inbox, Certs: s.certs},
	})
	reflection.Register(s.grpc)
	setServing(s.grpcHealth, grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(s.grpc, s.grpcHealth)
	s.http = &http.Server{Handler: self.routes(monitors, gate), ReadHeaderTimeout: greetingTimeout, ErrorLog: zap.NewStdLog(s.cfg.Logger)}

	s.running.Go(func() { self.serveWhenReady(ctx, s.grpcHealth) })
	s.running.Go(func() { s.stoppedServing(ctx, s.grpc.Serve(s.listeners.grpc)) })
	s.running.Go(func() { s.stoppedServing(ctx, s.certs.ServeWeb(s.http, s.listeners.http)) })
}

func (s *Server) stoppedServing(ctx context.Context, err error) {
	if ctx.Err() == nil {
		s.cfg.Logger.Error("a port no longer accepts connections; restart the node", zap.Error(err))
	}
}
