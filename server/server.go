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

// Start checks the Config (config.go), binds the ports (listen.go), opens the store and wires the parts together
// (assemble.go), and serves gRPC (services.go) and HTTP (http.go). stop.go winds a node down, and self_stop.go
// has the reasons for which a node stops by itself.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"

	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/cluster/bootstrap"
	"github.com/shardd/shardd/internal/cluster/gossip"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/cluster/transport"
	"github.com/shardd/shardd/internal/frontend/batchapi"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/frontend/gateway"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/monitor/logqueue"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

// greetingTimeout is how long a new connection may stay silent. Close waits for such a connection.
const greetingTimeout = 5 * time.Second

// Server is a running node.
type Server struct {
	cfg Config
	// certs is nil for a node without TLS.
	certs     *certs.Dir
	listeners listeners

	// The disk, and the way into the loop that drives the node's core.
	engine *pebbledb.Engine
	store  *store.Store
	inbox  *loop.Inbox
	// gauge and work measure the engine and the loop for the metrics.
	gauge *pebbledb.Gauge
	work  *metrics.Work

	// The parts that deal with other nodes.
	book      *peer.AddressBook
	copies    *peer.CopyDetector
	pool      *peer.Pool
	transport *transport.Transport
	gossip    *gossip.Gossip
	bootstrap *bootstrap.Bootstrap
	// coordinatorConn runs the core's coordinator tasks. It is nil until the node is a member.
	coordinatorConn *kv.Conn

	// The front ends, and the servers of the two ports.
	observer   *observe.Observer
	batchAPI   *batchapi.Service
	forwarded  *forward.Calls
	gateway    *gateway.Gateway
	grpcHealth *health.Server
	grpc       *grpc.Server
	http       *http.Server

	// stopping ends when the node is to stop. stop ends it, with the reason as the cause.
	stopping context.Context
	stop     context.CancelCauseFunc
	// cancel ends the goroutines of the node's parts, which running counts.
	cancel  context.CancelFunc
	running sync.WaitGroup
	// done is closed once the node has stopped and the results of Err and Close are set.
	done          chan struct{}
	err, closeErr error
}

// Start returns once the node listens. A node that has been a member has by then loaded its shards.
func Start(cfg Config) (*Server, error) {
	cfg = cfg.withDefaults()
	cfg.Logger = logqueue.Wrap(cfg.Logger)
	s, err := start(cfg)
	if err != nil {
		_ = cfg.Logger.Sync()
	}
	return s, err
}

func start(cfg Config) (*Server, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if err := checkNoMarker(cfg.Data); err != nil {
		return nil, err
	}
	dir, err := certs.OpenNode(cfg.Certs, cfg.Logger.Sugar())
	if errors.Is(err, certs.ErrDates) {
		// The clock may not have been set yet, or a renewal may be on its way.
		return nil, fmt.Errorf("--certs: %w", err)
	}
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
