package server

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"syscall"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/cluster/bootstrap"
	"github.com/shardd/shardd/internal/cluster/gossip"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/cluster/transport"
	"github.com/shardd/shardd/internal/frontend/adminapi"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/batchapi"
	"github.com/shardd/shardd/internal/frontend/etcdapi"
	"github.com/shardd/shardd/internal/frontend/kvapi"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/activity"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/version"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

// openStore opens the data directory, and counts this start in the store's identity, which it returns.
func (s *Server) openStore() (identity *wire.Identity, err error) {
	cfg := s.cfg
	s.engine, err = pebbledb.Open(cfg.Data, pebbledb.Options{
		Memory: cfg.engineBytes(), OpenFiles: cfg.fileBudget().Engine, Logger: cfg.Logger, FS: cfg.disk, Gauge: s.gauge,
	})
	if errors.Is(err, pebbledb.ErrRefused) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return nil, configError{err}
	}
	if err != nil {
		return nil, err
	}
	s.store = store.New(s.engine, cfg.cacheBytes())
	if err := checkVersion(s.store.Cluster()); err != nil {
		return nil, errors.Join(err, s.store.Close())
	}
	identity, err = bootstrap.Identify(s.store, cfg.Cluster)
	if err != nil {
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

	s.cancel = cancel
	s.inbox = loop.NewInbox()
	s.book = peer.NewAddressBook(&wire.NodeInfo{
		StoreId: identity.StoreId, ClusterName: identity.ClusterName, Incarnation: identity.Incarnation,
		Address: address, Zone: cfg.Zone, Starts: identity.Starts, Protocol: rpc.Protocol(),
	})
	s.certs.EnforceBars(auth.BarsIn(s.book))
	s.copies = peer.NewCopyDetector(s.store.PeerProgress())
	handshaker := peer.NewHandshaker(s.book, s.copies, log)
	s.pool = peer.NewPool(handshaker, s.certs, address, bound.String())
	s.listeners.grpc.Favour(s.pool.HasDialled)
	s.transport = transport.New(ctx, transport.Config{
		Book: s.book, Pool: s.pool, Handshaker: handshaker, Copies: s.copies, Inbox: s.inbox, QueueBytes: cfg.peerQueueBytes(), Log: log,
	})
	s.batchAPI = batchapi.New(s.book, s.pool, s.inbox, cfg.requestBytes())
	s.observer = observe.New(activity.NewMeter(), activity.NewLog(log), append(etcdapi.Observed(), kvapi.Observed, adminapi.Observed)...)
	s.batchAPI.Observer = s.observer
	s.bootstrap = bootstrap.New(bootstrap.Config{
		Store: s.store, Book: s.book, Pool: s.pool, Seeds: cfg.Join, Log: log,
		Launch: func() *kv.Conn { return s.launch(ctx) },
		Alone:  func() string { return s.gossip.Alone() }, // Gossip starts below, before any call is served.
	})
	s.gossip = gossip.Start(ctx, s.book, s.pool, cfg.Join, log)
	s.running.Go(func() {
		s.pool.VerifyNotCopy(ctx)
		if handshaker.AwaitVerified(ctx) == nil {
			s.bootstrap.Run(ctx)
		}
	})
	s.running.Go(func() { s.copies.Persist(ctx, s.store.SavePeerProgress) })
	s.running.Go(func() { s.stopWhenRetiredOrCopy(ctx, handshaker.Genuine()) })
	s.running.Go(func() { s.stopWhenTooOld(ctx) })
	s.serve(ctx, handshaker)
}

// launch starts the node's loop once the store belongs to a member, and returns the node's own connection to the cluster.
func (s *Server) launch(ctx context.Context) *kv.Conn {
	cluster, id := s.store.Cluster(), meta.NodeID(s.store.Identity().Node)
	// Coordinator tasks have streams of their own, or they could wait for room behind the very calls that wait for them.
	s.coordinatorConn = kv.ForNode(kv.Home{ClusterID: cluster.Id, Node: id, Certs: s.certs,
		ForCoordinator: true, Open: s.batchAPI.OpenForCoordinator})
	core := loop.Open(s.store,
		node.Config{Limits: node.LimitsFor(s.cfg.Memory), Space: s.engine.Space(), Rand: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))},
		s.inbox, loop.Outlets{
			Send: s.transport.Send, Reply: s.batchAPI.Reply, SetRecord: s.book.SetRecord, Run: s.coordinatorConn.RunCoordinatorTask,
			Turned: s.work.Turned, Synced: s.work.Synced, TooOld: s.stopAsTooOld,
		})
	s.book.BecomeMember(id, cluster)
	s.running.Go(func() { core.Run(ctx, s.cfg.Logger) })
	s.running.Go(func() { loop.Gauge(ctx, s.engine, s.inbox) })
	s.cfg.Logger.Info("running as a member", zap.Stringer("node", id), zap.String("cluster_id", cluster.Id))
	return kv.ForNode(kv.Home{ClusterID: cluster.Id, Node: id, Certs: s.certs, WatchBytes: s.cfg.watchBytes(), Open: s.batchAPI.Open})
}
