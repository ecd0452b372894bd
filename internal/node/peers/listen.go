package peers

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
)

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
type Listening struct{ began hlc.Tick }

// BeginListening starts a question.
func (t *Table) BeginListening() Listening { return Listening{began: t.clock.Ticks()} }

// Listen keeps up heartbeats with a member for a while, even if the two share no shard, and says what they have shown.
func (t *Table) Listen(l Listening, id meta.NodeID) Liveness {
	if id == t.out.Self() {
		return Heard
	}
	if t.Member(id) == nil {
		return Silent
	}
	p := t.GetOrAdd(id)
	t.Need(p)
	switch {
	case p.heardAt > l.began+1: // One that arrives sooner may have been on its way when its sender died.
		return Heard
	case p.down && t.clock.Since(p.heardAt) > hlc.FailureTicks/2:
		return Silent
	default:
		return Undecided
	}
}
