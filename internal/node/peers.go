package node

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// peer is what this node knows of another. One heartbeat each way stands for all the shards that they share.
type peer struct {
	id          meta.NodeID
	incarnation meta.Incarnation
	down        bool
	// silentTicks counts since its echo of this node's heartbeats last advanced, so a link cut either way is silence.
	silentTicks tick
	// heard is its last heartbeat, and echoed the last of this node's that it has confirmed.
	heard, echoed heartbeatSequence
	// heardAt is when it last sent one, and echoedAt when it last confirmed one. Either is 0 if it never has.
	heardAt, echoedAt tick
	// outrun says that its last answer to a round, in this tick, came after the others had made a majority.
	outrun bool

	// shared counts the shards that have replicas on both. Without any, heartbeats go on
	// while this node has other business with it (neededUntil) or it says that it has (wantedUntil).
	shared                   int
	neededUntil, wantedUntil tick

	// systemTerm is the term in which it says that it leads the system shard, or 0.
	systemTerm        raft.Term
	draining, retired bool
	// clocks is nil until they have been read. sentAtOffset turns this machine's elapsed time into the echo of the peer's.
	clocks       *peerClocks
	sentAtOffset time.Duration
	room         room
	hold         *wire.HistoryHold
}

type heartbeatSequence uint64

func (p *peer) needed(now tick) bool { return p.shared > 0 || now < p.neededUntil }

func (p *peer) inTouch(now tick) bool { return p.needed(now) || now < p.wantedUntil }

type peers struct {
	// all is in order of id.
	all  []*peer
	byID map[meta.NodeID]*peer
	// sent is the last heartbeat sent.
	sent heartbeatSequence
	// heardAllAt is a tick after which every member's clock has reached this node, through the system shard's leader.
	heardAllAt tick
}

// get presumes a new peer live until it has had time to answer.
func (ps *peers) get(id meta.NodeID) *peer {
	p := ps.byID[id]
	if p == nil {
		p = &peer{id: id}
		i, _ := slices.BinarySearchFunc(ps.all, id, func(p *peer, id meta.NodeID) int { return cmp.Compare(p.id, id) })
		ps.all, ps.byID[id] = slices.Insert(ps.all, i, p), p
	}
	return p
}

func (ps *peers) down(id meta.NodeID) bool {
	p := ps.byID[id]
	return p != nil && p.down
}

func (ps *peers) majorityLive(members raft.Membership) bool {
	return members.Majority(func(id raft.ID) bool { return !ps.down(nodeOf(id)) })
}

func (ps *peers) answersPromptly(id raft.ID) bool {
	p := ps.byID[nodeOf(id)]
	return p == nil || !p.down && !p.outrun
}

func nodeOf(id raft.ID) meta.NodeID { return meta.ReplicaID(id).Node() }

func (n *Node) need(p *peer) { p.neededUntil = n.ticks + patienceTicks }

// share counts a descriptor's nodes in or out.
func (n *Node) share(d meta.Descriptor, delta int) {
	for _, id := range d.Replicas() {
		if id.Node() != n.id {
			n.peers.get(id.Node()).shared += delta
		}
	}
}

func (n *Node) tickPeers() {
	if n.systemTerm() != 0 {
		n.needEveryMember()
	}
	n.peers.sent++
	audited, audit := n.nextAudit()
	for _, p := range n.peers.all {
		if p.outrun = false; !p.needed(n.ticks) {
			// It was not asked for heartbeats, so its silence means nothing.
			p.down, p.silentTicks = p.retired, 0
		} else if p.silentTicks++; p.silentTicks > failureTicks {
			n.setDown(p, "it has gone silent")
		}
		if p.room.spent = 0; !p.inTouch(n.ticks) {
			p.systemTerm, p.clocks, p.draining, p.room = 0, nil, false, room{}
			continue
		}
		if heartbeat := n.sendHeartbeat(p); heartbeat != nil && p.id == audited {
			heartbeat.Audit = audit
		}
	}
}

// needEveryMember keeps the nodes that hold no shard in touch, and their copy of the cluster record fresh.
func (n *Node) needEveryMember() {
	n.peers.heardAllAt = n.ticks
	for _, member := range n.cluster.Members {
		if id := meta.NodeID(member.Id); id != n.id && member.State != wire.Member_RETIRED {
			p := n.peers.get(id)
			n.need(p)
			n.peers.heardAllAt = min(n.peers.heardAllAt, p.echoedAt)
		}
	}
}

