package node

import (
	"maps"
	"slices"
	"strconv"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// Recovery is a node's part in an unsafe recovery, after shards have lost their majority for good: the node says what it
// holds, and recreates shards as it is told. Package placement/recovery makes the plan.
type Recovery struct {
	limits      *Limits
	clock       *hlc.Clock
	peers       *peers.Table
	index       *replicaIndex
	jobs        *machineJobs
	coordinator *txnCoordinator
	doubts      *doubts
	guard       *splitGuard
	set         *replicaSet
	counter     *counterClient

	// ordered waits for a tick, and running counts the orders that have a job to finish.
	ordered []*wire.RecoveryOrder
	running int
	// number is nil unless those orders recreate users' shards in an etcd cluster.
	number *recreationNumber
}

// recreationNumber is the revision at which an etcd cluster's shards start again. It is taken from the counter after the loss,
// so it is above the cursor of every watch that has seen a lost write, and no later read is below it.
type recreationNumber struct {
	// revision is 0 until the counter has answered.
	revision meta.Revision
	askedAt  tick
}

// Inventory is all of the node's holdings but its replicas.
func (v *Recovery) Inventory() *wire.Holdings {
	holdings := &wire.Holdings{
		Cluster: v.peers.Cluster(), Busy: len(v.ordered)+v.running > 0,
		RollCall: v.doubts.rollCallOpen, Coordinating: v.coordinator.beforeLoss > 0,
	}
	if v.counter.etcd() {
		holdings.Counter = int64(v.highestCounted())
	}
	for _, id := range slices.Sorted(maps.Keys(v.set.tombstones)) {
		holdings.Tombstones = append(holdings.Tombstones, &wire.Tombstone{Shard: uint64(id), Below: uint64(v.set.tombstones[id])})
	}
	return holdings
}

// highestCounted is the highest revision that the node knows the counter to have reached, or been allowed to.
func (v *Recovery) highestCounted() meta.Revision {
	highest := v.counter.now
	for r := range v.index.all {
		if v.counter.numbers(r) {
			highest = max(highest, r.state.Revision)
		} else {
			highest = max(highest, r.state.Ceiling)
		}
	}
	return highest
}

// Replicas describes up to limit replicas, from a shard id on.
func (v *Recovery) Replicas(from meta.ShardID, limit int) (holdings []*wire.Holding) {
	for r := range v.index.from(from) {
		holdings = append(holdings, v.holding(r))
		if len(holdings) >= limit {
			break
		}
	}
	return holdings
}

// holding describes a replica for the planner.
func (v *Recovery) holding(r *replica) *wire.Holding {
	status := r.raft.Status()
	holding := &wire.Holding{
		Shard: uint64(r.Shard), Replica: uint64(r.Replica), Members: wire.MembershipFrom(r.raft.Members()),
		Term: uint64(status.Term), LastIndex: uint64(status.Last.Index), LastTerm: uint64(status.Last.Term),
		Revision: int64(r.state.Revision), Ready: r.ready(), Leads: r.leads(), InDoubt: r.raft.InDoubt(), Stopped: r.stopped,
		HaltedFor: int64(r.state.HaltedFor), ForceCommittedAfter: int64(r.state.ForceCommittedAfter),
	}
	// A stopped replica may be unable to apply any more, and must not be waited for.
	if !r.stopped {
		holding.Applying = status.Applied < status.Commit || r.installing()
		holding.Unfinished = v.lastApplicable(r) > status.Commit
	}
	if r.hasData() {
		holding.Applied = r.state.Descriptor.Proto()
	}
	return holding
}

// lastApplicable is how far a replica could apply its log if all of that were committed by force. A merge needs the frozen
// shard, which the recovery may have recreated.
func (v *Recovery) lastApplicable(r *replica) raft.Index {
	for i, entry := range r.raft.Uncommitted() {
		if shard.Absorbs(entry) && (i > 0 || !v.index.canAbsorb(r)) {
			return entry.Index - 1
		}
	}
	return r.raft.Status().Last.Index
}

// Trace looks through one replica for the traces of transactions, a stretch at a time. The first stretch starts from nil,
// and each calls done with what it found and where the next one starts, which is nil after the last. What it found shares
// memory with the replica's locks, and must not be changed.
func (v *Recovery) Trace(filter *wire.VersionFilter, source *wire.Source, from []byte, done func(found *wire.Traces, next []byte)) {
	r := v.index.withData(meta.ShardID(source.Shard))
	if r == nil {
		done(&wire.Traces{Stale: true}, nil)
		return
	}
	v.jobs.addTask(r, func() {
		keys := meta.RangeFrom(source.Keys)
		if !r.serving() || !r.Bounds().Covers(keys) {
			done(&wire.Traces{Stale: true}, nil)
			return
		}
		through := r.raft.Status().Commit
		if source.WholeLog {
			through = v.lastApplicable(r)
		}
		entries := slices.DeleteFunc(r.raft.Unapplied(), func(e raft.Entry) bool { return e.Index > through })
		found, stretch := &wire.Traces{}, store.Stretch{Keys: keys, From: from, Steps: v.limits.WalkSteps}
		var next []byte
		v.jobs.useMachine(r, func(m *shard.Machine) {
			if from == nil {
				found = m.TraceEnd(filter, keys, entries)
			}
			next = m.TraceVersions(filter, stretch, found)
		}, func() { done(found, next) })
	})
}

// Recover takes orders, which may come between turns. The caller gives no more while Inventory says that the node is busy.
func (v *Recovery) Recover(orders []*wire.RecoveryOrder) { v.ordered = append(v.ordered, orders...) }

func (v *Recovery) tick() {
	if v.awaitsNumber() {
		return
	}
	for range min(len(v.ordered), v.limits.WakesPerTick-v.running) {
		v.carryOut(pop(&v.ordered))
	}
	if len(v.ordered) == 0 {
		v.ordered, v.number = nil, nil
	}
}

// awaitsNumber reports whether the orders have to wait for the counter. If that does not answer they are dropped, or the node
// would stay busy, and the system shard could never be recovered again.
func (v *Recovery) awaitsNumber() bool {
	if v.number == nil && slices.ContainsFunc(v.ordered, v.needsNumber) {
		number := &recreationNumber{askedAt: v.clock.Ticks()}
		v.number = number
		v.counter.take(v.counter.now, revisionTaker{count: 1, take: func(before meta.Revision) {
			if before != 0 {
				number.revision = before + 1
			}
		}})
	}
	if v.number == nil || v.number.revision != 0 {
		return false
	}
	if v.clock.Since(v.number.askedAt) > 2*failureTicks {
		v.ordered, v.number = nil, nil
	}
	return true
}

func (v *Recovery) needsNumber(order *wire.RecoveryOrder) bool {
	return v.counter.etcd() && len(order.Recreated) > 0 && order.Cluster == nil
}

// carryOut ignores an order whose replica has changed since the plan was made. The planner then looks again.
func (v *Recovery) carryOut(order *wire.RecoveryOrder) {
	r := v.index.get(meta.ShardID(order.From.GetShard()))
	switch {
	case order.From == nil:
		v.set.recreateEmpty(v.recreation(order))
	case r == nil || string(wire.Encode(v.holding(r))) != string(wire.Encode(order.From)):
	case order.Finish:
		v.prepare(r, (*shard.Machine).NoteForcedCommit, func() {
			r.raft.Salvage(v.lastApplicable(r))
			r.applySoon()
		})
	case len(order.Commits) > 0:
		v.prepare(r, func(m *shard.Machine) { m.NoteCommits(order.Commits) }, func() {})
	case !v.guard.mayDropKeys(r, recreatedShards(order)...):
	case len(order.Recreated) == 0:
		v.set.remove(r)
	default:
		v.running++
		v.set.recreate(r, v.recreation(order), func() { v.running-- })
	}
}

// prepare runs a job on a replica that stays in service, and keeps the node busy until that is done.
func (v *Recovery) prepare(r *replica, run func(*shard.Machine), finish func()) {
	v.running++
	v.jobs.addTask(r, func() {
		if !r.serving() {
			v.running--
			return
		}
		v.jobs.useMachine(r, run, func() {
			v.running--
			finish()
		})
	})
}

func recreatedShards(order *wire.RecoveryOrder) (shards []meta.Descriptor) {
	for _, d := range order.Recreated {
		shards = append(shards, meta.DescriptorFrom(d))
	}
	return shards
}

// recreation stamps an order's new shards with a revision above all that the order names.
func (v *Recovery) recreation(order *wire.RecoveryOrder) shard.Recreation {
	plan := shard.Recreation{
		Term: raft.Term(order.Term), Shards: recreatedShards(order), HaltedFor: meta.Revision(order.HaltedFor), Ceiling: meta.Revision(order.Counter),
	}
	if v.needsNumber(order) {
		plan.Revision, plan.LeaseFloor = v.number.revision, v.clock.Now()
		return plan
	}
	v.clock.Adopt(meta.Revision(max(order.Cluster.GetRevision(), order.Above)))
	plan.Revision = v.clock.Stamp(1)
	if order.Cluster != nil {
		plan.Versions = systemVersions(order.Cluster, meta.ShardID(order.LastShardId), plan.Revision)
	}
	if order.Counter != 0 {
		compacted := store.Version{Key: []byte(meta.CompactedKey), Value: strconv.AppendInt(nil, order.Counter, 10), Revision: plan.Revision}
		plan.Versions = append(plan.Versions, compacted)
	}
	return plan
}
