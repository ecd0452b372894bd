package client_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

var errNoJobs = errors.New("no jobs are left")

// takeFirst deletes the first key of a range.
func takeFirst(ctx context.Context, tx *client.Tx, r client.Range) error {
	for job, err := range tx.Scan(ctx, r, client.Limit(1)) {
		tx.Delete(job.Key)
		return err
	}
	return errNoJobs
}

// The work is counted in runs of the function, which a loaded machine does not change as it does times.
func TestContendersTakeTurns(t *testing.T) {
	const turns = 8
	ctx := hangGuard(t)
	cluster := unbalanced(ctx, t)
	s := space{Client: cluster.Client, ctx: ctx, config: client.Config{Endpoints: cluster.Endpoints}}
	expect.NoError(t, s.Admin().Split(ctx, "h", "p"))
	shapes := map[string]func(tx *client.Tx, worker int) error{
		"head": func(tx *client.Tx, _ int) error { return takeFirst(ctx, tx, client.Prefix(s.key("jobs/"))) },
		"head-across-shards": func(tx *client.Tx, worker int) error {
			tx.Put(s.key(fmt.Sprint("busy/", worker)), nil)
			return takeFirst(ctx, tx, client.Range{Start: s.key("jobs/"), End: s.key(fmt.Sprint("z", worker))})
		},
		"counter-read-second": func(tx *client.Tx, worker int) error {
			for _, key := range []string{s.key(fmt.Sprint("a/", worker)), s.key("counter")} {
				row, err := tx.Get(ctx, key)
				if err != nil && !errors.Is(err, client.ErrNotFound) {
					return err
				}
				tx.Put(key, []byte(strconv.Itoa(number(row)+1)))
			}
			return nil
		},
	}
	for _, c := range []struct {
		shape            string
		workers, clients int
	}{{"head", 5, 5}, {"head", 48, 48}, {"head", 48, 1}, {"head-across-shards", 16, 4}, {"counter-read-second", 16, 4}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			jobs := make([]string, c.workers*turns)
			for i := range jobs {
				jobs[i] = fmt.Sprintf("jobs/%04d", i)
			}
			s.put(t, "job", jobs...)
			clients := make([]*client.Client, c.clients)
			for i := range clients {
				clients[i] = s.dial(t)
				wantValue(ctx, t, clients[i], jobs[0], "job") // It is connected before the race begins.
			}
			var runs, commits, mostPassed atomic.Int64
			var working errgroup.Group
			for worker := range c.workers {
				working.Go(func() error {
					for range turns {
						before := commits.Load()
						_, err := clients[worker%c.clients].Update(ctx, func(tx *client.Tx) error {
							runs.Add(1)
							return shapes[c.shape](tx, worker)
						})
						if err != nil {
							return err
						}
						passed := commits.Add(1) - before
						for most := mostPassed.Load(); passed > most && !mostPassed.CompareAndSwap(most, passed); {
							most = mostPassed.Load()
						}
					}
					return nil
				})
			}
			expect.NoError(t, working.Wait())
			t.Logf("%d runs for %d commits, of which up to %d came within one Update", runs.Load(), commits.Load(), mostPassed.Load())
			if runs.Load() > 2*commits.Load() {
				t.Error("more than half of the work was wasted")
			}
			if c.workers > turns && mostPassed.Load() > int64(4*c.workers) {
				t.Error("a worker was passed again and again")
			}
		})
	}
}

func TestAStuckTransactionDoesNotHoldUpItsRivals(t *testing.T) {
	ctx, c := start(t)
	increment := func(meanwhile func()) error {
		return errorOf(c.Update(ctx, func(tx *client.Tx) error {
			row, err := tx.Get(ctx, "n")
			if err != nil && !errors.Is(err, client.ErrNotFound) {
				return err
			}
			meanwhile()
			tx.Put("n", []byte(strconv.Itoa(number(row)+1)))
			return nil
		}))
	}
	// The first run loses, so the second has the claim while it waits for a rival.
	runs := 0
	expect.NoError(t, increment(func() {
		if runs++; runs <= 2 {
			expect.NoError(t, increment(func() {}))
		}
	}))
	wantValue(ctx, t, c, "n", "3")
}

// Each key is written just before the View reads it, and each run finds that what it read first has changed.
func TestAViewOfBusyShardsRerunsAtMostTwice(t *testing.T) {
	const shards = 100
	ctx := hangGuard(t)
	cluster := unbalanced(ctx, t)
	c, writer := cluster.Client, dial(ctx, t, cluster.Endpoints...)
	keys := make([]string, shards)
	for i := range keys {
		keys[i] = fmt.Sprintf("k%03d", i)
	}
	expect.NoError(t, c.Admin().Split(ctx, keys[1:]...))
	reads := map[string]func(*client.Tx, string) (client.KV, error){
		"gets": func(tx *client.Tx, key string) (client.KV, error) { return tx.Get(ctx, key) },
		"scans": func(tx *client.Tx, key string) (client.KV, error) {
			for row, err := range tx.Scan(ctx, client.Prefix(key)) {
				return row, err
			}
			return client.KV{}, client.ErrNotFound
		},
	}
	view := func(name string, keys []string) {
		acknowledged := make([]int64, len(keys))
		var puts errgroup.Group
		for i, key := range keys {
			puts.Go(func() (err error) {
				acknowledged[i], err = writer.Put(ctx, key, nil)
				return err
			})
		}
		expect.NoError(t, puts.Wait())
		runs := 0
		expect.NoError(t, errorOf(c.View(ctx, func(tx *client.Tx) error {
			if runs++; runs > 3 {
				return fmt.Errorf("%s of %d shards: a third rerun", name, len(keys))
			}
			for i, key := range keys {
				expect.NoError(t, errorOf(writer.Put(ctx, keys[0], nil)))
				expect.NoError(t, errorOf(writer.Put(ctx, key, nil)))
				row, err := reads[name](tx, key)
				if err != nil {
					return err
				}
				same(t, "the snapshot holds the earlier put", row.Revision >= acknowledged[i], true)
			}
			return nil
		})))
	}
	for name := range reads {
		view(name, keys[:shards/10])
		view(name, keys)
	}
	cluster.Stop(1)
	for name := range reads {
		view(name, keys[:shards/4])
	}
}

// sending tells when a call has sent its first request, which is when it begins to wait for its context.
type sending struct {
	context.Context
	sent func()
}

func (s sending) Done() <-chan struct{} {
	s.sent()
	return s.Context.Done()
}

func waitersAreServedInOrder(t *testing.T, s space) {
	const waiters, quitter = 30, 7
	holder := s.lock(t)
	var want []int
	served := make(chan int, waiters)
	var waiting errgroup.Group
	for i := range waiters {
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		sent := make(chan struct{})
		waiting.Go(func() error {
			lock, err := s.Lock(sending{ctx, sync.OnceFunc(func() { close(sent) })}, s.key("a"))
			if i == quitter && errors.Is(err, context.Canceled) {
				return nil
			} else if err != nil {
				return err
			}
			served <- i
			return lock.Unlock(ctx)
		})
		<-sent
		if i == quitter {
			cancel()
		} else {
			want = append(want, i)
		}
	}
	s.wantAll(t, "a=") // Waiters leave no keys.
	expect.NoError(t, holder.Unlock(s.ctx))
	expect.NoError(t, s.lock(t).Unlock(s.ctx))
	same(t, "all went before the last holder came back", len(served), len(want))
	expect.NoError(t, waiting.Wait())
	for _, next := range want {
		same(t, "the next to be served", <-served, next)
	}
}
