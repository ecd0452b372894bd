// Package bootstrap makes a node a member of a cluster: as one of those that init found, or by joining later.
//
// Init makes a founding record and offers it to its members, each of which keeps the first that it gets. Once all hold
// the same record it is the cluster, and every node that it lists is activated. Any other empty node that hears of a
// cluster asks a member to add it to the cluster record.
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
	Book  *peer.Book
	Pool  *peer.Pool
	// Seeds are the addresses that must answer before init goes ahead.
	Seeds []string
	// Launch runs the node, once its store is a member's, and returns the node's own connection to the cluster.
	Launch func() *kv.Conn
	Log    *zap.Logger
}

// Bootstrap is one node's way into a cluster, and a member's part in letting others in.
type Bootstrap struct {
	cfg  Config
	conn atomic.Pointer[kv.Conn]
	// mu makes each reading and changing of the store's identity one step.
	mu sync.Mutex
}

// New launches the node at once if its store is a member's already.
func New(cfg Config) *Bootstrap {
	b := &Bootstrap{cfg: cfg}
	if cfg.Store.Identity().ClusterId != "" {
		b.conn.Store(cfg.Launch())
	}
	return b
}

// Conn is the node's own connection to the cluster, or nil until the node runs as a member.
func (b *Bootstrap) Conn() *kv.Conn { return b.conn.Load() }

// Joining reports whether the node knows of a cluster and is not yet part of it.
func (b *Bootstrap) Joining() bool { return b.Conn() == nil && !b.Awaiting() }

// Awaiting reports whether the node knows of no cluster, so that it waits for init.
func (b *Bootstrap) Awaiting() bool { return len(membersIn(b.cfg.Book.View())) == 0 }

// membersIn picks the cards, the node's own among them, that name a cluster.
func membersIn(view *peer.View) []*wire.NodeInfo {
	return slices.DeleteFunc(append([]*wire.NodeInfo{view.Self}, view.Others...), func(c *wire.NodeInfo) bool { return c.ClusterId == "" })
}

// Greet implements that call of wire.PeerServer.
func (b *Bootstrap) Greet(context.Context, *wire.Nothing) (*wire.Greeting, error) {
	view := b.cfg.Book.View()
	return &wire.Greeting{Self: view.Self, Others: view.Others, Record: view.Record}, nil
}

// Offer implements that call of wire.PeerServer.
func (b *Bootstrap) Offer(_ context.Context, offered *wire.Founding) (*wire.Founding, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	identity := b.cfg.Store.Identity()
	switch {
	case config.MemberOf(offered.Cluster, identity.StoreId) == nil:
		return nil, status.Error(codes.FailedPrecondition, "the record does not list this store")
	case len(membersIn(b.cfg.Book.View())) > 0:
		return nil, status.Error(codes.FailedPrecondition, "there is a cluster already")
	case identity.Founding == nil:
		identity.Founding = offered
		b.cfg.Store.SaveIdentity(identity)
	}
	return identity.Founding, nil
}

// Activate implements that call of wire.PeerServer.
func (b *Bootstrap) Activate(_ context.Context, founding *wire.Founding) (*wire.Activation, error) {
	admitted, err := b.admit(founding.Cluster)
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &wire.Activation{Admitted: admitted}, nil
}

// admit makes the node a member of a cluster that lists it, unless it is one already. Every way in leads through here,
// so a founder gets its replicas whichever it took.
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
	identity.ClusterId, identity.Node, identity.Founding = cluster.Id, member.Id, nil
	node.Admit(b.cfg.Store, identity, cluster, founders)
	b.conn.Store(b.cfg.Launch())
	return true, nil
}
