package client

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Recovery is what it takes, or took, to go on without the nodes that are down. It is empty if no shard has lost its majority.
type Recovery struct {
	// WriteOff is the nodes that may never take part again.
	WriteOff []NodeID
	// Losses has the system shard first, and then users' keys in order.
	Losses []Loss
}

// Loss is keys whose shard has lost its majority, and so perhaps some acknowledged writes.
type Loss struct {
	// Shard is 0 if no replica is left to tell.
	Shard ShardID
	// System marks the cluster's own shard, which holds the nodes, settings and grants.
	System bool
	Range  Range
	// Survivor has the replica that the keys go on from. It is 0 if there is none: users' keys then start empty, and the
	// system shard from the newest copy that any node has kept.
	Survivor NodeID
	// Revision is that of the last write which the survivor has applied. Later ones may be lost.
	Revision int64
}

// PlanRecovery finds the shards that cannot elect a leader without the nodes that are down. It changes nothing.
// It fails if one of those nodes answers this client, and so is only cut off from the others.
func (a *Admin) PlanRecovery(ctx context.Context) (Recovery, error) {
	plan, err := a.recover(ctx, &api.RecoverRequest{})
	if err != nil {
		return Recovery{}, err
	}
	if err := a.checkGone(ctx, plan.WriteOff); err != nil {
		return Recovery{}, err
	}
	return plan, nil
}

// Recover retires the nodes that a plan writes off, starts the shards that have lost their majority again from their most
// advanced survivors, and returns what it did. This can lose acknowledged writes and cannot be undone, so it is for nodes
// that are gone for good. It fails rather than write off a node that the plan does not name, or one that answers this
// client. It is safe to repeat.
//
// A watch or a read of the recovered keys from an earlier revision gets [ErrCompacted].
func (a *Admin) Recover(ctx context.Context, plan Recovery) (Recovery, error) {
	if err := a.checkGone(ctx, plan.WriteOff); err != nil {
		return Recovery{}, err
	}
	return a.recover(ctx, &api.RecoverRequest{Apply: true, WriteOff: meta.Convert[uint32](plan.WriteOff)})
}

// checkGone is a second opinion. To a node that is cut off, a majority that still serves looks lost, and a recovery would fork its shards.
func (a *Admin) checkGone(ctx context.Context, nodes []NodeID) error {
	var asking errgroup.Group
	for _, node := range nodes {
		asking.Go(func() error {
			address, answers, err := a.conn.Answers(ctx, node)
			if err != nil {
				return fmt.Errorf("recover: %w: %v could not be asked at %s, so it cannot be written off (%w); "+
					"mend the name service, or list the name in this machine's hosts file", ErrUnavailable, node, address, err)
			}
			if answers {
				return fmt.Errorf("recover: %w: %v answers at %s, so it cannot be written off; if it has just started, look at the plan again, "+
					"and otherwise mend the network between the nodes, or stop it", ErrUnavailable, node, address)
			}
			return nil
		})
	}
	return asking.Wait()
}

func (a *Admin) recover(ctx context.Context, request *api.RecoverRequest) (Recovery, error) {
	response, err := a.conn.Recover(ctx, request)
	if err != nil {
		return Recovery{}, fmt.Errorf("recover: %w", err)
	}
	recovery := Recovery{WriteOff: meta.Convert[NodeID](response.WriteOff)}
	for _, loss := range response.Losses {
		recovery.Losses = append(recovery.Losses, Loss{
			Shard: ShardID(loss.Shard), System: ShardID(loss.Shard) == meta.SystemShard, Range: Range(meta.RangeFrom(loss.Keys)),
			Survivor: NodeID(loss.Survivor), Revision: loss.Revision,
		})
	}
	return recovery, nil
}
