// Package peers is a node's liveness table: what it knows of every other node, and its copy of the cluster record.
//
//	table.go      the peers, and the questions that the rest of the node asks about them
//	heartbeat.go  the failure detector: what heartbeats, silence and restarts do to a peer, and whether a node is alive
//
// One heartbeat each way stands for all the shards that two nodes share. The table knows no replica: a method that finds
// a peer lost or back returns that fact, and the caller tells the replicas.
package peers

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Peer is what this node knows of another.
type Peer struct {
	id          meta.NodeID
	incarnation meta.Incarnation
	down        bool
	// silentTicks counts since its echo of this node's heartbeats last advanced, so a link cut either way is silence.
	silentTicks hlc.Tick
	// heard is its last heartbeat, and echoed the last of this node's that it has confirmed.
	heard, echoed heartbeatSequence
	// heardAt is when it last sent a heartbeat, and echoedAt when it last confirmed one. Either is 0 if it never has.
	heardAt, echoedAt hlc.Tick
	// slow says that its last ReadIndex ack, in this tick, came after the others had made a majority.
	slow bool
	// shared counts the shards that have replicas on both nodes. Without any, heartbeats go on while this node has other
	// business with the peer (neededUntil), or the peer says that it has (wantedUntil).
	shared                   int
	neededUntil, wantedUntil hlc.Tick
	// systemTerm is the term in which it says that it leads the system shard, or 0.
	systemTerm        raft.Term
	draining, retired bool
	// clocks is nil until they have been read. sentAtOffset turns this machine's elapsed time into the echo of the peer's.
	clocks       *hlc.PeerClocks
	sentAtOffset time.Duration
	disk         quota.Disk
	hold         *wire.HistoryHold
}

// ID names the peer.
func (p *Peer) ID() meta.NodeID { return p.id }

// Incarnation is the latest run of the peer that has been heard.
func (p *Peer) Incarnation() meta.Incarnation { return p.incarnation }

// Down reports whether the peer has been given up on.
func (p *Peer) Down() bool { return p.down }

// Retired reports whether the peer has left the cluster for good.
func (p *Peer) Retired() bool { return p.retired }

// SetSlow records whether the peer's ReadIndex ack came too late to matter.
func (p *Peer) SetSlow(slow bool) { p.slow = slow }

// Table holds a node's peers and its copy of the cluster record.
type Table struct {
	clock *hlc.Clock
	out   *turn.Outbox
	// ownDisk and draining are this node's, so that a question about any node's can be asked in one way.
	ownDisk  *quota.Disk
	draining bool

	cluster *wire.Cluster
	// all is in order of id.
	all  []*Peer
	byID map[meta.NodeID]*Peer
	// sent is the last heartbeat sent.
	sent heartbeatSequence
	// heardAllAt is a tick after which every member's clock has reached this node, through the system shard's leader.
	heardAllAt hlc.Tick
}

// New makes a table with no peers. It uses out for the node's identity, and to log when a peer goes down or returns.
func New(cluster *wire.Cluster, clock *hlc.Clock, out *turn.Outbox, ownDisk *quota.Disk) *Table {
	t := &Table{clock: clock, out: out, ownDisk: ownDisk, byID: make(map[meta.NodeID]*Peer)}
	t.SetCluster(cluster)
	return t
}

// Cluster is the newest cluster record that the node has seen.
func (t *Table) Cluster() *wire.Cluster { return t.cluster }

// SetCluster replaces the cluster record, and with it the length of a tick.
func (t *Table) SetCluster(cluster *wire.Cluster) {
	t.cluster = cluster
	t.clock.Configure(cluster.Settings)
}

// Settings is the cluster's.
func (t *Table) Settings() *wire.Settings { return t.cluster.Settings }

// History is the history setting.
func (t *Table) History() time.Duration { return t.Settings().History() }

// Member is a node's entry in the cluster record, or nil.
func (t *Table) Member(id meta.NodeID) *wire.Member {
	if i := slices.IndexFunc(t.cluster.Members, func(m *wire.Member) bool { return meta.NodeID(m.Id) == id }); i >= 0 {
		return t.cluster.Members[i]
	}
	return nil
}

// OtherMembers yields a peer for each other member that is not retired.
func (t *Table) OtherMembers(yield func(*Peer) bool) {
	for _, member := range t.cluster.Members {
		if id := meta.NodeID(member.Id); id != t.out.Self() && member.State != wire.Member_RETIRED && !yield(t.GetOrAdd(id)) {
			return
		}
	}
}

// All lists the peers in order of id. The caller must not change the slice.
func (t *Table) All() []*Peer { return t.all }

