package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// snapshotTicks is how long a sender waits for an acknowledgement. An install can wait for the engine to flush.
const snapshotTicks = 5 * longTimeoutTicks

// snapshotSender sends Raft snapshots to followers that are too far behind for the log.
//
// A snapshot goes in numbered parts, each sent when the one before is acknowledged. That paces it to one job at a time
// on either side, and bounds its memory to two parts.
//
//	sender    offer ─► ◄─ ack   chunk ─► ◄─ ack   ...   last chunk ─►          ◄─ ack
//	receiver  reserves the range         adds it                      installs
type snapshotSender struct {
	env
	limits    *Limits
	scheduler *scheduler
	jobs      *machineJobs

	// wanted holds each follower at most once a term, since Raft asks only once.
	wanted []*outgoing
	// deferred holds the snapshots that found no room at the receiver. They are offered again now and then.
	deferred []*outgoing
	sending  []*outgoing
	lastID   snapshotID
}

// snapshotID numbers the snapshots that one run of a node sends.
type snapshotID uint64

// outgoing is a snapshot on its way out.
type outgoing struct {
	id      snapshotID
	replica *replica
	to      meta.ReplicaID
	term    raft.Term
	export  *store.Export
	// part awaits its acknowledgement, and next has been read meanwhile.
	part, next *wire.SnapshotPart
	// acknowledged counts the parts that the receiver has, and read those that have been made.
	acknowledged, read uint32
	exhausted          bool
	silentTicks        tick
	// While a job is working on the snapshot, it can be marked ended but not yet closed.
	working, ended bool
	noSpace        bool
}

// needed reports whether the replica still leads in the same term, and the follower still waits.
func (o *outgoing) needed() bool {
	r := o.replica
	return !r.removed() && r.raft.Term() == o.term && r.raft.NeedsSnapshot(raft.ID(o.to))
}

func (o *outgoing) close() {
	if o.export != nil {
		o.export.Close()
	}
}

func (s *snapshotSender) sendsFrom(r *replica) bool {
	return slices.ContainsFunc(s.sending, func(o *outgoing) bool { return o.replica == r })
}

func (s *snapshotSender) queue(r *replica, to meta.ReplicaID) {
	s.wanted = append(s.wanted, &outgoing{replica: r, to: to, term: r.raft.Term()})
	s.startWanted()
}

// startWanted starts waiting snapshots that are still needed, up to the node's limit.
func (s *snapshotSender) startWanted() {
	for len(s.wanted) > 0 && len(s.sending) < s.limits.Snapshots {
		if o := pop(&s.wanted); o.needed() {
			s.lastID++
			o.id = s.lastID
			o.working = true
			s.sending = append(s.sending, o)
			s.jobs.addTask(o.replica, func() { s.export(o) })
		}
	}
}

// export opens a view of the replica's data, and makes the offer that is the first part.
func (s *snapshotSender) export(o *outgoing) {
	r := o.replica
	// The receiver must find itself in the snapshot's descriptor.
	if member, _ := r.state.Descriptor.ReplicaOn(o.to.Node()); member != o.to || !o.needed() {
		o.working = false
		s.end(o)
		return
	}
	offer := &wire.SnapshotOffer{From: uint64(r.Replica), To: uint64(o.to), Term: uint64(o.term)}
	s.jobs.useMachine(r, func(m *shard.Machine) { offer.State, o.export = m.Export() }, func() {
		s.partRead(o, &wire.SnapshotPart{Offer: offer})
	})
}

// partRead numbers a part that a job has made, and sends it when its turn comes.
func (s *snapshotSender) partRead(o *outgoing, part *wire.SnapshotPart) {
	part.Transfer = uint64(o.id)
	part.Number = o.read
	o.read++
	o.working = false
	o.next = part
	o.exhausted = part.Last
	s.proceed(o)
}

// proceed sends the next part if the last is acknowledged, and reads one ahead.
func (s *snapshotSender) proceed(o *outgoing) {
	if o.ended {
		s.end(o)
		return
	}
	if o.part == nil && o.next != nil {
		o.part, o.next = o.next, nil
		s.sendPart(o)
	}
	// Nothing is read until the offer is taken.
	if o.next == nil && o.acknowledged > 0 && !o.working && !o.exhausted {
		o.working = true
		part, limit := &wire.SnapshotPart{}, s.limits.ChunkBytes
		s.out.StartJob(func() { o.export.Fill(part, limit) }, func() { s.partRead(o, part) })
	}
}

func (s *snapshotSender) sendPart(o *outgoing) {
	push(&s.out.Frame(o.to.Node(), BulkTraffic, len(o.part.Chunk)).SnapshotParts, o.part)
}

// onAck lets a snapshot go on to its next part, or ends it.
func (s *snapshotSender) onAck(ack *wire.SnapshotAck) {
	o := find(s.sending, func(o *outgoing) bool { return o.id == snapshotID(ack.Transfer) })
	if o == nil || ack.Incarnation != s.out.Incarnation() || o.part == nil || o.part.Number != ack.Number {
		return
	}
	o.ended = o.ended || ack.Refused || o.part.Last
	o.part = nil
	o.silentTicks = 0
	o.noSpace = ack.NoSpace
	o.acknowledged++
	s.proceed(o)
}

// end closes a snapshot, whether it was installed or not, as soon as no job has it. Raft then probes the follower again.
func (s *snapshotSender) end(o *outgoing) {
	o.ended = true
	if o.working {
		return
	}
	o.close()
	if r := o.replica; o.needed() {
		if o.noSpace {
			r.leader.fullTarget = o.to.Node()
			s.deferred = append(s.deferred, &outgoing{replica: r, to: o.to, term: o.term})
		} else {
			r.raft.SnapshotEnded(raft.ID(o.to))
		}
		s.scheduler.touch(r)
	}
	s.sending = without(s.sending, o)
	s.startWanted()
}

// tick offers the deferred snapshots again, resends parts that may have been lost, and gives up on silent receivers.
func (s *snapshotSender) tick() {
	s.deferred = slices.DeleteFunc(s.deferred, func(o *outgoing) bool { return !o.needed() })
	if s.clock.Ticks()%longTimeoutTicks == 0 {
		s.wanted = append(s.wanted, s.deferred...)
		s.deferred = nil
		s.startWanted()
	}
	for _, o := range slices.Clone(s.sending) {
		if o.part != nil {
			o.silentTicks++
		}
		switch {
		case !o.needed() || s.peers.ReplicaDown(o.to) || o.silentTicks > snapshotTicks:
			s.end(o)
		case o.part != nil && o.silentTicks%failureTicks == 0:
			s.sendPart(o)
		}
	}
}

func (s *snapshotSender) close() {
	for _, o := range s.sending {
		o.close()
	}
}
