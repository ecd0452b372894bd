package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// standingAcks lets a ReadIndex round confirm any number of shards without naming them.
//
// A follower that gives a standing ack says that it knows no later term, and undertakes to tell the leader when it does.
// That withdrawal is recorded in the turn in which the term rises, and goes with every later ack that asks for withdrawals.
// So such an ack confirms all the leaderships that it does not withdraw, just as if it had listed them. No clock is trusted.
//
// Nothing is stored. A node that restarts has forgotten its standing acks, so those of an earlier run count for nothing.
type standingAcks struct {
	env
	index     *replicaIndex
	scheduler *scheduler

	peerAcks map[meta.NodeID]*peerAcks
	// taken counts the acks that were taken in, any of which may have closed a timestamp.
	taken uint64
}

// standingAck is the leadership that a follower stands by. The zero value is none.
type standingAck struct {
	leader meta.NodeID
	term   raft.Term
}

// witness is a follower whose ack stands, and the run of its node that gave the ack.
type witness struct {
	replica     meta.ReplicaID
	incarnation meta.Incarnation
}

// peerAcks is the state of the standing acks between this node and one peer, in both directions.
type peerAcks struct {
	// withdrawn counts the acks that this node has withdrawn from the peer. unheard is the last of them, until the peer has
	// said that it has heard of them. Each is an ack that the peer asked for, which bounds them.
	withdrawn uint64
	unheard   []*wire.ReplicaTerm

	// These describe one run of the peer: how many of its withdrawals this node has heard of, and what it has closed.
	incarnation meta.Incarnation
	heard       uint64
	closed      meta.Revision
}

func (s *standingAcks) with(peer meta.NodeID) *peerAcks {
	if s.peerAcks[peer] == nil {
		s.peerAcks[peer] = &peerAcks{}
	}
	return s.peerAcks[peer]
}

// give lets those of a leader's confirmed leaderships stand that ask to, and returns the withdrawals to send with them.
func (s *standingAcks) give(leader meta.NodeID, confirmed []*wire.ReplicaTerm, heard *wire.WithdrawalsHeard) *wire.Withdrawals {
	for _, l := range confirmed {
		r, ack := s.index.get(meta.ShardID(l.Shard)), standingAck{leader: leader, term: raft.Term(l.Term)}
		if l.Standing && r.standing != ack {
			s.withdraw(r)
			r.standing = ack
		}
	}
	acks := s.with(leader)
	if missed := acks.withdrawn - heard.Count; heard.Incarnation == s.out.Incarnation() && missed < uint64(len(acks.unheard)) {
		acks.unheard = slices.Clone(acks.unheard[len(acks.unheard)-int(missed):])
	}
	return &wire.Withdrawals{Count: acks.withdrawn, Latest: slices.Clone(acks.unheard)}
}

// review withdraws the ack of a replica that would not give it again.
func (s *standingAcks) review(r *replica) {
	if r.standing.leader != 0 && (r.removed() || !r.raft.Vouches(r.standing.term)) {
		s.withdraw(r)
	}
}

func (s *standingAcks) withdraw(r *replica) {
	if r.standing.leader == 0 {
		return
	}
	acks := s.with(r.standing.leader)
	acks.withdrawn++
	acks.unheard = append(acks.unheard, &wire.ReplicaTerm{Shard: uint64(r.Shard), Replica: uint64(r.Replica), Term: uint64(r.standing.term)})
	r.standing = standingAck{}
}

// askForWithdrawals makes a request to a peer one whose ack bears on the standing acks.
func (s *standingAcks) askForWithdrawals(peer meta.NodeID, asked *wire.ReadIndexRequest) {
	if asked.WithdrawalsHeard == nil {
		acks := s.with(peer)
		asked.WithdrawalsHeard = &wire.WithdrawalsHeard{Incarnation: uint64(acks.incarnation), Count: acks.heard}
	}
}

// take is the leader's end of give. It drops an ack that a later one has overtaken, since that may have withdrawn it.
func (s *standingAcks) take(p *peers.Peer, ack *wire.ReadIndexAck) {
	acks := s.with(p.ID())
	if acks.incarnation != p.Incarnation() {
		acks.incarnation = p.Incarnation()
		acks.heard, acks.closed = 0, 0
	}
	if ack.Withdrawals.Count < acks.heard {
		return
	}
	latest := ack.Withdrawals.Latest
	fresh := min(ack.Withdrawals.Count-acks.heard, uint64(len(latest)))
	for _, l := range latest[len(latest)-int(fresh):] {
		s.setWitness(l, acks.incarnation, false)
	}
	for _, l := range ack.Confirmed {
		if l.Standing {
			s.setWitness(l, acks.incarnation, true)
		}
	}
	acks.heard = ack.Withdrawals.Count
	acks.closed = max(acks.closed, meta.Revision(ack.ClosedTimestamp))
	s.taken++
}

// setWitness notes whether a follower's ack stands, if the leadership that it is for still lasts.
func (s *standingAcks) setWitness(l *wire.ReplicaTerm, incarnation meta.Incarnation, stands bool) {
	r, id := s.index.get(meta.ShardID(l.Shard)), meta.ReplicaID(l.Replica)
	if r == nil || r.leader == nil || r.leader.term != raft.Term(l.Term) {
		return
	}
	r.leader.witnesses = slices.DeleteFunc(r.leader.witnesses, func(w witness) bool { return w.replica.Node() == id.Node() })
	if stands {
		r.leader.witnesses = append(r.leader.witnesses, witness{replica: id, incarnation: incarnation})
	}
	r.leader.witnessesChanged = true
	s.scheduler.touch(r)
}

// witnessOf returns the witness that one of a leader's followers is, in the present run of its node.
func (s *standingAcks) witnessOf(r *replica, id meta.ReplicaID) (w witness, stands bool) {
	w = witness{replica: id, incarnation: s.peers.GetOrAdd(id.Node()).Incarnation()}
	return w, r.leader != nil && slices.Contains(r.leader.witnesses, w)
}

// lacksAny reports whether a leader has a live voter from which it has no standing ack.
func (s *standingAcks) lacksAny(r *replica) bool {
	return slices.ContainsFunc(r.state.Descriptor.Voters, func(id meta.ReplicaID) bool {
		if id == r.Replica || s.peers.ReplicaDown(id) {
			return false
		}
		_, stands := s.witnessOf(r, id)
		return !stands
	})
}

// closedBy is the highest timestamp that a witness's node has closed for the leaderships that it stands by.
func (s *standingAcks) closedBy(w witness) meta.Revision {
	if acks := s.with(w.replica.Node()); acks.incarnation == w.incarnation {
		return acks.closed
	}
	return 0
}

// reachable reports whether a witness's node can be expected to answer for it.
func (s *standingAcks) reachable(w witness) bool {
	p := s.peers.GetOrAdd(w.replica.Node())
	return !p.Down() && p.Incarnation() == w.incarnation
}
