package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// diskWriter follows the node's batches from the turn that fills one until the host has synced it.
type diskWriter struct {
	clock     *hlc.Clock
	scheduler *scheduler
	// etcd says that the cluster is an etcd cluster, whose closed timestamps owe nothing to the HLC.
	etcd bool

	// journal gathers this turn's batch.
	journal *store.Journal
	// filling goes with this turn's batch, and syncing with those that the host has, oldest first.
	filling syncWaiters
	syncing []syncWaiters
	// busySince is when the disk last finished a batch, or was given one while idle.
	busySince tick
	// durableBound is the last upper bound of the HLC that was synced.
	durableBound meta.Revision
}

// syncWaiters is what waits for one batch.
type syncWaiters struct {
	replicas   []*replica
	then       []func()
	upperBound meta.Revision
}

// putReady journals a replica's entries and hard state. Its Raft is told when they are durable.
func (d *diskWriter) putReady(r *replica, ready raft.Ready) {
	d.journal.PutReady(r.Address, ready)
	d.filling.replicas = append(d.filling.replicas, r)
}

// putHardState journals a hard state that Raft has not asked for.
func (d *diskWriter) putHardState(address store.Address, state raft.HardState) {
	d.journal.PutReady(address, raft.Ready{State: &state})
}

// afterSync runs f once all that the node has journalled, and an upper bound above its HLC, are durable.
func (d *diskWriter) afterSync(f func()) { d.filling.then = append(d.filling.then, f) }

// afterClosing runs f once the HLC is sure to stay at or above a closed timestamp that it has reached, even across a crash.
func (d *diskWriter) afterClosing(closed meta.Revision, f func()) {
	if d.etcd {
		closed = 0
	}
	if closed > d.durableBound {
		d.afterSync(f)
		return
	}
	f()
	if closed > 0 && d.clock.NearsUpperBound(closed) {
		d.afterSync(func() {}) // This raises the upper bound now, so that the next closed timestamp need not wait.
	}
}

// takeBatch ends the turn's batch. It is nil if there is nothing to sync.
func (d *diskWriter) takeBatch() store.Batch {
	if d.journal.Empty() && len(d.filling.then) == 0 {
		return nil
	}
	// Every revision in the batch is below the HLC, so a restart from the upper bound is above them all.
	if raised := d.clock.RaiseUpperBound(); raised || d.journal.Empty() {
		d.journal.PutHLCUpperBound(d.clock.UpperBound(), d.clock.UpperBoundDue())
		d.journal.PutClocks(d.clock.Save())
	}
	if len(d.syncing) == 0 {
		d.busySince = d.clock.Ticks()
	}
	d.filling.upperBound = d.clock.UpperBound()
	d.syncing = append(d.syncing, d.filling)
	d.filling = syncWaiters{}
	return d.journal.Take()
}

// synced releases what waited for the oldest batch, and returns the replicas whose logs it held.
func (d *diskWriter) synced() []*replica {
	done := pop(&d.syncing)
	d.busySince = d.clock.Ticks()
	d.durableBound = done.upperBound
	for _, r := range done.replicas {
		r.raft.Synced()
		d.scheduler.touch(r)
	}
	for _, f := range done.then {
		f()
	}
	return done.replicas
}

// stalled reports whether the disk has stopped syncing.
func (d *diskWriter) stalled() bool {
	return len(d.syncing) > 0 && d.clock.Since(d.busySince) > stallTicks
}
