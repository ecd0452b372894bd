package e2e

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/shardd/shardd/client"
)

// writersPerCounter makes calls to one key overlap, so that a resend has other writes to get lost among.
const writersPerCounter = 4

// counters is callers that add to some keys without pause, and count what was acknowledged. Any error fails the test.
type counters struct {
	t            *testing.T
	acknowledged map[string]*atomic.Int64
	stopping     atomic.Bool
	writers      sync.WaitGroup
}

func startCounters(t *testing.T, db *client.Client, keys ...string) *counters {
	c := &counters{t: t, acknowledged: map[string]*atomic.Int64{}}
	for _, key := range keys {
		count := &atomic.Int64{}
		c.acknowledged[key] = count
		for range writersPerCounter {
			c.writers.Go(func() { c.write(db, key, count) })
		}
	}
	t.Cleanup(c.stop)
	return c
}

func (c *counters) write(db *client.Client, key string, count *atomic.Int64) {
	for !c.stopping.Load() {
		ctx, cancel := context.WithTimeout(c.t.Context(), generous)
		_, err := db.Add(ctx, key, 1)
		cancel()
		if err != nil {
			c.t.Errorf("a caller saw an error: %v", err)
			return
		}
		count.Add(1)
	}
}

// awaitProgress returns once every counter has had calls that both began and ended after it was called.
func (c *counters) awaitProgress() {
	c.t.Helper()
	for key, count := range c.acknowledged {
		goal := count.Load() + 5*writersPerCounter
		await(c.t, func() error {
			if count.Load() < goal && !c.t.Failed() {
				return fmt.Errorf("the writers of %q are stuck", key)
			}
			return nil
		})
	}
	if c.t.Failed() {
		c.t.FailNow()
	}
}

func (c *counters) stop() {
	c.stopping.Store(true)
	c.writers.Wait()
}

// verify stops the writers, and checks that each counter equals its acknowledged calls.
func (c *counters) verify(db *client.Client) {
	c.t.Helper()
	c.stop()
	for key, count := range c.acknowledged {
		kv, err := db.Get(testContext(c.t), key)
		check(c.t, err)
		if want := strconv.FormatInt(count.Load(), 10); string(kv.Value) != want {
			c.t.Errorf("%q is %s after %s acknowledged calls", key, kv.Value, want)
		}
	}
}
