package node

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// Admit makes a store a member of a cluster, durably and all at once. A founder gets its replicas of the first two shards.
func Admit(st *store.Store, identity *wire.Identity, cluster *wire.Cluster, founders []meta.NodeID) {
	journal := st.NewJournal()
	journal.PutIdentity(identity)
	journal.PutCluster(cluster)
	found := func(id meta.ShardID, versions ...store.Version) {
		state := shard.Founding(id, slices.Sorted(slices.Values(founders)))
		replica, founder := state.Descriptor.ReplicaOn(meta.NodeID(identity.Node))
		if !founder {
			return
		}
		for _, v := range versions {
			state.Size = state.Size.Plus(v.Size())
		}
		journal.PutFounding(store.Address{Shard: id, Replica: replica}, state.Proto(), versions...)
	}
	found(meta.SystemShard, systemVersions(cluster, meta.FirstShard, shard.FoundingRevision)...)
	found(meta.FirstShard)
	journal.Take().Commit(true)
}

// OpenWait is how long to wait before Open, so that resuming at the ceiling does not put the clock ahead at each restart.
func OpenWait(st *store.Store, wall meta.Time) time.Duration {
	return min(max(st.HLCUpperBoundDue().Sub(wall), 0), ceilingLead)
}

// Open loads a member's store, whose incarnation the caller has raised and saved.
// It leaves work for the first turn, which should follow at once.
func Open(st *store.Store, cfg Config, now Time) *Node {
	identity := st.Identity()
	n := &Node{
		id: meta.NodeID(identity.Node), incarnation: meta.Incarnation(identity.Incarnation),
		cfg: cfg, store: st, cluster: st.Cluster(), tombstones: st.Tombstones(),
		clock:    newClock(st.HLCUpperBound(), st.Clocks(), now),
		horizons: newHorizons(now), meters: meters{since: now.Elapsed},
		chores: chores{timers: newTimers()}, errands: errands{settling: make(map[settlement]bool)},
		disk: disk{journal: st.NewJournal()}, peers: peers{byID: make(map[meta.NodeID]*peer)},
	}
	n.out, n.budget.limits = newOutbox(n.id, n.incarnation), &n.cfg.Limits
	n.raftConfig = &raft.Config{
		ElectionTicks: electionTicks, PatienceTicks: patienceTicks, QuietTicks: quietTicks,
		MessageBytes: cfg.Limits.EntryBytes, WindowBytes: cfg.Limits.WindowBytes,
		UncommittedBytes: cfg.Limits.UncommittedBytes, UnappliedBytes: cfg.Limits.UnappliedBytes,
		Rand: cfg.Rand,
		Down: func(id raft.ID) bool { return n.peers.down(nodeOf(id)) },
	}
	n.rollCall = newRollCall(st)
	for stored := range st.Replicas() {
		n.load(stored)
	}
	n.dropAbsorbed()
	n.beginDoubts()
	n.noteRetired()
	n.compareClocks()
	n.SetSpace(cfg.Space)
	n.judgeSpace()
	n.tickPeers()
	n.wakeSleepers()
	return n
}

func (n *Node) load(stored store.Replica) {
	var machine *shard.Machine
	if stored.State != nil {
		machine = shard.Open(n.store, stored.Address.Replica, stored.State)
	}
	n.resume(stored.Address, raft.Saved{HardState: n.storedState(stored), Entries: stored.Entries}, machine)
}

// resume puts a stored replica into service. Its machine is nil if it has no data.
func (n *Node) resume(address store.Address, saved raft.Saved, machine *shard.Machine) *replica {
	if machine != nil {
		state := machine.State()
		saved.Cut, saved.Applied, saved.Members = state.Truncated, state.Applied.Index, shard.Members(state.Descriptor)
	}
	r := n.newReplica(address, saved)
	r.raft.Release()
	if machine != nil {
		n.setMachine(r, machine)
	}
	if n.enrol(r) {
		n.park(r)
		if r.needsUpkeep() {
			n.touch(r)
		}
	}
	return r
}
