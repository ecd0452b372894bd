package node

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// A node's part in a recovery is to say what it holds, and to start shards again as it is told. Package salvage decides.

type rescues struct {
	// ordered waits for a tick, and running counts those that have a job to finish.
	ordered []*wire.RecoveryOrder
	running int
}

// Inventory is all of the node's holdings but its replicas.
func (n *Node) Inventory() *wire.Holdings {
	holdings := &wire.Holdings{Cluster: n.cluster, Busy: len(n.rescues.ordered)+n.rescues.running > 0, RollCall: n.rollCall.open}
	holdings.Coordinating = n.errands.beforeLoss > 0
	for _, id := range slices.Sorted(maps.Keys(n.tombstones)) {
		holdings.Tombstones = append(holdings.Tombstones, &wire.Tombstone{Shard: uint64(id), Below: uint64(n.tombstones[id])})
	}
	return holdings
}

// Holdings describes up to limit replicas, from a shard id on.
func (n *Node) Holdings(from meta.ShardID, limit int) (holdings []*wire.Holding) {
	n.replicas.Ascend(from, func(_ meta.ShardID, r *replica) bool {
		holdings = append(holdings, n.holding(r))
		return len(holdings) < limit
	})
	return holdings
}

func (n *Node) holding(r *replica) *wire.Holding {
	status := r.raft.Status()
	holding := &wire.Holding{
		Shard: uint64(r.Shard), Replica: uint64(r.Replica), Members: wire.MembershipFrom(r.raft.Members()),
		Term: uint64(status.Term), LastIndex: uint64(status.Last.Index), LastTerm: uint64(status.Last.Term), Revision: int64(r.state.Revision),
		Applying: status.Applied < status.Commit || r.installing, Unfinished: n.salvageable(r) > status.Commit, Ready: r.ready(),
		Leads: r.leads(), HaltedFor: int64(r.state.HaltedFor), ForceCommittedAfter: int64(r.state.ForceCommittedAfter),
	}
	holding.InDoubt, holding.Stopped = r.raft.InDoubt(), r.stopped
	if r.stopped {
		// It may be unable to apply any more, and must not be waited for.
		holding.Applying, holding.Unfinished = false, false
	}
	if r.machine != nil {
		holding.Applied = r.state.Descriptor.Proto()
	}
	return holding
}

// salvageable is how far a replica could apply its log. A merge needs the frozen shard, which may have been rescued.
func (n *Node) salvageable(r *replica) raft.Index {
	status, tail := r.raft.Status(), r.raft.Uncommitted()
	for i, entry := range tail {
		if shard.Absorbs(entry) && (i > 0 || !n.canAbsorb(r)) {
			return entry.Index - 1
		}
	}
	return status.Last.Index
}

// Recover takes orders, which may come between turns. The caller gives no more while the node is busy.
func (n *Node) Recover(orders []*wire.RecoveryOrder) {
	n.rescues.ordered = append(n.rescues.ordered, orders...)
}

func (n *Node) tickRescues() {
	rs := &n.rescues
	taken := max(min(len(rs.ordered), n.cfg.Limits.WakesPerTick-rs.running), 0)
	for _, order := range rs.ordered[:taken] {
		n.rescue(order)
	}
	if rs.ordered = rs.ordered[taken:]; len(rs.ordered) == 0 {
		rs.ordered = nil
	}
}

func (n *Node) rescue(order *wire.RecoveryOrder) {
	r := n.replica(meta.ShardID(order.From.GetShard()))
	switch {
	case order.From == nil:
		n.foundEmpty(order)
	case r == nil || string(store.Encode(n.holding(r))) != string(store.Encode(order.From)):
	case order.Finish:
		n.prepareRescue(r, (*shard.Machine).NoteForcedCommit, func() {
			r.raft.Salvage(n.salvageable(r))
			r.applyDue = true
		})
	case len(order.Commits) > 0:
		n.prepareRescue(r, func(m *shard.Machine) { m.NoteCommits(order.Commits) }, func() {})
	case !n.mayDropKeys(r, heirsOf(order)...):
	case len(order.Recreated) == 0:
		n.remove(r)
	default:
		n.refound(r, order)
	}
}

