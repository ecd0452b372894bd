package sim

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
)

// networkFaults is how the frames between nodes fare, apart from partitions.
type networkFaults struct {
	Latency time.Duration
	// The chances that a frame is lost, doubled, or overtaken by later ones, and the longest that it is then late.
	Lose, Double, Delay float64
	Lateness            time.Duration
	// Garble is the chance that a chunk of a snapshot has a bit flipped.
	Garble float64
}

// network carries frames between nodes.
type network struct {
	*world
	faults  networkFaults
	deliver func(to meta.NodeID, frame *wire.Frame)
	paths   map[direction]*path
	// sent sees every frame that is sent.
	sent func(to meta.NodeID, frame *wire.Frame)
}

type direction struct{ from, to meta.NodeID }

type path struct {
	cutUntil time.Duration
	streams  [node.BulkTraffic + 1]stream
}

func (n *network) path(from, to meta.NodeID) *path {
	p := n.paths[direction{from, to}]
	if p == nil {
		p = &path{}
		n.paths[direction{from, to}] = p
	}
	return p
}

// cut drops what goes one way between two nodes, for a while or until faults stop.
func (n *network) cut(from, to meta.NodeID, length time.Duration) {
	p := n.path(from, to)
	p.cutUntil = max(p.cutUntil, n.now+length)
}

func (n *network) isCut(from, to meta.NodeID) bool {
	return from != to && n.stormy && n.now < n.path(from, to).cutUntil
}

func (n *network) send(from meta.NodeID, out node.PeerFrame) {
	n.sent(out.To, out.Frame)
	if n.isCut(from, out.To) || n.faultChance(n.faults.Lose) {
		if n.tracing() {
			n.logf("%v loses for %v: %s", from, out.To, describeFrame(out.Frame))
		}
		return
	}
	// A server too encodes after the turn, so a node that changes a frame it has sent is found out.
	arrive := func() { n.deliver(out.To, n.garble(decode(wire.Encode(out.Frame), &wire.Frame{}))) }
	if n.faultChance(n.faults.Double) {
		n.after(n.upTo(n.faults.Lateness), arrive)
	}
	if n.faultChance(n.faults.Delay) {
		n.after(n.upTo(n.faults.Lateness), arrive)
	} else {
		n.path(from, out.To).streams[out.Class].send(n.world, n.between(n.faults.Latency/2, n.faults.Latency), arrive)
	}
}

func (n *network) garble(frame *wire.Frame) *wire.Frame {
	for _, part := range frame.SnapshotParts {
		if len(part.Chunk) > 0 && n.faultChance(n.faults.Garble) {
			n.stats[ChunksGarbled]++
			part.Chunk[n.random.IntN(len(part.Chunk))] ^= 1 << n.random.IntN(8)
		}
	}
	return frame
}
