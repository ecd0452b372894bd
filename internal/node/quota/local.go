// Package quota keeps a node within its disk and its memory.
//
//	local.go   the state of the node's own disk, judged from readings of its free space
//	shard.go   which writes a shard's leader may propose, given the disks of all its replicas
//	memory.go  the bytes that all replicas together have unapplied and unflushed
//
// Each node judges its own disk, and its heartbeats tell the leaders of its shards:
//
//	OK ────free < reserve────► FULL ──it has since stored more than is now free──► CRITICALLY_FULL
//	▲                          │ ▲                                                  │
//	└────free ≥ 1¼ reserve─────┘ └────────GC has freed that, or had the time────────┘
//
// Deletes take space before they give any back, which is why they may use only half of what a full disk has left.
// Surplus history is dropped long before a disk is full, and counts as free space while GC catches up.
package quota

import (
	"fmt"
	"math"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

const (
	// reclaimTime is how long MVCC GC and compaction get to free space, once the history has passed.
	reclaimTime = 30 * time.Second
	// A leader may use a node's free space up no faster than in fillTime, and no more than a quarter of it in a tick.
	// So writes slow down as a disk fills, and those in flight when it is found full are a small part of its reserve.
	fillTime = 1600 * time.Millisecond
	// GC pins may always keep this share of the reserve, so that a backup can outlast the history on a disk that is full.
	pinnedShareOfReserve = 8
	// reservesForHold is how many times its reserve a disk must have free for history to be held. So a hold ends, and
	// GC begins, well before any write is refused.
	reservesForHold = 2
)

// Disk is what a leader knows of a node's disk. The zero value has room for anything.
type Disk struct {
	state wire.DiskState
	// perTick is how many bytes a leader may propose for that node in a tick, or 0 for any amount.
	perTick, spent int64
	overpinned     bool
}

// State is how full the disk is.
func (d *Disk) State() wire.DiskState { return d.state }

// Full reports whether the shards that have a replica on the disk refuse new writes.
func (d *Disk) Full() bool { return d.state != wire.DiskState_DISK_OK }

// Overpinned reports whether GC pins keep more history on the disk than it has room for.
func (d *Disk) Overpinned() bool { return d.overpinned }

// Tick renews the disk's write quota.
func (d *Disk) Tick() { d.spent = 0 }

// Describe puts the disk's state in a heartbeat.
func (d *Disk) Describe(h *wire.Heartbeat) {
	h.DiskState = d.state
	h.WriteQuota = d.perTick
	h.Overpinned = d.overpinned
}

// Learn takes a peer's disk state from its heartbeat.
func (d *Disk) Learn(h *wire.Heartbeat) {
	*d = Disk{state: h.DiskState, perTick: h.WriteQuota, spent: d.spent, overpinned: h.Overpinned}
}

// Local is the node's own disk.
type Local struct {
	Disk
	space store.Space
	// unjudged lasts from Read, which may come between turns, until Judge.
	unjudged bool
	// baseline is the least that has been stored since the disk filled, and criticalAt is when deletes were stopped.
	baseline   int64
	criticalAt time.Duration
	// surplus is the most surplus history that the node has had in this window of reclaimTime and in the one before.
	surplus       [2]int64
	surplusWindow time.Duration
}

// Read takes a new reading of the disk, for Judge to act on.
func (l *Local) Read(space store.Space) {
	l.space = space
	l.unjudged = true
}

// Unjudged reports whether a reading waits for Judge.
func (l *Local) Unjudged() bool { return l.unjudged }

// Judge sets the disk's state and write quota from the last reading. It takes the elapsed time and two settings.
func (l *Local) Judge(now, history, tickInterval time.Duration) {
	s := l.space
	l.unjudged = false
	needed, usable := s.Reserve, s.Free
	if coming := min(max(l.surplus[0], l.surplus[1]), s.Reserve/2); l.Full() {
		needed = s.Ample()
	} else if coming > 0 && s.Spare() < s.Ample() {
		// The space of the surplus is on its way back. Until then writes borrow from the reserve, and slow down as they do.
		needed -= coming
		usable = min(usable, s.Spare()-needed)
	}
	l.perTick = 0
	if s.Reserve > 0 {
		l.perTick = max(usable/int64(max(fillTime/tickInterval, 4)), 1)
	}
	// What GC has not freed in all that time is live data, which only more deletes can free.
	critical := l.state == wire.DiskState_DISK_CRITICALLY_FULL
	if !l.Full() || s.Stored < l.baseline || critical && now-l.criticalAt > history+reclaimTime {
		l.baseline = s.Stored
	}
	switch {
	case s.Spare() >= needed:
		l.state = wire.DiskState_DISK_OK
	case s.Stored-l.baseline <= s.Spare()+s.Ballast:
		l.state = wire.DiskState_DISK_FULL
	case !critical:
		l.state = wire.DiskState_DISK_CRITICALLY_FULL
		l.criticalAt = now
	}
}

// Capacity is the size of the disk.
func (l *Local) Capacity() int64 { return l.space.Capacity }

// Usable is the free space that new data may take.
func (l *Local) Usable() int64 {
	if l.Full() {
		return 0
	}
	return l.space.Spare() - l.space.Reserve
}

// ShortOfSpace reports whether the disk is too near full for the cluster to hold its history back from GC.
func (l *Local) ShortOfSpace() bool {
	return l.Full() || l.space.Reserve > 0 && l.space.Spare() < reservesForHold*l.space.Reserve
}

// SurplusRoom is the most surplus history that the disk may hold: as much as it has free beyond what makes it short of space.
// So the surplus shrinks as the disk fills, and is gone well before any write would be refused.
func (l *Local) SurplusRoom() int64 {
	if l.space.Reserve == 0 {
		return math.MaxInt64
	}
	return max(l.space.Spare()-reservesForHold*l.space.Reserve, 0)
}

// WeighSurplus takes the bytes of surplus history that the node has. A disk that is short of space has given all of it up,
// so what is left there is pinned, and is not counted on.
func (l *Local) WeighSurplus(now time.Duration, bytes int64) {
	if window := now.Truncate(reclaimTime); window != l.surplusWindow {
		l.surplusWindow = window
		l.surplus = [2]int64{0, l.surplus[0]}
	}
	if !l.ShortOfSpace() {
		l.surplus[0] = max(l.surplus[0], bytes)
	}
}

// WeighPinned takes the bytes of history that GC pins keep, and reports whether that has just become too much.
func (l *Local) WeighPinned(bytes int64) bool {
	was := l.overpinned
	l.overpinned = l.space.Reserve > 0 && bytes > max(l.Usable(), l.space.Reserve/pinnedShareOfReserve)
	return l.overpinned && !was
}

// AdmitsSnapshot reports whether there is room to begin a snapshot, or to go on with one that has begun. A full disk
// takes only one that shrinks the replica or leaves its size alone, since a replica that missed the deletes could
// otherwise never give its space back.
func (l *Local) AdmitsSnapshot(bytes int64, begun, shrinks bool) bool {
	return l.space.Reserve == 0 || !l.Full() && (begun || bytes <= l.Usable()) || shrinks && (begun || bytes <= l.space.Free/2)
}

// Shortage tells a user that a node's disk is full, and what to do about it.
func Shortage(id meta.NodeID, state wire.DiskState) string {
	if state == wire.DiskState_DISK_CRITICALLY_FULL {
		return fmt.Sprintf("the disk of %v is too full even for deletes, until earlier ones are older than the history setting; "+
			"wait, lower that setting, or free space there", id)
	}
	return fmt.Sprintf("the disk of %v is full, so its shards refuse new writes; delete keys, free space there, or add nodes", id)
}
