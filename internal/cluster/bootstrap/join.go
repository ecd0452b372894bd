package bootstrap

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	retryPause = 100 * time.Millisecond
	// warnAfter is how long a step may keep failing before a warning is logged.
	warnAfter = 10 * time.Second
)

// Run joins the cluster once the node hears of one, and then keeps the node's entry in the cluster record true.
// It returns when ctx ends.
func (b *Bootstrap) Run(ctx context.Context) {
	for view := range b.cfg.Book.Views(ctx) {
		switch {
		case view.IsMember() && !lists(view.Record, view.Self):
			b.retry(ctx, "cannot record this node's new address, zone or version yet; that needs the system shard", b.correctEntry)
		case b.joining():
			b.retry(ctx, "cannot join the cluster yet; still trying", b.join)
		}
	}
}

// retry repeats a step until it succeeds or ctx ends, and warns once if that takes long.
func (b *Bootstrap) retry(ctx context.Context, warning string, step func(context.Context) error) {
	for began, warned := time.Now(), false; ; {
		call, cancel := context.WithTimeout(ctx, stepTimeout)
		err := step(call)
		cancel()
		if err == nil || !flow.Sleep(ctx, retryPause) {
			return
		}
		if !warned && time.Since(began) > warnAfter {
			warned = true
			b.cfg.Log.Warn(warning, zap.String("reason", status.Convert(err).Message()))
		}
	}
}

// join asks one of the members that the node has heard of to enrol it, and then becomes a member.
func (b *Bootstrap) join(ctx context.Context) error {
	view := b.cfg.Book.View()
	members := membersIn(view)
	if view.IsMember() || len(members) == 0 {
		return nil
	}
	member := members[rand.IntN(len(members))]
	// A founder that missed its activation must not ask: the system shard may be waiting for that very founder.
	cluster := b.cfg.Store.Identity().GetFounding().GetCluster()
	if cluster.GetId() != member.ClusterId {
		var err error
		target := peer.Target{Address: member.Address, Node: meta.NodeID(member.Node)}
		cluster, err = b.cfg.Pool.Peer(target).Join(ctx, &wire.Nothing{})
		if err != nil {
			return err
		}
	}
	_, err := b.admit(cluster)
	return err
}

// correctEntry writes this node's present address, zone and version to the cluster record.
func (b *Bootstrap) correctEntry(ctx context.Context) error {
	_, err := b.enrol(ctx, b.cfg.Book.View().Self)
	return err
}

// Join implements that call of wire.PeerServer. It adds the caller to the cluster record.
func (b *Bootstrap) Join(ctx context.Context, _ *wire.Nothing) (*wire.Cluster, error) {
	cluster, err := b.enrol(ctx, peer.Caller(ctx))
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return cluster, nil
}

func (b *Bootstrap) enrol(ctx context.Context, info *wire.NodeInfo) (*wire.Cluster, error) {
	if !b.RunsAsMember() {
		return nil, errors.New("the node is not running as a member yet")
	}
	return config.Update(ctx, b.Conn(), config.Enrol(info))
}

// lists reports whether a record has a store at its present address and version, and in its zone if it was given one.
func lists(cluster *wire.Cluster, info *wire.NodeInfo) bool {
	member := config.MemberOf(cluster, info.StoreId)
	return member != nil && member.Address == info.Address && member.Version == info.Protocol.GetNewest() &&
		(info.Zone == "" || member.Zone == info.Zone)
}
