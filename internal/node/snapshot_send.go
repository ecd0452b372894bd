package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// A snapshot goes in numbered parts, each sent when the one before is acknowledged. That paces it to one job at a time
// on either side, and bounds its memory to two parts.
//
//	sender    offer ─► ◄─ ack   chunk ─► ◄─ ack   ...   last chunk ─►          ◄─ ack
//	receiver  reserves the range         adds it                      installs

type snapshots struct {
	// wanted holds each follower at most once a term, since Raft asks only once.
	wanted []*outgoing
	// putOff found no room at the receiver, and are offered again now and then.
	putOff    []*outgoing
	sending   []*outgoing
	receiving []*incoming
	last      transferID
}

type transferID uint64

type outgoing struct {
	id      transferID
	replica *replica
	to      meta.ReplicaID
	term    raft.Term
	export  *store.Export
	// part awaits its acknowledgement, and next has been read meanwhile.
	part, next *wire.SnapshotPart
	// acknowledged is how many parts are, and read how many have been made.
	acknowledged, read uint32
	exhausted          bool
	silentTicks        tick
	// While a job is working on it, it can be marked ended but not yet closed.
	working, ended bool
	noSpace        bool
}

func (s *snapshots) sendsFrom(r *replica) bool {
	return slices.ContainsFunc(s.sending, func(o *outgoing) bool { return o.replica == r })
}

func (o *outgoing) needed() bool {
	r := o.replica
	return !r.removed && r.raft.Term() == o.term && r.raft.NeedsSnapshot(raft.ID(o.to))
}

func (n *Node) queueSnapshot(r *replica, to meta.ReplicaID) {
	n.snapshots.wanted = append(n.snapshots.wanted, &outgoing{replica: r, to: to, term: r.raft.Term()})
	n.startSnapshots()
}

func (n *Node) startSnapshots() {
	s := &n.snapshots
	for len(s.wanted) > 0 && len(s.sending) < n.cfg.Limits.Snapshots {
		o := s.wanted[0]
		s.wanted[0], s.wanted = nil, s.wanted[1:]
		if o.needed() {
			s.last++
			o.id, o.working = s.last, true
			s.sending = append(s.sending, o)
			n.addTask(o.replica, func() { n.export(o) })
		}
	}
}

func (n *Node) export(o *outgoing) {
	r := o.replica
	// The receiver must find itself in the snapshot's descriptor.
	if member, _ := r.state.Descriptor.ReplicaOn(o.to.Node()); member != o.to || !o.needed() {
		o.working = false
		n.endSending(o)
		return
	}
	offer := &wire.SnapshotOffer{From: uint64(r.Replica), To: uint64(o.to), Term: uint64(o.term)}
	n.useMachine(r, func(m *shard.Machine) { offer.State, o.export = m.Export() }, func() {
		n.partRead(o, &wire.SnapshotPart{Offer: offer})
	})
}

func (n *Node) partRead(o *outgoing, part *wire.SnapshotPart) {
	part.Transfer, part.Number = uint64(o.id), o.read
	o.read++
	o.working, o.next, o.exhausted = false, part, part.Last
	n.continueSending(o)
}

func (n *Node) continueSending(o *outgoing) {
	if o.ended {
		n.endSending(o)
		return
	}
	if o.part == nil && o.next != nil {
		o.part, o.next = o.next, nil
		n.sendPart(o)
	}
	// Nothing is read until the offer is taken.
	if o.next == nil && o.acknowledged > 0 && !o.working && !o.exhausted {
		o.working = true
		part, limit := &wire.SnapshotPart{}, n.cfg.Limits.ChunkBytes
		n.startJob(func() { o.export.Fill(part, limit) }, func() { n.partRead(o, part) })
	}
}

func (n *Node) sendPart(o *outgoing) {
	frame := n.out.frame(o.to.Node(), BulkLane, len(o.part.Chunk))
	frame.SnapshotParts = append(frame.SnapshotParts, o.part)
}

func (n *Node) onSnapshotAck(ack *wire.SnapshotAck) {
	i := slices.IndexFunc(n.snapshots.sending, func(o *outgoing) bool { return o.id == transferID(ack.Transfer) })
	if i < 0 || meta.Incarnation(ack.Incarnation) != n.incarnation {
		return
	}
	o := n.snapshots.sending[i]
	if o.part == nil || o.part.Number != ack.Number {
		return
	}
	o.ended = o.ended || ack.Refused || o.part.Last
	o.part, o.silentTicks, o.noSpace = nil, 0, ack.NoSpace
	o.acknowledged++
	n.continueSending(o)
}

func (n *Node) endSending(o *outgoing) {
	if o.ended = true; o.working {
		return
	}
	if o.export != nil {
		o.export.Close()
	}
	switch r := o.replica; {
	case !o.needed():
	case o.noSpace:
		r.crowded = o.to.Node()
		n.snapshots.putOff = append(n.snapshots.putOff, &outgoing{replica: r, to: o.to, term: o.term})
		n.touch(r)
	default:
		r.raft.SnapshotEnded(raft.ID(o.to))
		n.touch(r)
	}
	n.snapshots.sending = slices.DeleteFunc(n.snapshots.sending, func(other *outgoing) bool { return other == o })
	n.startSnapshots()
}

// snapshotTicks is how long a sender waits for an acknowledgement. An install can wait for the engine to flush.
const snapshotTicks = 5 * patienceTicks

func (n *Node) tickSnapshots() {
	s := &n.snapshots
	if s.putOff = slices.DeleteFunc(s.putOff, func(o *outgoing) bool { return !o.needed() }); n.ticks%patienceTicks == 0 {
		s.wanted, s.putOff = append(s.wanted, s.putOff...), nil
		n.startSnapshots()
	}
	for _, o := range slices.Clone(n.snapshots.sending) {
		if o.part != nil {
			o.silentTicks++
		}
		switch {
		case !o.needed() || n.peers.down(o.to.Node()) || o.silentTicks > snapshotTicks:
			n.endSending(o)
		case o.part != nil && o.silentTicks%failureTicks == 0:
			n.sendPart(o)
		}
	}
	for _, in := range slices.Clone(n.snapshots.receiving) {
		n.tickReceiving(in)
	}
}

func (s *snapshots) close() {
	for _, o := range s.sending {
		if o.export != nil {
			o.export.Close()
		}
	}
	for _, in := range s.receiving {
		in.discard()
	}
}
