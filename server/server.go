// Package server runs a shardd node inside a Go program.
//
//	node, err := server.Start(server.Config{Data: "data", Join: []string{"127.0.0.1:7401"}})
//	...
//	defer node.Close()
//
// A new node serves keys once the cluster has been initialised, with shardctl init or with the client's Admin.Init.
// A node that is decommissioned, or found to run on a copy of a directory, stops by itself, which [Server.Done] tells.
// If its disk fails, a node ends the whole process: it cannot know what was lost.
package server

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/access"
	"github.com/shardd/shardd/internal/bootstrap"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/exchange"
	"github.com/shardd/shardd/internal/gossip"
	"github.com/shardd/shardd/internal/loop"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/metrics"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/peer"
	"github.com/shardd/shardd/internal/plain"
	"github.com/shardd/shardd/internal/record"
	"github.com/shardd/shardd/internal/recovery"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/space"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/store/pebbledb"
	"github.com/shardd/shardd/internal/survey"
	"github.com/shardd/shardd/internal/transport"
	"github.com/shardd/shardd/internal/version"
	"github.com/shardd/shardd/internal/wire"
)

// greetingTimeout is how long a new connection may stay silent. Close waits for such a one.
const greetingTimeout = 5 * time.Second

// Server is a running node.
type Server struct {
	cfg Config
	// certs is nil for a node without TLS.
	certs     *certs.Dir
	listeners listeners
	engine    *pebbledb.Engine
	store     *store.Store
	gauge     *pebbledb.Gauge
	work      *metrics.Work
	book      *peer.Book
	witness   *peer.Witness
	pool      *peer.Pool
	inbox     *loop.Inbox
	transport *transport.Transport
	exchange  *exchange.Service
	bootstrap *bootstrap.Bootstrap
	// courier runs the core's errands. It is nil until the node is a member.
	courier *conn.Conn
	gossip  *gossip.Gossip
	plain   *plain.Service
	checks  *health.Server
	grpc    *grpc.Server
	http    *http.Server

	// stopping ends when the node is to stop, with the reason as its cause, and cancel then ends its parts.
	stopping context.Context
	stop     context.CancelCauseFunc
	cancel   context.CancelFunc
	running  sync.WaitGroup
	// done is closed once the node has stopped and these errors are set.
	done          chan struct{}
	err, closeErr error
}

// Start returns once the node listens. A node that has been a member has by then loaded its shards.
func Start(cfg Config) (*Server, error) {
	cfg = cfg.withDefaults()
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if err := checkNotBarred(cfg.Data); err != nil {
		return nil, err
	}
	dir, err := certs.OpenNode(cfg.Certs, cfg.Logger.Sugar())
	if err != nil {
		return nil, refuse("--certs: %w", err)
	}
	ports, err := listen(cfg)
	if err != nil {
		return nil, err
	}
	s := &Server{cfg: cfg, certs: dir, listeners: ports, gauge: &pebbledb.Gauge{}, work: metrics.NewWork(), done: make(chan struct{})}
	identity, err := s.openStore()
	if err != nil {
		ports.close()
		return nil, err
	}
	s.stopping, s.stop = context.WithCancelCause(context.Background())
	s.assemble(identity)
	go s.supervise()
	return s, nil
}

// Addr is the address at which clients and other nodes reach this one.
func (s *Server) Addr() string { return s.book.View().Self.Address }

// HTTPAddr is the address that serves the status page, /metrics, /healthz and /readyz.
func (s *Server) HTTPAddr() string { return s.listeners.http.Addr().String() }

func (s *Server) openStore() (identity *wire.Identity, err error) {
	cfg := s.cfg
	s.engine, err = pebbledb.Open(cfg.Data, pebbledb.Options{Memory: cfg.engineBytes(), Logger: cfg.Logger, FS: cfg.disk, Gauge: s.gauge})
	if errors.Is(err, pebbledb.ErrRefused) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return nil, configError{err}
	}
	if err != nil {
		return nil, err
	}
	s.store = store.New(s.engine, cfg.cacheBytes())
	if identity, err = bootstrap.Identify(s.store, cfg.Cluster); err != nil {
		return nil, errors.Join(refuse("%w %s: %w", pebbledb.ErrRefused, cfg.Data, err), s.store.Close())
	}
	return identity, nil
}

