package flow

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestBudgetReleasesEveryWaiterWhenItHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := NewBudget(10)
		budget.Take(15)
		var released atomic.Int32
		for range 3 {
			go func() {
				if budget.Wait(t.Context()) == nil {
					released.Add(1)
				}
			}()
		}
		budget.Give(5)
		if synctest.Wait(); released.Load() != 0 {
			t.Fatal("a waiter went on with the budget at its limit")
		}
		// A quick producer takes the room again at once.
		budget.Give(1)
		budget.Take(1)
		if synctest.Wait(); released.Load() != 3 {
			t.Fatalf("%d of 3 waiters went on", released.Load())
		}
	})
}

func TestBudgetWaitEndsWithItsContext(t *testing.T) {
	budget := NewBudget(1)
	budget.Take(1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := budget.Wait(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func TestQueueKeepsOrderWhileItIsDrained(t *testing.T) {
	queue := NewQueue[int](NewSignal())
	const items = 10000
	go func() {
		for i := range items {
			queue.Push(i)
		}
	}()
	var got []int
	for len(got) < items {
		<-queue.Filled()
		got = append(got, queue.Drain()...)
	}
	if !slices.IsSorted(got) || len(slices.Compact(got)) != items {
		t.Error("items were reordered or doubled")
	}
}
