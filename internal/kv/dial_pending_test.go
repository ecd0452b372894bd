package kv

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestDialsForRelaysDoNotPileUpAtASlowAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dials, answer := &newDialer(nil, Home{}).pending, make(chan struct{})
		var began atomic.Int64
		var running sync.WaitGroup
		start := func(ctx context.Context, address string, relayed bool) {
			running.Go(func() {
				_ = dials.run(ctx, address, relayed, func() error {
					began.Add(1)
					select {
					case <-answer:
					case <-ctx.Done():
					}
					return ctx.Err()
				})
			})
		}
		want := func(when string, count int64) {
			t.Helper()
			synctest.Wait()
			if got := began.Swap(0); got != count {
				t.Errorf("%s, %d dials began, want %d", when, got, count)
			}
		}
		first, giveUp := context.WithCancel(t.Context())
		start(first, "slow", true)
		want("at a new address", 1)
		for range 100 {
			start(t.Context(), "slow", true)
		}
		want("behind a pending dial", 0)
		giveUp()
		want("once that was given up", 1)
		time.Sleep(3 * roundInterval)
		want("in three intervals", 3)
		start(t.Context(), "slow", false)
		want("for the node at that address", 1)
		start(t.Context(), "other", true)
		want("at another address", 1)
		close(answer)
		want("after an answer", 96)
		running.Wait()
		if len(dials.at) != 0 {
			t.Errorf("with no dial pending, %d addresses are remembered", len(dials.at))
		}
	})
}
