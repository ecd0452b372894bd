package chaos

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/processes"
)

const (
	operatorRest    = 500 * time.Millisecond
	operatorTimeout = 3 * time.Second
)

// operator splits, merges, moves and transfers shards, beside what placement does by itself.
type operator struct {
	*epoch
	admin  *client.Admin
	random *rand.Rand
}

// reshape may well be refused: what it saw can be out of date, and nodes can be down.
func (o *operator) reshape(ctx context.Context) error {
	flow.Sleep(ctx, upTo(o.random, operatorRest))
	ctx, cancel := context.WithTimeout(ctx, operatorTimeout)
	defer cancel()
	switch err := o.order(ctx); {
	case err == nil:
		o.reshapings.Add(1)
	case ctx.Err() == nil && !errors.Is(err, client.ErrUnavailable) && !errors.Is(err, client.ErrUnknownOutcome) && !errors.Is(err, client.ErrInvalid):
		return err
	}
	return nil
}

func (o *operator) order(ctx context.Context) error {
	key := pick(o.random, o.Keys...)
	switch o.random.IntN(6) {
	case 0:
		return o.admin.Split(ctx, key)
	case 1:
		return o.merge(ctx, o.Span)
	case 2:
		return o.merge(ctx, meta.Range{Start: "\x00", End: o.Span.Start}) // Or the shards of past epochs would pile up.
	}
	shard, err := processes.Locate(ctx, o.admin, key)
	if err != nil {
		return err
	}
	replica := pick(o.random, shard.Replicas...)
	if o.random.IntN(2) == 0 {
		return o.admin.Transfer(ctx, shard.ID, replica)
	}
	nodes, err := o.admin.Nodes(ctx)
	nodes = slices.DeleteFunc(nodes, func(n client.Node) bool { return n.State != client.NodeLive || slices.Contains(shard.Replicas, n.ID) })
	if len(nodes) == 0 {
		return cmp.Or(err, client.ErrUnavailable)
	}
	return o.admin.Move(ctx, shard.ID, replica, pick(o.random, nodes...).ID)
}

// merge removes one of the boundaries in a range.
func (o *operator) merge(ctx context.Context, keys meta.Range) error {
	shards, err := o.admin.Shards(ctx)
	shards = slices.DeleteFunc(shards, func(s client.Shard) bool { return !keys.Contains(s.Range.Start) })
	if len(shards) == 0 {
		return cmp.Or(err, client.ErrInvalid)
	}
	return o.admin.Merge(ctx, pick(o.random, shards...).Range.Start)
}
