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
	"github.com/shardd/shardd/internal/frontend/etcdapi"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/frontend/gateway"
	"github.com/shardd/shardd/internal/frontend/kvapi"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/activity"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/monitor/survey"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// peerService implements wire.PeerServer, the calls that nodes make to each other. It has no code of its own: each call
// is answered by the embedded part beside which it is named. The compiler checks that every call has exactly one part.
type peerService struct {
	wire.UnsafePeerServer
	*transport.Transport // Carry
	*gossip.Tunnel       // GossipPacket, GossipStream
	*bootstrap.Bootstrap // Greet, Offer, Activate, Join
	config.Receiver      // Adopt, Compare
	*survey.Reporter     // Report
	liveness.Listener    // Listen
	*metrics.Recorder    // Traffic
	*activity.Meter      // Usage
	adminapi.Holder      // Inventory, Recover, Trace
	*adminapi.Compactor  // Compact
}

// newPeerService gathers the parts that answer other nodes, and starts the one that records traffic.
func (s *Server) newPeerService(ctx context.Context) peerService {
	recorder := metrics.NewRecorder(s.batchAPI.Requests, s.book.View().Self.Incarnation > 1)
	s.running.Go(func() { recorder.Run(ctx) })
	return peerService{
		Transport: s.transport,
		Tunnel:    s.gossip.Tunnel,
		Bootstrap: s.bootstrap,
		Receiver:  config.Receiver{Book: s.book, Inbox: s.inbox, Certs: s.certs},
		Reporter:  &survey.Reporter{Inbox: s.inbox, Pool: s.pool, Engine: s.engine},
		Listener:  liveness.Listener{Inbox: s.inbox},
		Recorder:  recorder,
		Meter:     s.observer.Meter,
		Holder:    adminapi.Holder{Inbox: s.inbox},
		Compactor: &adminapi.Compactor{Inbox: s.inbox, Engine: s.engine},
	}
}

// newEtcdFront gives etcd's services the parts of the node that they use.
func (s *Server) newEtcdFront(surveyor *survey.Surveyor) *etcdapi.Front {
	return etcdapi.New(etcdapi.Config{
		Calls: s.forwarded, Book: s.book, Secure: s.certs != nil, Survey: surveyor.Take,
		WatchBytes: s.cfg.watchBytes(), AnswerBytes: s.cfg.answerBytes(),
		Time:    func(ctx context.Context) (meta.Time, error) { return loop.Ask(ctx, s.inbox, (*node.Node).Time) },
		Compact: (&adminapi.Compactor{Inbox: s.inbox, Engine: s.engine}).Run,
		Disk: func() (used, free int64) {
			space := s.engine.Space()
			return s.engine.Used(), max(space.Free-space.Reserve, 0)
		},
	})
}

// serve registers the gRPC services and the HTTP routes, and starts to accept connections on both ports.
//
// A gRPC call passes the observer, which counts and logs it, the gate, which authenticates and authorizes it, the
// listener's limit on connections, and the handshaker, which checks the other node's identity or the client's protocol version.
func (s *Server) serve(ctx context.Context, handshaker *peer.Handshaker) {
	lease := config.NewLease(s.book, s.pool, handshaker, s.bootstrap.Conn)
	s.running.Go(func() { lease.Run(ctx) })
	gate := auth.NewGate(s.book, s.certs, lease, append(etcdapi.Rights(), kvapi.FrontEnd)...)
	gate.WebRefused = s.observer.LogWebRefusal
	surveyor := survey.NewSurveyor(s.book, s.pool, s.bootstrap.Conn)
	s.forwarded = forward.NewCalls(s.bootstrap.RequireConn)
	s.grpcHealth = health.NewServer()
	s.setServing(grpc_health_v1.HealthCheckResponse_NOT_SERVING)

	etcd := s.newEtcdFront(surveyor)
	s.gateway = gateway.New(gateway.Config{
		Security: s.certs.ServerCredentials(func() bool { return s.book.View().Record.GetEtcd() }),
		Pages:    etcd.Pages(), Refused: s.observer.LogStranger, HeaderTimeout: greetingTimeout, ErrorLog: zap.NewStdLog(s.cfg.Logger),
	})

	options := append(rpc.ServerOptions(), s.gateway.ServerOption(), grpc.WaitForHandlers(true), grpc.ConnectionTimeout(greetingTimeout))
	s.grpc = grpc.NewServer(slices.Concat(
		options, s.observer.ServerOptions(), gate.ServerOptions(s.listeners.grpc.Tap, s.observer.LogRefusal), handshaker.ServerOptions(),
	)...)
	api.RegisterBatchServer(s.grpc, s.batchAPI)
	turns := forward.NewGate(s.cfg.requestBytes(), gate.Interceptor())
	s.grpc.RegisterService(s.observer.Wrap(kvapi.Gated(turns)), kvapi.New(s.forwarded))
	for service, server := range etcd.Services(turns) {
		s.grpc.RegisterService(s.observer.Wrap(service), server)
	}
	api.RegisterAdminServer(s.grpc, &adminapi.Service{
		Bootstrap: s.bootstrap, Book: s.book, Pool: s.pool, Inbox: s.inbox, Surveyor: surveyor,
	})
	wire.RegisterPeerServer(s.grpc, s.newPeerService(ctx))
	grpc_health_v1.RegisterHealthServer(s.grpc, s.grpcHealth)
	reflection.Register(s.grpc)
	s.http = &http.Server{Handler: s.routes(ctx, gate, surveyor), ReadHeaderTimeout: greetingTimeout, ErrorLog: zap.NewStdLog(s.cfg.Logger)}

	s.running.Go(func() { s.serveWhenReady(ctx) })
	s.running.Go(func() { s.gateway.Serve(s.grpc) })
	s.running.Go(func() { s.stoppedServing(ctx, s.grpc.Serve(s.listeners.grpc)) })
	s.running.Go(func() { s.stoppedServing(ctx, s.certs.ServeWeb(s.http, s.listeners.http)) })
}

// stoppedServing logs the end of a port's accept loop, unless the node is stopping.
func (s *Server) stoppedServing(ctx context.Context, err error) {
	if ctx.Err() == nil {
		s.cfg.Logger.Error("a port no longer accepts connections; restart the node", zap.Error(err))
	}
}