// GetOrAdd finds a peer, or adds one that is presumed live until it has had time to answer.
func (t *Table) GetOrAdd(id meta.NodeID) *Peer {
	p := t.byID[id]
	if p == nil {
		p = &Peer{id: id}
		i, _ := slices.BinarySearchFunc(t.all, id, func(p *Peer, id meta.NodeID) int { return cmp.Compare(p.id, id) })
		t.all = slices.Insert(t.all, i, p)
		t.byID[id] = p
	}
	return p
}

// unknown stands for a node that is not in the table. Nothing changes it.
var unknown Peer

// view finds a peer for reading, and adds none.
func (t *Table) view(id meta.NodeID) *Peer { return cmp.Or(t.byID[id], &unknown) }

// Down reports whether a node has been given up on. This node and unknown ones never have.
func (t *Table) Down(id meta.NodeID) bool { return t.view(id).down }

// ReplicaDown reports whether a replica's node is down.
func (t *Table) ReplicaDown(id meta.ReplicaID) bool { return t.Down(id.Node()) }

// SilentTicks is how long a node has failed to echo this node's heartbeats.
func (t *Table) SilentTicks(id meta.NodeID) hlc.Tick { return t.view(id).silentTicks }

// MajorityLive reports whether a majority of a shard's voters are on nodes that are not down.
func (t *Table) MajorityLive(members raft.Membership) bool {
	return members.Majority(func(id raft.ID) bool { return !t.ReplicaDown(meta.ReplicaID(id)) })
}

// AnswersPromptly reports whether a replica's node is live, and its ReadIndex acks have been among the first.
func (t *Table) AnswersPromptly(id raft.ID) bool {
	p := t.view(meta.ReplicaID(id).Node())
	return !p.down && !p.slow
}

// AnySharerDown reports whether any node that shares a shard with this one is down.
func (t *Table) AnySharerDown() bool {
	return slices.ContainsFunc(t.all, func(p *Peer) bool { return p.down && p.shared > 0 })
}

// Unheard lists the members that this node needs and does not hear.
func (t *Table) Unheard() (ids []meta.NodeID) {
	for _, p := range t.all {
		if p.down && !p.retired {
			ids = append(ids, p.id)
		}
	}
	return ids
}

// Drain marks this node as one that is about to stop.
func (t *Table) Drain() { t.draining = true }

// Draining reports whether a node, which may be this one, is handing its leaderships over before it stops.
func (t *Table) Draining(id meta.NodeID) bool {
	if id == t.out.Self() {
		return t.draining
	}
	return t.view(id).draining
}

// Disk is what is known of the disk of a node, which may be this one. An unknown node's disk has room for anything.
func (t *Table) Disk(id meta.NodeID) *quota.Disk {
	if id == t.out.Self() {
		return t.ownDisk
	}
	if p := t.byID[id]; p != nil {
		return &p.disk
	}
	return &quota.Disk{}
}

// SystemLeader is the leader of the system shard according to heartbeats, or 0 if there is none.
// It takes the term in which this node leads that shard, or 0.
func (t *Table) SystemLeader(ownTerm raft.Term) (leader meta.NodeID, term raft.Term) {
	if ownTerm != 0 {
		leader, term = t.out.Self(), ownTerm
	}
	for _, p := range t.all {
		if p.systemTerm > term && !p.down {
			leader, term = p.id, p.systemTerm
		}
	}
	return leader, term
}

// AnySays reports whether the last heartbeat of any live peer says something about holding history.
func (t *Table) AnySays(says func(*wire.HistoryHold) bool) bool {
	return slices.ContainsFunc(t.all, func(p *Peer) bool { return says(p.hold) && !p.down && t.InTouch(p) })
}

// SurplusCutoff is the time through which a live peer has no room for surplus history, or 0.
func (t *Table) SurplusCutoff(id meta.NodeID) meta.Time {
	if p := t.view(id); !p.down && t.InTouch(p) {
		return meta.Time(p.hold.GetSurplusCutoff())
	}
	return 0
}

// Clocks lists the readings of the live peers' clocks.
func (t *Table) Clocks() (heard []hlc.PeerClocks) {
	for _, p := range t.all {
		if p.clocks != nil && t.InTouch(p) && !p.down {
			heard = append(heard, *p.clocks)
		}
	}
	return heard
}

// HeardAllSince reports whether every node's HLC has reached this one since a tick. A node that is cut off may be giving
// out revisions that are far ahead, and this one need not share a shard with it.
func (t *Table) HeardAllSince(since hlc.Tick) bool { return t.heardAllAt > since }
