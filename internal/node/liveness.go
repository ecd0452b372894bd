package node

import "github.com/shardd/shardd/internal/meta"

// A failed call says nothing of whether a node is alive: its name may not resolve, while the connections that are open
// go on working. Only heartbeats do, so whoever cannot reach a node asks the others to listen for it.

// Liveness is what a node's heartbeats say of another.
type Liveness int

const (
	// Undecided asks for more ticks.
	Undecided Liveness = iota
	// Heard has sent a heartbeat since the listening began.
	Heard
	// Silent is down, and sends no heartbeats either, as it would over a link that is cut one way.
	Silent
)

// Listening is one question about other nodes. It keeps an old heartbeat from passing for a sign of life.
type Listening struct{ began tick }

// BeginListening starts one.
func (n *Node) BeginListening() Listening { return Listening{began: n.ticks} }

// Listen keeps up heartbeats with a member for a while, even if the two share no shard, and says what they have shown.
func (n *Node) Listen(l Listening, id meta.NodeID) Liveness {
	if id == n.id {
		return Heard
	}
	if n.member(id) == nil {
		return Silent
	}
	p := n.peers.get(id)
	n.need(p)
	switch {
	case p.heardAt > l.began+1: // One that arrives sooner may have been on its way when its sender died.
		return Heard
	case p.down && n.ticks-p.heardAt > failureTicks/2:
		return Silent
	default:
		return Undecided
	}
}
