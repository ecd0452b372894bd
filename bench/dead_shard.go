package main

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/shardd/shardd/client"
)

// The transactions of deadShard add to these keys, and put the bystander's. Each key has a shard of its own.
const (
	// primaryKey sorts before the bystander's, so that the bystander's key is one that gets locked.
	primaryKey = "!"
	deadKey    = "dead"
)

var outageCPU = metric{"CPU time for each caller", seconds}

// fiveNodes is a neighbourhood in which one shard can lose its majority while others keep all their replicas.
func fiveNodes() *setup {
	s := neighbourhood()
	s.spareNodes = 2
	return s
}

// deadShard has callers go on with transactions that need a shard without a majority, and also write the bystander's key.
func deadShard(callers int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		c, callers := t.shardd(), max(t.scaled(callers), 1)
		if err := c.split(ctx, []string{bystanderKey, deadKey}); err != nil {
			return nil, err
		}
		txn := client.Txn{Then: []client.Op{client.OpAdd(primaryKey, 1), client.OpPut(bystanderKey, nil), client.OpAdd(deadKey, 1)}}
		return func(ctx context.Context) ([]figure, error) {
			before, beforeErr := c.footprints(ctx)
			outage, cancel := context.WithTimeout(ctx, t.duration)
			defer cancel()
			errs := make([]error, callers)
			var running sync.WaitGroup
			for i := range errs {
				running.Go(func() {
					if _, err := c.db.Commit(outage, txn); outage.Err() == nil {
						errs[i] = errors.Join(errors.New("a transaction ended while one of its shards was down"), err)
					}
				})
			}
			running.Wait()
			after, afterErr := c.footprints(ctx)
			perCaller := (after.cpuSeconds() - before.cpuSeconds()) / float64(callers)
			return []figure{{outageCPU, perCaller}}, errors.Join(beforeErr, errors.Join(errs...), afterErr)
		}, c.killShard(ctx, deadKey, primaryKey, bystanderKey)
	})
}

// killShard puts the shard of a key on the last three nodes, and those of the healthy keys on the first three. It then
// kills the last two.
func (c *sharddCluster) killShard(ctx context.Context, key string, healthy ...string) error {
	var ids []client.NodeID
	for _, node := range c.Nodes {
		ids = append(ids, node.ID)
	}
	err := c.place(ctx, key, ids[2:])
	for _, key := range healthy {
		err = errors.Join(err, c.place(ctx, key, ids[:3]))
	}
	for _, id := range ids[3:] {
		c.Abandon(c.Node(id))
	}
	return err
}

// place moves the shard of a key onto some nodes.
func (c *sharddCluster) place(ctx context.Context, key string, nodes []client.NodeID) error {
	for {
		shard, err := c.locate(ctx, key)
		from := slices.IndexFunc(shard.Replicas, func(id client.NodeID) bool { return !slices.Contains(nodes, id) })
		if err != nil || from < 0 {
			return err
		}
		to := slices.IndexFunc(nodes, func(id client.NodeID) bool { return !slices.Contains(shard.Replicas, id) })
		if err := c.db.Admin().Move(ctx, shard.ID, shard.Replicas[from], nodes[to]); err != nil {
			return err
		}
	}
}
