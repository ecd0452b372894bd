package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// heartbeats exchanges the node's heartbeats, and acts on what they show: a peer that is lost or back, and the peers' clocks.
type heartbeats struct {
	env
	index       *replicaIndex
	scheduler   *scheduler
	disk        *diskWriter
	gcPolicy    *gcPolicy
	coordinator *txnCoordinator
	gc          *GC
	expirer     *expirer
	removals    *removals
}

// tick counts each peer's silence, and sends a heartbeat to those that are in touch. One heartbeat carries an audit.
func (b *heartbeats) tick() {
	b.peers.BeginTick(b.index.systemTerm() != 0)
	audited, audit := b.removals.nextAudit()
	for _, p := range b.peers.All() {
		if lost := b.peers.Tick(p); lost {
			b.peerLost(p.ID())
		}
		if !b.peers.InTouch(p) {
			continue
		}
		if heartbeat := b.send(p); heartbeat != nil && p.ID() == audited {
			heartbeat.Audit = audit
		}
	}
}

// sendToAll sends news that should not wait for the next tick.
func (b *heartbeats) sendToAll() {
	for _, p := range b.peers.All() {
		if b.peers.InTouch(p) {
			b.send(p)
		}
	}
}

// send sends nothing, and returns nil, while the disk is stuck: a node that cannot work must look dead.
func (b *heartbeats) send(p *peers.Peer) *wire.Heartbeat {
	if b.disk.stalled() || p.Retired() {
		return nil
	}
	systemTerm := b.index.systemTerm()
	heartbeat := b.peers.Heartbeat(p, systemTerm)
	heartbeat.Hold = b.gcPolicy.holdToState(systemTerm != 0)
	b.out.Frame(p.ID(), ControlTraffic, 0).Heartbeat = heartbeat
	return heartbeat
}

// announceSync has each leader that has just synced its log, and that has a voter down, send a frame to its other voters.
// Every frame carries the node's count of syncs, by which peers know an old copy of its directory. A follower's count goes
// with its ack, but a leader's would wait for the next heartbeat, and an old copy and the missing voter could be a majority.
func (b *heartbeats) announceSync(synced []*replica) {
	if !b.peers.AnySharerDown() {
		return
	}
	down := func(id raft.ID) bool { return b.peers.ReplicaDown(meta.ReplicaID(id)) }
	for _, r := range synced {
		voters := r.raft.Members().Voters
		if !r.leads() || !slices.ContainsFunc(voters, down) {
			continue
		}
		for _, voter := range voters {
			if node := meta.ReplicaID(voter).Node(); node != b.out.Self() && !down(voter) {
				b.out.To(node)
			}
		}
	}
}

func (b *heartbeats) sendCluster(p *peers.Peer) {
	b.out.Frame(p.ID(), ControlTraffic, 0).Cluster = b.peers.Cluster()
}

// accept reports whether a frame is from the present run of a peer that is still a member, and notices a restart.
func (b *heartbeats) accept(p *peers.Peer, frame *wire.Frame) bool {
	if p.Retired() {
		if frame.Heartbeat != nil {
			b.sendCluster(p) // The peer learns from the record that it is retired, and stops.
		}
		return false
	}
	incarnation := meta.Incarnation(frame.Incarnation)
	back, restarted := b.peers.NoteIncarnation(p, incarnation)
	if back {
		b.scheduler.peerReturned(p.ID())
	}
	if restarted {
		b.peerLost(p.ID())
		b.scheduler.peerReturned(p.ID())
	}
	return incarnation == p.Incarnation()
}

// receive takes a peer's heartbeat, and answers at once if either node has something that the other lacks.
func (b *heartbeats) receive(p *peers.Peer, h *wire.Heartbeat) {
	if p.Outdated(h) {
		return
	}
	if read := b.peers.ReadClocks(p, h); read && !b.clock.Confirmed() {
		b.syncClock()
		b.scheduler.touchAwake() // Leaders may be holding requests until the clock is set.
	}
	first, back := b.peers.Hear(p, h)
	if back {
		b.scheduler.peerReturned(p.ID())
	}
	// An answer at once fetches a newer cluster record, which may ask for far more heartbeats than this node sends.
	known := b.peers.Cluster().Revision
	if first || h.ClusterRevision > known {
		b.send(p)
	}
	if h.ClusterRevision < known {
		b.sendCluster(p)
	}
	if h.Audit != nil {
		b.removals.onAudit(p.ID(), h.Audit)
	}
}

// peerLost acts on a peer that has gone down or restarted.
func (b *heartbeats) peerLost(id meta.NodeID) {
	b.coordinator.notePeerLost()
	b.scheduler.peerLost(id)
}

// syncClock has physical time follow the peers' clocks, and keeps the timers and the stored clocks in step.
// It runs at every tick, and at every heartbeat until the clock is confirmed.
func (b *heartbeats) syncClock() {
	adjusted := b.clock.Follow(b.peers.Clocks(), b.peers.Cluster().Serving())
	if adjusted.FellBack {
		b.gc.resetTimers()
		for r := range b.index.all {
			b.expirer.resetTimer(r)
		}
	}
	if adjusted.MustSave {
		b.disk.journal.PutClocks(b.clock.Save())
	}
	b.out.Log(adjusted.Notes...)
}
