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
	"github.com/shardd/shardd/internal/frontend/kvapi"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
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
	exchange  *batchapi.Service
	bootstrap *bootstrap.Bootstrap
	// errands is the connection for the core's errands. It is nil until the node is a member.
	errands    *kv.Conn
	gossip     *gossip.Gossip
	plain      *kvapi.Service
	grpcHealth *health.Server
	grpc       *grpc.Server
	http       *http.Server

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
