package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
)

const wideShards = 500

var commitsPerCPU = metric{"commits for each CPU second", number}

// wideCommits has callers commit transactions that share no key, each with one put in each of wideShards shards.
func wideCommits(callers int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		c, data := t.shardd(), sized(t.scaled(wideShards))
		starts := append(data.Boundaries(data.Keys), data.Key(0))
		return func(ctx context.Context) ([]figure, error) {
			before, beforeErr := c.footprints(ctx)
			commits, err := commitWide(ctx, c.db, starts, callers, t.duration)
			after, afterErr := c.footprints(ctx)
			return []figure{
				{rate, commits / t.duration.Seconds()},
				{commitsPerCPU, commits / (after.cpuSeconds() - before.cpuSeconds())},
			}, errors.Join(beforeErr, err, afterErr)
		}, c.split(ctx, starts)
	})
}

// commitWide counts the transactions that commit in a length of time. Each puts a new key under each prefix.
func commitWide(ctx context.Context, db *client.Client, prefixes []string, callers int, d time.Duration) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	var begun, commits atomic.Int64
	var running errgroup.Group
	for i := range callers {
		running.Go(func() error {
			// All at once, the callers would keep this process from running the bystander.
			sleep(ctx, d/5*time.Duration(i)/time.Duration(callers))
			for {
				var txn client.Txn
				suffix := fmt.Sprint("/", begun.Add(1))
				for _, prefix := range prefixes {
					txn.Then = append(txn.Then, client.OpPut(prefix+suffix, []byte("v")))
				}
				switch _, err := db.Commit(ctx, txn); {
				case ctx.Err() != nil:
					return nil //nolint:nilerr // The end of the time has cut the call short.
				case err != nil:
					return err
				}
				commits.Add(1)
			}
		})
	}
	err := running.Wait()
	return float64(commits.Load()), err
}
