package node

import (
	"fmt"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// Each node judges its own disk, and its heartbeats tell the leaders of its shards:
//
//	ROOMY ──free < reserve──► FULL ──it has since stored more than is now free──► CRAMMED
//	  ▲                        │ ▲                                                  │
//	  └─free ≥ 1¼ reserve──────┘ └──────clean-up has freed it, or had the time──────┘
//
// Deletes take space before they give any back, which is why they may use only half of what a full disk has left.

const (
	// cleanUpTime is how long clean-up and compaction get, once the history has passed.
	cleanUpTime = 30 * time.Second
	// A leader may use a node's free space up no faster than in fillTime, and no more than a quarter of it in a tick.
	// So writes slow down as a disk fills, and those in flight when it is found full are a small part of its reserve.
	fillTime = 1600 * time.Millisecond
)

// room is what a leader knows of a node's disk.
type room struct {
	fullness wire.DiskState
	// allowance is what it may propose for that node in a tick, or 0 for any amount.
	allowance, spent int64
	// overpinned says that pins keep more history there than it has room for.
	overpinned bool
}

func (r *room) full() bool { return r.fullness != wire.DiskState_DISK_OK }

type space struct {
	store.Space
	room
	// unjudged lasts from SetSpace, which may come between turns, until the end of one.
	unjudged bool
	// baseline is the least that has been stored since the disk filled, and crammedAt when deletes were stopped.
	baseline  int64
	crammedAt time.Duration
	// weighAt is when pinned history is next weighed.
	weighAt time.Duration
}

// SetSpace takes a new reading of the disk.
func (n *Node) SetSpace(reading store.Space) { n.space.Space, n.space.unjudged = reading, true }

// DiskFull reports whether the shards that have a replica here refuse new writes.
func (n *Node) DiskFull() bool { return n.space.full() }

func (n *Node) judgeSpace() {
	s := &n.space
	was := s.fullness
	s.judge(n.clock.machine.Elapsed, time.Duration(n.cluster.Settings.HistoryMs)*time.Millisecond)
	if s.allowance = 0; s.Reserve > 0 {
		s.allowance = max(s.Free/int64(max(fillTime/n.TickInterval(), 4)), 1)
	}
	if s.fullness == was {
		return
	}
	switch {
	case !s.full():
		n.out.inform("the disk has room again, and writes are taken")
	case s.fullness > was:
		n.out.warn(0, shortage(n.id, s.fullness))
		n.ForceGC()
	}
	n.reporter.sent = min(n.reporter.sent, n.ticks-diskReportTicks)
	for _, p := range n.peers.all {
		if p.inTouch(n.ticks) {
			n.sendHeartbeat(p)
		}
	}
}

func (s *space) judge(now, history time.Duration) {
	needed := s.Reserve
	if s.unjudged = false; s.full() {
		needed = s.Ample()
	}
	// What clean-up has not freed in all that time is data, which only more deletes can free.
	if !s.full() || s.Stored < s.baseline || s.fullness == wire.DiskState_DISK_CRITICALLY_FULL && now-s.crammedAt > history+cleanUpTime {
		s.baseline = s.Stored
	}
	switch {
	case s.Spare() >= needed:
		s.fullness = wire.DiskState_DISK_OK
	case s.Stored-s.baseline <= s.Spare()+s.Ballast:
		s.fullness = wire.DiskState_DISK_FULL
	case s.fullness != wire.DiskState_DISK_CRITICALLY_FULL:
		s.fullness, s.crammedAt = wire.DiskState_DISK_CRITICALLY_FULL, now
	}
}

// usable is the free space that new data may take.
func (s *space) usable() int64 {
	if s.full() {
		return 0
	}
	return s.Spare() - s.Reserve
}

func shortage(id meta.NodeID, fullness wire.DiskState) string {
	if fullness == wire.DiskState_DISK_CRITICALLY_FULL {
		return fmt.Sprintf("the disk of %v is too full even for deletes, until earlier ones are older than the history setting; "+
			"wait, lower that setting, or free space there", id)
	}
	return fmt.Sprintf("the disk of %v is full, so its shards refuse new writes; delete keys, free space there, or add nodes", id)
}

func (n *Node) roomOf(id meta.NodeID) *room {
	if id == n.id {
		return &n.space.room
	}
	return &n.peers.get(id).room
}

// admits reports whether there is room for a snapshot. A full disk takes only one that is no larger than the replica
// that it replaces, since a replica that missed the deletes could otherwise never give its space back.
func (n *Node) admits(in *incoming) bool {
	s, bytes := &n.space, in.state.Size.Bytes
	return s.Reserve == 0 || in.replica.Shard == meta.SystemShard ||
		!s.full() && (in.expected > 1 || bytes <= s.usable()) ||
		in.replica.machine != nil && bytes <= in.replica.state.Size.Bytes && (in.expected > 1 || bytes <= s.Free/2)
}