// assemble makes the node's parts and sets them going.
func (s *Server) assemble(identity *wire.Identity) {
	ctx, cancel := context.WithCancel(context.Background())
	cfg, log, bound := s.cfg, s.cfg.Logger, s.listeners.grpc.Addr()
	address := cfg.advertised(bound)
	log.Info("starting", zap.String("version", version.String()), zap.String("address", address),
		zap.String("http", s.HTTPAddr()), zap.String("data", cfg.Data))

	s.cancel, s.inbox = cancel, loop.NewInbox()
	s.book = peer.NewBook(&wire.Card{
		StoreId: identity.StoreId, ClusterName: identity.ClusterName, Incarnation: identity.Incarnation,
		Address: address, Zone: cfg.Zone, Starts: identity.Starts, Protocol: rpc.Protocol(),
	})
	s.witness = peer.NewWitness(s.store.Sightings())
	guard := peer.NewGuard(s.book, s.witness, log)
	s.pool = peer.NewPool(guard, s.certs, address, bound.String())
	s.transport = transport.New(ctx, transport.Config{
		Book: s.book, Pool: s.pool, Guard: guard, Witness: s.witness, Inbox: s.inbox, QueueBytes: cfg.laneBytes(), Log: log,
	})
	s.exchange = exchange.New(s.book, s.pool, s.inbox, cfg.exchangeBytes())
	s.bootstrap = bootstrap.New(bootstrap.Config{
		Store: s.store, Book: s.book, Pool: s.pool, Seeds: cfg.Join, Log: log,
		Launch: func() *conn.Conn { return s.launch(ctx) },
	})
	s.gossip = gossip.Start(ctx, s.book, s.pool, cfg.Join, log)
	s.running.Go(func() {
		if s.pool.Vet(ctx); guard.Cleared(ctx) == nil {
			s.bootstrap.Run(ctx)
		}
	})
	s.running.Go(func() { s.witness.Keep(ctx, s.store.SaveSightings) })
	s.running.Go(func() { s.stopWhenBarred(ctx, guard.Rightful()) })
	s.serve(ctx, guard)
}

// launch runs the core, once the store is a member's.
func (s *Server) launch(ctx context.Context) *conn.Conn {
	cluster, id := s.store.Cluster(), meta.NodeID(s.store.Identity().Node)
	home := conn.Home{ClusterID: cluster.Id, Node: id, Certs: s.certs, Open: s.exchange.Open}
	// Errands have streams of their own, or they could wait for room behind the very calls that wait for them.
	s.courier = conn.ForNode(conn.Home{ClusterID: cluster.Id, Node: id, Certs: s.certs, Errands: true, Open: s.exchange.OpenErrands})
	core := loop.Open(s.store,
		node.Config{Limits: node.LimitsFor(s.cfg.Memory), Space: s.engine.Space(), Rand: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))},
		s.inbox, loop.Outlets{
			Send: s.transport.Send, Reply: s.exchange.Reply, SetRecord: s.book.SetRecord, Run: s.courier.Run,
			Turned: s.work.Turned, Synced: s.work.Synced,
		})
	s.book.Enter(id, cluster)
	s.running.Go(func() { core.Run(ctx, s.cfg.Logger) })
	s.running.Go(func() { space.Gauge(ctx, s.engine, s.inbox) })
	s.cfg.Logger.Info("running as a member", zap.Stringer("node", id), zap.String("cluster_id", cluster.Id))
	return conn.ForNode(home)
}

// peerService is the Peer service, each call answered by the part that it concerns.
type peerService struct {
	wire.UnsafePeerServer
	*transport.Transport
	*gossip.Tunnel
	*bootstrap.Bootstrap
	*survey.Reporter
	*metrics.Recorder
	*space.Compactor
	record.Adopter
	recovery.Holder
}

func (s *Server) serve(ctx context.Context, guard *peer.Guard) {
	self := standing{bootstrap: s.bootstrap, gossip: s.gossip, book: s.book, inbox: s.inbox, stopping: s.stopping}
	s.plain, s.checks = plain.New(self.conn), health.NewServer()
	options := append(rpc.ServerOptions(), grpc.WaitForHandlers(true), grpc.ConnectionTimeout(greetingTimeout))
	gate := access.NewGate(s.book, s.certs)
	s.grpc = grpc.NewServer(slices.Concat(options, gate.ServerOptions(), guard.ServerOptions())...)
	api.RegisterBatchServer(s.grpc, s.exchange)
	s.grpc.RegisterService(plain.Gated(s.cfg.exchangeBytes(), gate.Interceptor()), s.plain)
	surveyor := survey.NewSurveyor(s.book, s.pool, s.bootstrap.Conn)
	watching := s.startMonitors(ctx, self, surveyor)
	api.RegisterAdminServer(s.grpc, &admin{standing: self, pool: s.pool, surveyor: surveyor})
	wire.RegisterPeerServer(s.grpc, peerService{
		Transport: s.transport, Tunnel: s.gossip.Tunnel, Bootstrap: s.bootstrap, Recorder: watching.recorder,
		Holder:    recovery.Holder{Inbox: s.inbox},
		Reporter:  &survey.Reporter{Inbox: s.inbox, Pool: s.pool, Engine: s.engine},
		Compactor: &space.Compactor{Inbox: s.inbox, Engine: s.engine},
		Adopter:   record.Adopter{Book: s.book},
	})
	reflection.Register(s.grpc)
	setServing(s.checks, grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(s.grpc, s.checks)
	s.http = &http.Server{Handler: self.routes(watching, gate), ReadHeaderTimeout: greetingTimeout, ErrorLog: zap.NewStdLog(s.cfg.Logger)}

	s.running.Go(func() { self.serveWhenReady(ctx, s.checks) })
	s.running.Go(func() { s.stoppedServing(ctx, s.grpc.Serve(s.listeners.grpc)) })
	s.running.Go(func() { s.stoppedServing(ctx, s.certs.ServeWeb(s.http, s.listeners.http)) })
}

func (s *Server) stoppedServing(ctx context.Context, err error) {
	if ctx.Err() == nil {
		s.cfg.Logger.Error("a port no longer accepts connections; restart the node", zap.Error(err))
	}
}
