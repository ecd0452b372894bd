package main

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
)

// manyChildren is how many shards the split after past clients makes.
const manyChildren = 4000

var splitCPU = metric{"the split's CPU time", seconds}

// splitAfterClients has some clients come, write the first and the last key of a dataset, and go. It then splits the dataset.
func splitAfterClients(clients int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		c, data := t.shardd(), sized(t.scaled(manyChildren))
		var visits errgroup.Group
		visits.SetLimit(fewCallers)
		for range t.scaled(clients) {
			visits.Go(func() error { return c.visit(ctx, data.Key(0), data.Key(data.Keys-1)) })
		}
		return func(ctx context.Context) ([]figure, error) {
			before, beforeErr := c.footprints(ctx)
			took, err := timed(ctx, func(ctx context.Context) error { return c.db.Admin().Split(ctx, data.Boundaries(data.Keys)...) })
			sleep(ctx, t.duration)
			after, afterErr := c.footprints(ctx)
			return []figure{
				{metric{"the split", seconds}, took}, {splitCPU, after.cpuSeconds() - before.cpuSeconds()},
			}, errors.Join(beforeErr, err, afterErr)
		}, visits.Wait()
	})
}

// visit has a new client put some keys, all at once, and leave.
func (c *sharddCluster) visit(ctx context.Context, keys ...string) error {
	db, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	var puts errgroup.Group
	for _, key := range keys {
		puts.Go(func() error {
			_, err := db.Put(ctx, key, nil)
			return err
		})
	}
	return puts.Wait()
}
