package flow

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestMemoSharesWorkUntilItsResultIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		memo := NewMemo(func() (int, time.Duration) {
			time.Sleep(time.Second)
			runs++
			return runs, time.Minute
		})
		want := func(run int) {
			if got, err := memo.Get(t.Context()); got != run || err != nil {
				t.Errorf("got the result of run %d (%v), want that of %d", got, err, run)
			}
		}
		hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := memo.Get(hasty); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller that gave up got %v", err)
		}
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { want(1) })
		}
		callers.Wait()
		time.Sleep(59 * time.Second)
		want(1)
		time.Sleep(2 * time.Second)
		want(2)
	})
}
