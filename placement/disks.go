package placement

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// fullReserve is the part of a disk that not even repair uses. A node with less free sheds data.
	fullReserve = 0.05
	// balanceReserve is what optional moves leave free. It is larger, so that what is shed does not come back.
	balanceReserve = 0.10
	// diskLag is how long a move may take to show in a node's free space.
	diskLag = 15 * time.Second
)

// CanTake reports whether a repair may put so many more bytes on the node. CanTake(0) is false if the disk is nearly full.
func (n Node) CanTake(bytes int64) bool { return n.fits(bytes, fullReserve) }

// fits reports whether more bytes would leave a part of the disk free, going by its last report.
func (n Node) fits(bytes int64, reserve float64) bool {
	return n.Capacity == 0 || float64(n.Free-bytes) >= reserve*float64(n.Capacity)
}

// hasRoom is like fits, but also counts the replicas that are on their way to the node.
func (n *node) hasRoom(bytes int64, reserve float64) bool { return n.fits(n.arriving+bytes, reserve) }

// recentMove is a replica that lately came to a node, or left it if bytes is negative.
type recentMove struct {
	node  meta.NodeID
	bytes int64
	at    meta.Revision
}

// recentMoves holds the moves that ended in the last diskLag.
type recentMoves []recentMove

// note adds the replicas by which two reports of a shard differ.
func (s *recentMoves) note(was, is Shard) {
	onlyIn := func(these, those []meta.ReplicaID, bytes int64) {
		for _, id := range these {
			if !slices.Contains(those, id) {
				*s = append(*s, recentMove{id.Node(), bytes, nextPass})
			}
		}
	}
	bytes := max(was.Bytes, is.Bytes)
	onlyIn(is.Voters, was.Voters, bytes)
	onlyIn(was.Voters, is.Voters, -bytes)
}

// addRecentMoves adds to the tally the moves that Node.Free may not show yet, and returns those moves.
func (p *pass) addRecentMoves(all recentMoves) (recent recentMoves) {
	recent = all[:0]
	for _, m := range all {
		m.at = min(m.at, p.now)
		if n := p.byID[m.node]; n != nil && m.at.Add(diskLag) > p.now {
			n.arriving += max(m.bytes, 0)
			n.departing += max(-m.bytes, 0)
			recent = append(recent, m)
		}
	}
	for _, m := range recent {
		if !p.byID[m.node].hasRoom(p.ShardBytes, balanceReserve) {
			p.reached(m.at.Add(diskLag))
		}
	}
	return recent
}

// relieveDisks takes the largest shards off nearly full nodes, as far as others have room.
func (p *pass) relieveDisks() {
	full := func(n *node) bool { return n.active() && !n.fits(-n.departing, fullReserve) }
	if !slices.ContainsFunc(p.nodes, func(n *node) bool { return n.active() && n.hasRoom(0, balanceReserve) }) {
		return
	}
	for _, n := range p.where(full) {
		largestFirst := func(a, b *group) int { return cmp.Compare(b.size, a.size) }
		for _, g := range slices.SortedFunc(slices.Values(n.groups), largestFirst) {
			if full(n) && g.size > 0 && p.steady(g) && p.holdExpired(g, n) {
				p.relocate(g, search{from: n, maxCrowding: g.crowding(n.zone, n), reserve: balanceReserve})
			}
		}
	}
}
