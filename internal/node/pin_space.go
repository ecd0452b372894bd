package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardd/shardd/internal/meta"
)

// A reader may take any time, but not any amount of disk. Pins go to every node, so each weighs the history that they
// keep on its own disk. Once that is more than the room that is left, its heartbeats say so, and the leaders of its
// shards move their horizons as if nothing were pinned. The readers then fail as compacted, and writers never notice.

const (
	// weighEvery paces the weighing, which visits every replica.
	weighEvery = time.Second
	// Pins may always keep this share of the reserve, so that a backup can outlast the history on a disk that is full.
	pinnedShareOfReserve = 8
)

func (n *Node) weighPinnedHistory() {
	s, now := &n.space, n.clock.machine.Elapsed
	if now < s.weighAt {
		return
	}
	s.weighAt = now + weighEvery
	pinned := n.pinnedBytes()
	overpinned := s.Reserve > 0 && pinned > max(s.usable(), s.Reserve/pinnedShareOfReserve)
	if overpinned && !s.overpinned {
		n.out.warn(0, fmt.Sprintf("slow scans, transactions or backups hold %s of history, more than the disk has room for; "+
			"those that are older than the history setting will fail as compacted", humanize.IBytes(uint64(pinned))))
	}
	s.overpinned = overpinned
}

// pinnedBytes is the history of the replicas whose horizons would move but for pins.
func (n *Node) pinnedBytes() (total int64) {
	if len(n.pins.held) == 0 {
		return 0
	}
	start := n.historyStart()
	for r := range n.eachReplica {
		s := &r.state
		if oldest, written, due := s.OldestPeriod(); due && written <= start && n.pins.limit(s.Descriptor.Range, s.GCThreshold, oldest) < oldest {
			total += s.HistoryBytes()
		}
	}
	return total
}

// pinnedLimit is how far the pins on some keys let a led shard's horizon move.
func (n *Node) pinnedLimit(r *replica, keys meta.Range) meta.Revision {
	limit := n.pins.limit(keys, r.state.GCThreshold, meta.Newest)
	overpinned := func(id meta.ReplicaID) bool { return !n.peers.down(id.Node()) && n.roomOf(id.Node()).overpinned }
	if limit < meta.Newest && slices.ContainsFunc(r.state.Descriptor.Voters, overpinned) {
		return meta.Newest
	}
	return limit
}
