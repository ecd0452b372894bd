// Package bootstrap makes a node a member of a cluster: as one of the nodes that init finds, or by joining later.
//
// Init makes a founding record and offers it to the nodes that it lists, each of which keeps the first record that it
// gets. Once all hold the same record, that record is the cluster, and every node that it lists is activated. Any other
// empty node that hears of a cluster asks a member to add it to the cluster record.
//
//   - bootstrap.go has the node's state, and the step by which it becomes a member.
//   - init.go founds a cluster, from the nodes that discovery.go finds.
//   - join.go joins a cluster that exists.
package bootstrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// defaultClusterName is the name of a cluster that was given none.
const defaultClusterName = "shardd"

// Identify counts a start of the store and returns its identity, which it makes if the store is new.
// A store keeps its cluster's name once it has any part in one; an empty clusterName accepts that name.
func Identify(st *store.Store, clusterName string) (*wire.Identity, error) {
	identity := cmp.Or(st.Identity(), &wire.Identity{StoreId: rand.Text()})
	if identity.ClusterId == "" && identity.Founding == nil {
		identity.ClusterName = cmp.Or(clusterName, defaultClusterName)
	} else if clusterName != "" && clusterName != identity.ClusterName {
		return nil, fmt.Errorf("it belongs to the cluster named %q, not %q; leave out --cluster, or give an empty directory",
			identity.ClusterName, clusterName)
	}
	peer.CountStart(identity, st.Syncs(), st.MayHaveLostWrites())
	st.SaveIdentity(identity)
	return identity, nil
}

// Config is what a Bootstrap works with.
type Config struct {
	Store *store.Store
	Book  *peer.AddressBook
	Pool  *peer.Pool
	// Seeds are the addresses that must answer before init goes ahead.
	Seeds []string
	// Launch runs the node, once its store is a member's, and returns the node's own connection to the cluster.
	Launch func() *kv.Conn
	// Alone is gossip.Gossip.Alone, which says why a node with seeds has heard of no other node.
	Alone func() string
	Log   *zap.Logger
}

// Bootstrap brings one node into a cluster. Once the node is a member, it lets other nodes in.
type Bootstrap struct {
	cfg Config
	// conn is set once the node has been launched.
	conn atomic.Pointer[kv.Conn]
	// mu makes each read-modify-write of the store's identity atomic.
	mu sync.Mutex
}

// New makes a node's Bootstrap, and launches the node at once if its store is a member's already.
func New(cfg Config) *Bootstrap {
	b := &Bootstrap{cfg: cfg}
	if cfg.Store.Identity().ClusterId != "" {
		b.conn.Store(cfg.Launch())
	}
	return b
}

// Conn is the node's own connection to the cluster, or nil until the node runs as a member.
func (b *Bootstrap) Conn() *kv.Conn { return b.conn.Load() }

// RunsAsMember reports whether the node belongs to a cluster and its loop has been started.
func (b *Bootstrap) RunsAsMember() bool { return b.Conn() != nil }

// RequireConn is Conn for a call that needs a member. The error is a gRPC status that says why the node is not one yet.
func (b *Bootstrap) RequireConn() (*kv.Conn, error) {
	if own := b.Conn(); own != nil {
		return own, nil
	}
	if b.Phase() == api.HelloResponse_UNINITIALISED {
		return nil, status.Error(codes.Unavailable, "the cluster is not initialised; run `shardctl init`")
	}
	return nil, status.Errorf(codes.Unavailable, "the node at %s %s; check its --join addresses and its log",
		b.cfg.Book.View().Self.Address, b.NotJoined())
}

// Phase tells how far the node has got in becoming a member.
func (b *Bootstrap) Phase() api.HelloResponse_Phase {
	// This is read first, since a node that has stopped joining has become a member.
	joining := b.joining() || b.cfg.Alone() != ""
	switch {
	case b.RunsAsMember():
		return api.HelloResponse_MEMBER
	case joining:
		return api.HelloResponse_JOINING
	default:
		return api.HelloResponse_UNINITIALISED
	}
}

// NotJoined says why the node's phase is JOINING, in words that follow "the node".
func (b *Bootstrap) NotJoined() string {
	return cmp.Or(b.cfg.Alone(), "has not joined its cluster yet")
}

// joining reports whether the node knows of a cluster and is not yet part of it.
func (b *Bootstrap) joining() bool { return !b.RunsAsMember() && !b.AwaitingInit() }

// AwaitingInit reports whether the node knows of no cluster, so that it waits for init.
func (b *Bootstrap) AwaitingInit() bool { return len(membersIn(b.cfg.Book.View())) == 0 }

// membersIn picks the nodes, this one included, that say that they belong to a cluster.
func membersIn(view *peer.View) []*wire.NodeInfo {
	return slices.DeleteFunc(append([]*wire.NodeInfo{view.Self}, view.Others...), func(c *wire.NodeInfo) bool { return c.ClusterId == "" })
}

// Greet implements that call of wire.PeerServer. It tells who this node is and whom it has heard of.
func (b *Bootstrap) Greet(context.Context, *wire.Nothing) (*wire.Greeting, error) {
	view := b.cfg.Book.View()
	return &wire.Greeting{Self: view.Self, Others: view.Others, Record: view.Record}, nil
}

// Offer implements that call of wire.PeerServer. The node durably keeps the first founding record that it is offered, and
// answers with that one.
func (b *Bootstrap) Offer(_ context.Context, offered *wire.Founding) (*wire.Founding, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	identity := b.cfg.Store.Identity()
	switch {
	case config.MemberOf(offered.Cluster, identity.StoreId) == nil:
		return nil, status.Error(codes.FailedPrecondition, "the record does not list this store")
	case !b.AwaitingInit():
		return nil, status.Error(codes.FailedPrecondition, "there is a cluster already")
	case identity.Founding == nil:
		identity.Founding = offered
		b.cfg.Store.SaveIdentity(identity)
	}
	return identity.Founding, nil
}

// Activate implements that call of wire.PeerServer. It makes the node a member of a cluster that has been founded.
func (b *Bootstrap) Activate(_ context.Context, founding *wire.Founding) (*wire.Activation, error) {
	admitted, err := b.admit(founding.Cluster)
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &wire.Activation{Admitted: admitted}, nil
}

// admit makes the node a member of a cluster that lists it, and reports false if it was one already. Every way into a
// cluster leads through here, so a founder gets its replicas of the first shards whichever way it took.
func (b *Bootstrap) admit(cluster *wire.Cluster) (admitted bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	identity := b.cfg.Store.Identity()
	member := config.MemberOf(cluster, identity.StoreId)
	switch {
	case member == nil || cluster.Id == "":
		return false, errors.New("the cluster's record does not list this store")
	case identity.ClusterId == cluster.Id:
		return false, nil
	case identity.ClusterId != "":
		return false, errors.New("the node belongs to another cluster")
	}
	var founders []meta.NodeID
	if held := identity.Founding; held.GetCluster().GetId() == cluster.Id {
		cluster, founders = held.Cluster, meta.Convert[meta.NodeID](held.Founders)
	}
	identity.ClusterId, identity.Node = cluster.Id, member.Id
	identity.Founding = nil
	node.Admit(b.cfg.Store, identity, cluster, founders)
	b.conn.Store(b.cfg.Launch())
	return true, nil
}
