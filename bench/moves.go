package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
)

// keysPerMover is how many keys each caller moves before it moves them back.
const keysPerMover = 1000

// moves has callers move keys of their own from one prefix to another, each key in one transaction.
// Any boundary between the prefixes turns all of those into two-phase commits.
func moves(ctx context.Context, t trial) ([]figure, error) {
	c := t.shardd()
	var moved atomic.Int64
	end := time.Now().Add(t.duration)
	callers, callersCtx := errgroup.WithContext(ctx)
	for caller := range fewCallers {
		callers.Go(func() error {
			prefixes := [2]string{"pending/", "done/"}
			for i := 0; time.Now().Before(end); i++ {
				name, pass := fmt.Sprintf("%02d/%04d", caller, i%keysPerMover), i/keysPerMover
				if err := moveKey(callersCtx, c.db, prefixes[pass%2]+name, prefixes[(pass+1)%2]+name); err != nil {
					return err
				}
				moved.Add(1)
			}
			return nil
		})
	}
	if err := callers.Wait(); err != nil {
		return nil, err
	}
	shards, err := c.shardCount(ctx)
	return []figure{{rate, float64(moved.Load()) / t.duration.Seconds()}, {finalShards, shards}}, err
}

// moveKey gives one key the value of another, and deletes the other. In the first pass that one is absent, and the value empty.
func moveKey(ctx context.Context, db *client.Client, from, to string) error {
	_, err := db.Update(ctx, func(tx *client.Tx) error {
		found, err := tx.GetMany(ctx, []string{from})
		if err != nil {
			return err
		}
		tx.Delete(from)
		tx.Put(to, found[0].Value)
		return nil
	})
	return err
}
