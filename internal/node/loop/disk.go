package loop

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/store"
)

// disk commits the loop's batches in order. Those that gather during one sync share the next.
type disk struct {
	// batches is bounded by the node, which holds back whoever gives it more to write than has been synced.
	batches *flow.Queue[store.Batch]
	// synced counts the durable batches that the node has not been told of.
	synced atomic.Int64
	// syncs counts those of the store's whole life. Frames carry it, so that peers can tell an old copy of the store.
	syncs atomic.Uint64

	stopping chan struct{}
	running  sync.WaitGroup
}

// startDisk starts the disk's goroutine. After each sync the goroutine raises wake, and tells timed how long the sync took.
func startDisk(syncs uint64, wake flow.Signal, timed func(time.Duration)) *disk {
	d := &disk{batches: flow.NewQueue[store.Batch](flow.NewSignal()), stopping: make(chan struct{})}
	d.syncs.Store(syncs)
	d.running.Go(func() {
		for {
			select {
			case <-d.batches.Filled():
				began := time.Now()
				if committed := d.commit(); committed {
					wake.Raise()
					timed(time.Since(began))
				}
			case <-d.stopping:
				d.commit()
				return
			}
		}
	})
	return d
}

// commit commits the waiting batches with one sync, and reports whether there were any.
func (d *disk) commit() bool {
	batches := d.batches.Drain()
	if len(batches) == 0 {
		return false
	}
	store.PutSyncs(batches[len(batches)-1], d.syncs.Load()+1)
	for i, batch := range batches {
		batch.Commit(i == len(batches)-1)
	}
	d.syncs.Add(1)
	d.synced.Add(int64(len(batches)))
	return true
}

// stop returns once every batch is committed.
func (d *disk) stop() {
	close(d.stopping)
	d.running.Wait()
}