// prepareRescue runs a job on a replica that stays in service, and keeps the node busy until that is done.
func (n *Node) prepareRescue(r *replica, run func(*shard.Machine), finish func()) {
	n.rescues.running++
	n.addTask(r, func() {
		if r.removed || r.installing {
			n.rescues.running--
			return
		}
		n.useMachine(r, run, func() {
			n.rescues.running--
			finish()
		})
	})
}

func heirsOf(order *wire.RecoveryOrder) (heirs []meta.Descriptor) {
	for _, heir := range order.Recreated {
		heirs = append(heirs, meta.DescriptorFrom(heir))
	}
	return heirs
}

func (n *Node) rebirth(order *wire.RecoveryOrder) shard.Recreation {
	n.clock.adopt(meta.Revision(max(order.Cluster.GetRevision(), order.Above)))
	b := shard.Recreation{Term: raft.Term(order.Term), Revision: n.clock.stamp(1), Shards: heirsOf(order), HaltedFor: meta.Revision(order.HaltedFor)}
	if order.Cluster != nil {
		b.Versions = systemVersions(order.Cluster, meta.ShardID(order.LastShardId), b.Revision)
	}
	return b
}

func (n *Node) refound(r *replica, order *wire.RecoveryOrder) {
	b := n.rebirth(order)
	n.rescues.running++
	n.takeOutOfService(r)
	n.tombstones[r.Shard] = r.Replica + 1
	var heirs []*shard.Machine
	job := func() {
		n.occupy(r, func() { heirs = r.machine.Recreate(b) }, func() {
			n.rescues.running--
			n.disown(r)
			for _, machine := range heirs {
				n.adoptHeir(machine, b.Term, fmt.Sprintf("recovered from what %v had of shard %d, which may lack writes after revision %d", n.id, r.Shard, r.state.Revision))
			}
		})
	}
	// It follows the replica's last write to its log, and a ceiling above the revision.
	n.afterSync(func() { n.addTask(r, job) })
}

// foundEmpty needs no job. The replica leads only after a vote, which is synced after this.
func (n *Node) foundEmpty(order *wire.RecoveryOrder) {
	b := n.rebirth(order)
	state := b.Empty()
	if len(n.owners(state.Descriptor)) > 0 {
		return
	}
	address := store.Address{Shard: state.Descriptor.ID, Replica: state.Descriptor.Voters[0]}
	n.disk.journal.PutFounding(address, state.Proto(), b.Versions...)
	n.disk.journal.PutReady(address, raft.Ready{State: &raft.HardState{Term: b.Term}})
	r := n.adoptHeir(shard.Open(n.store, address.Replica, state.Proto()), b.Term, "started again empty, since no replica of its keys was left")
	// No job may count its versions before they are there.
	r.awaited++
	n.afterSync(func() {
		r.awaited--
		n.touch(r)
	})
}

func (n *Node) adoptHeir(machine *shard.Machine, term raft.Term, news string) *replica {
	d := machine.State().Descriptor
	n.out.warn(d.ID, news)
	return n.resume(store.Address{Shard: d.ID, Replica: d.Voters[0]}, raft.Saved{HardState: raft.HardState{Term: term}}, machine)
}

// systemVersions is what the system shard starts with.
func systemVersions(cluster *wire.Cluster, lastShard meta.ShardID, revision meta.Revision) []store.Version {
	return []store.Version{
		{Key: []byte(meta.ClusterKey), Value: store.Encode(cluster), Revision: revision},
		{Key: []byte(meta.ShardCounterKey), Value: strconv.AppendUint(nil, uint64(lastShard), 10), Revision: revision},
	}
}
