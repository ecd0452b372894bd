package sim

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// gate catches some of what goes from one node to another, as it arrives.
type gate struct {
	script   *script
	from, to meta.NodeID
	selects  selector
	// A gate that only taps lets the originals through.
	taps   bool
	caught []parcel
}

type parcel struct {
	to    meta.NodeID
	frame *wire.Frame
}

// selector moves the parts that it is after from one frame to another.
type selector func(frame, caught *wire.Frame)

func (s *script) installGates() {
	deliver := s.cluster.network.deliver
	s.deliver = func(p parcel) { deliver(p.to, proto.CloneOf(p.frame)) }
	s.cluster.network.deliver = func(to meta.NodeID, frame *wire.Frame) {
		envelope := envelopeOf(frame).SizeVT()
		for _, g := range s.gates {
			g.catch(to, frame)
		}
		if frame.SizeVT() > envelope {
			deliver(to, frame)
		}
	}
}

func envelopeOf(frame *wire.Frame) *wire.Frame {
	return &wire.Frame{From: frame.From, Incarnation: frame.Incarnation, Clock: frame.Clock}
}

func (g *gate) catch(to meta.NodeID, frame *wire.Frame) {
	if g.from != anyNode && g.from != meta.NodeID(frame.From) || g.to != anyNode && g.to != to {
		return
	}
	if g.taps {
		frame = proto.CloneOf(frame)
	}
	caught := envelopeOf(frame)
	g.selects(frame, caught)
	if caught.SizeVT() > envelopeOf(frame).SizeVT() {
		g.caught = append(g.caught, parcel{to, caught})
	}
}

// hold keeps what it catches until it is released, or else for ever.
func (s *script) hold(from, to meta.NodeID, selects selector) *gate {
	g := &gate{script: s, from: from, to: to, selects: selects}
	s.gates = append(s.gates, g)
	return g
}

// tap keeps copies.
func (s *script) tap(from, to meta.NodeID, selects selector) *gate {
	g := s.hold(from, to, selects)
	g.taps = true
	return g
}

// isolate holds what goes to or from a node.
func (s *script) isolate(id meta.NodeID, selects selector) {
	s.hold(id, anyNode, selects)
	s.hold(anyNode, id, selects)
}

// heal takes away every gate, and loses what they hold.
func (s *script) heal() { s.gates = nil }

func (g *gate) hasCaught() bool { return len(g.caught) > 0 }

func (g *gate) discard() {
	g.script.gates = slices.DeleteFunc(g.script.gates, func(other *gate) bool { return other == g })
}

// replay delivers all that was caught, and leaves the gate in place.
func (g *gate) replay() {
	g.script.expect(g.hasCaught(), "the gate has caught something to deliver")
	for _, p := range g.caught {
		g.script.deliver(p)
	}
}

func (g *gate) release() {
	g.discard()
	g.replay()
}

func take[T any](from, into *[]T, wanted func(T) bool) {
	*from = slices.DeleteFunc(*from, func(item T) bool {
		taken := wanted(item)
		if taken {
			*into = append(*into, item)
		}
		return taken
	})
}

func everything(frame, caught *wire.Frame) {
	proto.Merge(caught, frame)
	frame.Reset()
}

func messages(id meta.ShardID, wanted func(raft.Message) bool) selector {
	return func(frame, caught *wire.Frame) {
		take(&frame.Raft, &caught.Raft, func(m *wire.RaftMessage) bool { return meta.ShardID(m.Shard) == id && wanted(m.Message()) })
	}
}

// raftOf is a shard's Raft messages of some kinds, or of all.
func raftOf(id meta.ShardID, kinds ...raft.Kind) selector {
	return messages(id, func(m raft.Message) bool { return len(kinds) == 0 || slices.Contains(kinds, m.Kind) })
}

func snapshotParts(wanted func(*wire.SnapshotPart) bool) selector {
	return func(frame, caught *wire.Frame) { take(&frame.SnapshotParts, &caught.SnapshotParts, wanted) }
}

func isOffer(part *wire.SnapshotPart) bool { return part.Offer != nil }

func refusedSnapshots(frame, caught *wire.Frame) {
	take(&frame.SnapshotAcks, &caught.SnapshotAcks, (*wire.SnapshotAck).GetRefused)
}

func readIndexAcks(frame, caught *wire.Frame) {
	caught.ReadIndexAcks = frame.ReadIndexAcks
	frame.ReadIndexAcks = nil
}

func mergeAnswers(frame, caught *wire.Frame) {
	caught.MergeAnswers = frame.MergeAnswers
	frame.MergeAnswers = nil
}

// removalNotices is all that tells a replica that it was removed, or its shard merged away.
func removalNotices(frame, caught *wire.Frame) {
	caught.Proofs = frame.Proofs
	caught.Dissolved = frame.Dissolved
	frame.Proofs = nil
	frame.Dissolved = nil
}

// audits would tell a quiesced replica that the others have gone on without it.
func audits(frame, _ *wire.Frame) {
	if frame.Heartbeat != nil {
		frame.Heartbeat.Audit = nil
	}
}

// rolls is the answers to a roll call.
func rolls(frame, caught *wire.Frame) { caught.Roll, frame.Roll = frame.Roll, nil }
