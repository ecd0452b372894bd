package workload

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
)

// inserts hands out the numbers that follow a dataset's. They are written out of order, and readers keep below the first gap.
type inserts struct {
	next, firstGap atomic.Int64

	mu sync.Mutex
	// early holds those written beyond the first gap.
	early map[int64]bool
}

func newInserts(keys int) *inserts {
	in := &inserts{early: map[int64]bool{}}
	in.next.Store(int64(keys))
	in.firstGap.Store(int64(keys))
	return in
}

// present is how many keys are sure to be there.
func (in *inserts) present() int { return int(in.firstGap.Load()) }

// claimed is how many keys may be there.
func (in *inserts) claimed() int { return int(min(in.next.Load(), maxKeys)) }

func (in *inserts) written(number int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.early[int64(number)] = true
	for gap := in.firstGap.Load(); in.early[gap]; gap = in.firstGap.Add(1) {
		delete(in.early, gap)
	}
}

// insert takes up a number that it failed to write before a new one, so that no gap stays.
func (c *caller) insert(ctx context.Context, in *inserts) error {
	if c.inserting == 0 {
		c.inserting = int(in.next.Add(1) - 1)
	}
	if c.inserting >= maxKeys {
		return fmt.Errorf("no key is left to insert: a dataset has at most %d", maxKeys)
	}
	if err := c.put(ctx, c.inserting); err != nil {
		return err
	}
	in.written(c.inserting)
	c.inserting = 0
	return nil
}
