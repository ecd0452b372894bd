package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

var (
	longestWait    = metric{"longest wait", seconds}
	runsPerJob     = metric{"runs for each job", factor}
	cpuPerHandOver = metric{"CPU for each hand-over", seconds}
	servedEarly    = metric{"waiters served out of order", count}
	reruns         = metric{"most reruns", number}
)

const (
	// mostJobRate is more jobs than one queue's workers can take in a second.
	mostJobRate = 10_000
	// waiterInterval is the time between the starts of two waiters for a lock. One that is served more than orderSlack
	// places early is out of order; goroutines that start closer together may have raced.
	waiterInterval = time.Millisecond
	orderSlack     = 100
)

// dialEach gives each of some callers a client. They share that many new ones, which have already reached every leader.
func (c *sharddCluster) dialEach(ctx context.Context, callers, clients int) (each []*client.Client, err error) {
	for i := range callers {
		if i >= clients {
			each = append(each, each[i%clients])
			continue
		}
		db, err := c.dial(ctx)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { db.Close() })
		if _, err := db.Revision(ctx, client.Range{}); err != nil {
			return nil, err
		}
		each = append(each, db)
	}
	return each, nil
}

// queueHead has workers take the first key of one prefix, each time in an Update.
func queueHead(workers, clients int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		jobs := sized(int(mostJobRate * t.duration.Seconds()))
		if err := over(jobs).Fill(ctx, workload.Client{Client: t.shardd().db}, nil); err != nil {
			return nil, err
		}
		each, err := t.shardd().dialEach(ctx, workers, clients)
		return func(ctx context.Context) ([]figure, error) {
			var runs atomic.Int64
			var working errgroup.Group
			waits, began := make([]latencies, workers), time.Now()
			for i, db := range each {
				working.Go(func() error {
					for asked := began; asked.Sub(began) < t.duration; asked = time.Now() {
						_, err := db.Update(ctx, func(tx *client.Tx) error {
							runs.Add(1)
							return takeFirst(ctx, tx, jobs.Prefix)
						})
						if err != nil {
							return err
						}
						waits[i] = append(waits[i], time.Since(asked))
					}
					return nil
				})
			}
			if err := working.Wait(); err != nil {
				return nil, err
			}
			all := slices.Concat(waits...)
			return []figure{
				{rate, float64(len(all)) / time.Since(began).Seconds()},
				{longestWait, slices.Max(all).Seconds()},
				{runsPerJob, float64(runs.Load()) / float64(len(all))},
			}, nil
		}, err
	})
}

func takeFirst(ctx context.Context, tx *client.Tx, prefix string) error {
	for job, err := range tx.Scan(ctx, client.Prefix(prefix), client.Limit(1)) {
		tx.Delete(job.Key)
		return err
	}
	return errors.New("the workers have run out of jobs")
}

// lockQueue lines waiters up for one lock, and then lets them through.
func lockQueue(waiters int) measure {
	const key, clients = "lock", 16
	return beside(func(ctx context.Context, t trial) (load, error) {
		c := t.shardd()
		each, err := c.dialEach(ctx, t.scaled(waiters), clients)
		return func(ctx context.Context) ([]figure, error) {
			first, err := c.db.Lock(ctx, key)
			if err != nil {
				return nil, err
			}
			var served, early atomic.Int64
			var waiting errgroup.Group
			for place, db := range each {
				waiting.Go(func() error {
					lock, err := db.Lock(ctx, key)
					if err != nil {
						return err
					}
					if served.Add(1)+orderSlack < int64(place) {
						early.Add(1)
					}
					return lock.Unlock(ctx)
				})
				sleep(ctx, waiterInterval)
			}
			before, beforeErr := c.footprints(ctx)
			took, err := timed(ctx, func(ctx context.Context) error { return errors.Join(first.Unlock(ctx), waiting.Wait()) })
			after, afterErr := c.footprints(ctx)
			return []figure{
				{rate, float64(len(each)) / took},
				{cpuPerHandOver, (after.cpuSeconds() - before.cpuSeconds()) / float64(len(each))},
				{servedEarly, float64(early.Load())},
			}, errors.Join(beforeErr, err, afterErr)
		}, err
	})
}

// busyView runs Views that get one key from each of many shards, while those keys are being put.
func busyView(shards int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		c, data := t.shardd(), sized(t.scaled(shards))
		if err := c.split(ctx, data.Boundaries(data.Keys)); err != nil {
			return nil, err
		}
		if err := over(data).Fill(ctx, workload.Client{Client: c.db}, nil); err != nil {
			return nil, err
		}
		each, err := c.dialEach(ctx, 1, 1)
		return func(ctx context.Context) ([]figure, error) {
			var writing sync.WaitGroup
			var written workload.Result
			writing.Go(func() {
				puts := over(data)
				puts.Duration = t.duration
				written = puts.Run(ctx, c.native())
			})
			figures, err := viewAll(ctx, each[0], data, t.duration)
			writing.Wait()
			return figures, errors.Join(err, failure(written))
		}, err
	})
}

// viewAll reads a dataset key by key, in one View after another. Its rate is that of the keys in finished Views.
func viewAll(ctx context.Context, db *client.Client, data workload.Dataset, d time.Duration) ([]figure, error) {
	views, most, began := 0, 0, time.Now()
	for ; time.Since(began) < d; views++ {
		runs := 0
		_, err := db.View(ctx, func(tx *client.Tx) error {
			runs++
			for i := range data.Keys {
				if _, err := tx.Get(ctx, data.Key(i)); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("in run %d of a View: %w", runs, err)
		}
		most = max(most, runs-1)
	}
	return []figure{{rate, float64(views*data.Keys) / time.Since(began).Seconds()}, {reruns, float64(most)}}, nil
}