// sendHeartbeat sends nothing while the disk is stuck: a node that cannot work must look dead.
func (n *Node) sendHeartbeat(p *peer) *wire.Heartbeat {
	if n.stalled() || p.retired {
		return nil
	}
	heartbeat := &wire.Heartbeat{
		Sequence: uint64(n.peers.sent), EchoIncarnation: uint64(p.incarnation), EchoSequence: uint64(p.heard),
		WallClock: int64(n.clock.machine.Wall), ClockConfirmed: n.clock.wall.confirmed, Clocks: n.clock.proto(),
		SentAt: n.clock.machine.Elapsed.Microseconds(), EchoSentAt: (n.clock.machine.Elapsed + p.sentAtOffset).Microseconds(),
		ClusterRevision: n.cluster.Revision,
		Wanted:          p.needed(n.ticks), SystemTerm: uint64(n.systemTerm()), Draining: n.draining,
		DiskState: n.space.fullness, WriteQuota: n.space.allowance, Overpinned: n.space.overpinned, Hold: n.holdToState(),
	}
	if heartbeat.SystemTerm != 0 && n.peers.heardAllAt > 0 {
		heartbeat.HeardAllWithin = uint64(n.ticks - n.peers.heardAllAt + 1)
	}
	n.out.frame(p.id, ControlLane, 0).Heartbeat = heartbeat
	return heartbeat
}

func (n *Node) onHeartbeat(p *peer, h *wire.Heartbeat) {
	if heartbeatSequence(h.Sequence) < p.heard {
		return
	}
	first := p.heard == 0
	p.heardAt, p.hold = n.ticks, h.Hold
	p.heard, p.systemTerm, p.draining = heartbeatSequence(h.Sequence), raft.Term(h.SystemTerm), h.Draining
	n.readClocks(p, h)
	p.room.fullness, p.room.allowance, p.room.overpinned = h.DiskState, h.WriteQuota, h.Overpinned
	if h.Wanted {
		p.wantedUntil = n.ticks + patienceTicks
	}
	if echo := heartbeatSequence(h.EchoSequence); meta.Incarnation(h.EchoIncarnation) == n.incarnation && echo > p.echoed {
		p.echoed, p.echoedAt = echo, n.ticks
		n.setLive(p)
		if h.HeardAllWithin != 0 {
			// The heartbeat may be late, but is younger than the one that it echoes.
			n.peers.heardAllAt = max(n.peers.heardAllAt, n.ticks-tick(n.peers.sent-echo)-tick(h.HeardAllWithin))
		}
	}
	// An answer at once fetches a newer cluster record, which may ask for far more heartbeats than this node sends.
	if first || h.ClusterRevision > n.cluster.Revision {
		n.sendHeartbeat(p)
	}
	if h.ClusterRevision < n.cluster.Revision {
		n.out.frame(p.id, ControlLane, 0).Cluster = n.cluster
	}
	if h.Audit != nil {
		n.onAudit(p, h.Audit)
	}
}

// checkIncarnation reports whether a frame is from the peer's present life, and notices a restart.
func (n *Node) checkIncarnation(p *peer, incarnation meta.Incarnation) bool {
	if incarnation > p.incarnation {
		restarted := p.incarnation != 0
		p.incarnation, p.heard = incarnation, 0
		n.setLive(p)
		if restarted {
			n.peerLost(p.id)
			n.peerReturned(p.id)
		}
	}
	return incarnation == p.incarnation
}

// Refused says that a connection to a peer broke and could not be made again, so there is no need to wait for silence.
func (n *Node) Refused(id meta.NodeID) {
	if p := n.peers.get(id); p.needed(n.ticks) {
		p.echoed = n.peers.sent // Only the echo of a later heartbeat can show that it lives.
		n.setDown(p, "it refuses connections")
	}
}

func (n *Node) setDown(p *peer, why string) {
	if !p.down {
		p.down = true
		if p.draining || p.retired {
			n.out.inform(fmt.Sprintf("%v has stopped", p.id))
		} else {
			n.out.warn(0, fmt.Sprintf("%v is down: %s", p.id, why))
		}
		n.peerLost(p.id)
	}
}

func (n *Node) setLive(p *peer) {
	p.silentTicks = 0
	if p.down {
		p.down = false
		n.out.inform(fmt.Sprintf("%v is back", p.id))
		n.peerReturned(p.id)
	}
}
