package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// disk follows the batches from the turn that fills one until it is synced.
type disk struct {
	journal *store.Journal
	// filling goes with this turn's batch, and syncing with those that the host has, oldest first.
	filling awaited
	syncing []awaited
	// busySince is when the disk last finished a batch, or was given one while idle.
	busySince tick
}

// awaited is what waits for one batch.
type awaited struct {
	replicas []*replica
	then     []func()
	ceiling  meta.Revision
}

// afterSync runs f once all that the node has journalled, and a ceiling above its clock, are durable.
func (n *Node) afterSync(f func()) { n.disk.filling.then = append(n.disk.filling.then, f) }

func (n *Node) takeBatch() store.Batch {
	d := &n.disk
	if d.journal.Empty() && len(d.filling.then) == 0 {
		return nil
	}
	// Every revision in the batch is below the clock, so a restart from the ceiling is above them all.
	if n.clock.raiseCeiling() || d.journal.Empty() {
		d.journal.PutHLCUpperBound(n.clock.ceiling, n.clock.machine.Wall.Add(n.clock.ceiling.Sub(n.clock.now)))
		n.storeClocks()
	}
	d.filling.ceiling = n.clock.ceiling
	if len(d.syncing) == 0 {
		d.busySince = n.ticks
	}
	d.syncing, d.filling = append(d.syncing, d.filling), awaited{}
	return d.journal.Take()
}

// Synced says that the oldest batch not yet reported is durable.
func (n *Node) Synced() {
	d := &n.disk
	done := d.syncing[0]
	d.syncing[0] = awaited{}
	d.syncing, d.busySince = d.syncing[1:], n.ticks
	n.clock.durable = done.ceiling
	for _, r := range done.replicas {
		r.raft.Synced()
		n.touch(r)
	}
	for _, f := range done.then {
		f()
	}
}

func (n *Node) stalled() bool {
	return len(n.disk.syncing) > 0 && n.ticks-n.disk.busySince > stallTicks
}
