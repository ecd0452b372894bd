package peers

import (
	"fmt"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

type heartbeatSequence uint64

// Need keeps up heartbeats with a peer for a while, even if the two share no shard.
func (t *Table) Need(p *Peer) { p.neededUntil = t.clock.Ticks() + hlc.LongTimeoutTicks }

// Share counts the nodes of a descriptor in or out as sharing a shard with this one.
func (t *Table) Share(d meta.Descriptor, delta int) {
	for _, id := range d.Replicas() {
		if id.Node() != t.out.Self() {
			t.GetOrAdd(id.Node()).shared += delta
		}
	}
}

// needed reports whether this node asks the peer for heartbeats.
func (t *Table) needed(p *Peer) bool { return p.shared > 0 || t.clock.Ticks() < p.neededUntil }

// InTouch reports whether the two nodes exchange heartbeats, at the wish of either.
func (t *Table) InTouch(p *Peer) bool { return t.needed(p) || t.clock.Ticks() < p.wantedUntil }

// BeginTick numbers the next heartbeats. The system shard's leader needs every member, which keeps the nodes that hold
// no shard in touch, and their copy of the cluster record fresh.
func (t *Table) BeginTick(leadsSystem bool) {
	t.sent++
	if !leadsSystem {
		return
	}
	t.heardAllAt = t.clock.Ticks()
	for p := range t.OtherMembers {
		t.Need(p)
		t.heardAllAt = min(t.heardAllAt, p.echoedAt)
	}
}

// Tick counts a peer's silence, and reports whether the peer has just been found down.
func (t *Table) Tick(p *Peer) (lost bool) {
	p.slow = false
	p.disk.Tick()
	if t.needed(p) {
		p.silentTicks++
		return p.silentTicks > hlc.FailureTicks && t.setDown(p, "it has gone silent")
	}
	// It was not asked for heartbeats, so its silence means nothing.
	p.down = p.retired
	p.silentTicks = 0
	if !t.InTouch(p) {
		p.systemTerm = 0
		p.clocks = nil
		p.draining = false
		p.disk = quota.Disk{}
	}
	return false
}

// Heartbeat makes the next one for a peer. It takes the term in which this node leads the system shard, or 0.
func (t *Table) Heartbeat(p *Peer, systemTerm raft.Term) *wire.Heartbeat {
	h := &wire.Heartbeat{
		Sequence: uint64(t.sent), EchoIncarnation: uint64(p.incarnation), EchoSequence: uint64(p.heard),
		EchoSentAt: (t.clock.Elapsed() + p.sentAtOffset).Microseconds(), ClusterRevision: t.cluster.Revision,
		Wanted: t.needed(p), SystemTerm: uint64(systemTerm), Draining: t.draining,
	}
	t.clock.Describe(h)
	t.ownDisk.Describe(h)
	if systemTerm != 0 && t.heardAllAt > 0 {
		h.HeardAllWithin = uint64(t.clock.Since(t.heardAllAt) + 1)
	}
	return h
}

// Outdated reports whether a later heartbeat has overtaken this one.
func (p *Peer) Outdated(h *wire.Heartbeat) bool { return heartbeatSequence(h.Sequence) < p.heard }

// ReadClocks takes a heartbeat's clocks, and reports whether they can be compared with this node's. A heartbeat that
// echoes none of this node's may be of any age, and tells only the uptime.
func (t *Table) ReadClocks(p *Peer, h *wire.Heartbeat) bool {
	p.sentAtOffset = time.Duration(h.SentAt)*time.Microsecond - t.clock.Elapsed()
	t.clock.AdoptUptime(meta.Uptime(h.Clocks.GetUptime()))
	if h.EchoIncarnation != t.out.Incarnation() || h.EchoSequence == 0 {
		return false
	}
	p.clocks = t.clock.ReadPeer(h)
	return true
}

// Hear takes the rest of a heartbeat. It reports whether that was the first of the peer's run, and whether the peer was
// down and is now back.
func (t *Table) Hear(p *Peer, h *wire.Heartbeat) (first, back bool) {
	now := t.clock.Ticks()
	first = p.heard == 0
	p.heard = heartbeatSequence(h.Sequence)
	p.heardAt = now
	p.hold = h.Hold
	p.systemTerm = raft.Term(h.SystemTerm)
	p.draining = h.Draining
	p.disk.Learn(h)
	if h.Wanted {
		p.wantedUntil = now + hlc.LongTimeoutTicks
	}
	echo := heartbeatSequence(h.EchoSequence)
	if h.EchoIncarnation != t.out.Incarnation() || echo <= p.echoed {
		return first, false
	}
	p.echoed = echo
	p.echoedAt = now
	if h.HeardAllWithin != 0 {
		// The heartbeat may be late, but is younger than the one that it echoes.
		t.heardAllAt = max(t.heardAllAt, now-hlc.Tick(t.sent-echo)-hlc.Tick(h.HeardAllWithin))
	}
	return first, t.setLive(p)
}

// NoteIncarnation takes the incarnation that a frame names. It reports whether the peer was down and is now back, and
// whether an earlier run of the peer had been heard.
func (t *Table) NoteIncarnation(p *Peer, incarnation meta.Incarnation) (back, restarted bool) {
	if incarnation <= p.incarnation {
		return false, false
	}
	restarted = p.incarnation != 0
	p.incarnation = incarnation
	p.heard = 0
	return t.setLive(p), restarted
}

// Refused takes a peer that refuses connections for down, and reports whether it was live until now.
func (t *Table) Refused(id meta.NodeID) (lost bool) {
	p := t.GetOrAdd(id)
	if !t.needed(p) {
		return false
	}
	p.echoed = t.sent // Only the echo of a later heartbeat can show that it lives.
	return t.setDown(p, "it refuses connections")
}

// Retire takes a peer for down for good, and reports whether it was live and in touch until now.
func (t *Table) Retire(id meta.NodeID) (lost bool) {
	p := t.GetOrAdd(id)
	p.retired = true
	lost = t.InTouch(p) && t.setDown(p, "it is retired")
	p.down = true
	return lost
}

// setDown gives up on a peer and logs why, unless the peer is down already.
func (t *Table) setDown(p *Peer, why string) (changed bool) {
	switch {
	case p.down:
		return false
	case p.draining || p.retired:
		t.out.Inform(fmt.Sprintf("%v has stopped", p.id))
	default:
		t.out.Warn(0, fmt.Sprintf("%v is down: %s", p.id, why))
	}
	p.down = true
	return true
}

// setLive restarts the count of a peer's silence, and logs its return if it was down.
func (t *Table) setLive(p *Peer) (changed bool) {
	p.silentTicks = 0
	if !p.down {
		return false
	}
	p.down = false
	t.out.Inform(fmt.Sprintf("%v is back", p.id))
	return true
}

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
