package e2e

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

// writersPerCounter makes calls to one key overlap, so that a resend has other writes to get lost among.
const writersPerCounter = 4

// counters is callers that add to some keys without pause, and count what was acknowledged. Any error fails the test.
type counters struct {
	t            *testing.T
	acknowledged map[string]*atomic.Int64
	stopping     atomic.Bool
	writers      sync.WaitGroup

	mu      sync.Mutex
	longest time.Duration
}

// startCounters gives a key more writers each time that it is named.
func startCounters(t *testing.T, db *client.Client, keys ...string) *counters {
	c := &counters{t: t, acknowledged: map[string]*atomic.Int64{}}
	for _, key := range keys {
		count := cmp.Or(c.acknowledged[key], &atomic.Int64{})
		c.acknowledged[key] = count
		for range writersPerCounter {
			c.repeat(func(ctx context.Context) error {
				_, err := db.Add(ctx, key, 1)
				if err == nil {
					count.Add(1)
				}
				return err
			})
		}
	}
	t.Cleanup(c.stop)
	return c
}

// repeat starts one more caller.
func (c *counters) repeat(call func(context.Context) error) {
	c.writers.Go(func() {
		for !c.stopping.Load() {
			ctx, cancel := context.WithTimeout(c.t.Context(), generous)
			began := time.Now()
			err := call(ctx)
			c.note(time.Since(began))
			cancel()
			if c.t.Context().Err() != nil {
				return // The test has ended early, and has said why.
			}
			if err != nil {
				c.t.Errorf("a caller saw an error: %v", err)
				return
			}
		}
	})
}

func (c *counters) note(took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.longest = max(c.longest, took)
}

// awaitProgress returns once every counter has had calls that both began and ended after it was called.
func (c *counters) awaitProgress() {
	c.t.Helper()
	goals := map[string]int64{}
	for key, count := range c.acknowledged {
		goals[key] = count.Load() + 5*writersPerCounter
	}
	await(c.t, func() error {
		for key, count := range c.acknowledged {
			if count.Load() < goals[key] && !c.t.Failed() {
				return fmt.Errorf("the writers of %q are stuck", key)
			}
		}
		return nil
	})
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
	var calls int64
	for key, count := range c.acknowledged {
		calls += count.Load()
		kv, err := db.Get(testContext(c.t), key)
		expect.NoError(c.t, err)
		if want := strconv.FormatInt(count.Load(), 10); string(kv.Value) != want {
			c.t.Errorf("%q is %s after %s acknowledged calls", key, kv.Value, want)
		}
	}
	c.t.Logf("checked %d counters against %d acknowledged calls, the slowest of which took %v",
		len(c.acknowledged), calls, c.longest.Round(time.Millisecond))
}
