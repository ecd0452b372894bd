package node

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// Config is what a node needs besides its store.
type Config struct {
	Limits Limits
	Rand   *rand.Rand
	// Space is the first reading of the disk.
	Space store.Space
	// Observe, if set, sees every Ready that is taken from a replica.
	Observe func(meta.ShardID, meta.ReplicaID, raft.Ready, raft.Status)
}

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

// OpenWait is how long to wait before Open, so that resuming at the HLC's upper bound does not put the HLC further ahead
// at each restart.
func OpenWait(st *store.Store, wall meta.Time) time.Duration {
	return min(max(st.HLCUpperBoundDue().Sub(wall), 0), hlc.UpperBoundLead)
}

// Open loads a member's store, whose incarnation the caller has raised and saved.
// It leaves work for the first turn, which should follow at once.
func Open(st *store.Store, cfg Config, now Time) *Node {
	n := assemble(st, cfg, now)
	n.set.load()
	n.doubts.begin(n.index.all)
	n.record.noteRetired()
	n.heartbeats.syncClock()
	n.SetSpace(cfg.Space)
	n.judgeSpace()
	n.heartbeats.tick()
	n.scheduler.wakeQueued()
	return n
}

// env is the three leaves that most owners use. Only an owner that uses all three embeds it.
type env struct {
	clock *hlc.Clock
	out   *turn.Outbox
	peers *peers.Table
}

// assemble makes the owners. Each is a local variable that is given only earlier ones, so the compiler rules out a cycle.
func assemble(st *store.Store, cfg Config, now Time) *Node {
	limits, random, identity := &cfg.Limits, cfg.Rand, st.Identity()
	clock := hlc.New(st.HLCUpperBound(), st.Clocks(), now)
	out := turn.NewOutbox(meta.NodeID(identity.Node), meta.Incarnation(identity.Incarnation))
	space := &quota.Local{}
	table := peers.New(st.Cluster(), clock, out, &space.Disk)
	env := env{clock: clock, out: out, peers: table}

	// What every replica needs.
	index := &replicaIndex{}
	scheduler := &scheduler{limits: limits, peers: table, index: index}
	disk := &diskWriter{clock: clock, scheduler: scheduler, journal: st.NewJournal(), durableBound: clock.UpperBound(), etcd: st.Cluster().Etcd}
	budget := &budget{limits: limits, scheduler: scheduler}
	jobs := &machineJobs{env: env, scheduler: scheduler}
	replies := &responder{env: env, index: index, scheduler: scheduler}
	leaderships := &leaderships{clock: clock, budget: budget, replies: replies}

	// What a majority confirms for reads and watches.
	marks := storedMarks{counterMarks: counterMarksFrom(st.CounterMarks()), disk: disk}
	counterClient := &counterClient{env: env, index: index, scheduler: scheduler, marks: marks}
	standing := &standingAcks{env: env, index: index, scheduler: scheduler, peerAcks: map[meta.NodeID]*peerAcks{}}
	readIndex := &readIndex{env: env, index: index, scheduler: scheduler, disk: disk, standing: standing, counter: counterClient, replies: replies}
	quiet := &quietShards{env: env, limits: limits, index: index, disk: disk, standing: standing, readIndex: readIndex, counter: counterClient}
	quietPolls := &quietPolls{clock: clock, replies: replies, quiet: quiet, counter: counterClient}

	// The way of a request into the log.
	surplus := &surplusBudget{
		env: env, limits: limits, space: space, index: index, disk: disk, counter: counterClient, peaks: st.LivePeaks().GetPeaks(),
	}
	policy := &gcPolicy{env: env, space: space, index: index, surplus: surplus}
	proposer := &proposer{limits: limits, clock: clock, peers: table, budget: budget, replies: replies, gcPolicy: policy}
	coordinator := &txnCoordinator{
		limits: limits, clock: clock, out: out, replies: replies, resolving: map[overdueTxn]bool{}, revoking: map[meta.Revision]bool{},
	}
	counter := &revisionCounter{env: env, index: index, scheduler: scheduler, proposer: proposer, readIndex: readIndex}
	numberer := &numberer{limits: limits, clock: clock, replies: replies, proposer: proposer, counter: counterClient}
	reporter := &reporter{env: env, space: space, index: index}
	meters := &loadMeters{clock: clock, rand: random, reporter: reporter, since: now.Elapsed}
	claims := &claimQueues{limits: limits, clock: clock, replies: replies, byID: map[claimID]*claim{}, gone: map[ConnID]bool{}}
	intake := &intake{
		env: env, index: index, scheduler: scheduler, replies: replies, leaderships: leaderships,
		pins: &policy.pins, proposer: proposer, coordinator: coordinator, claims: claims, meters: meters, quiet: quietPolls,
		counter: counterClient,
	}
	reader := &reader{limits: limits, clock: clock, scheduler: scheduler, replies: replies, intake: intake, meters: meters, quiet: quiet}

	// Work in the background.
	orders := &orderTaker{env: env, index: index, scheduler: scheduler, intake: intake}
	gc := &GC{
		limits: limits, clock: clock, index: index, scheduler: scheduler, budget: budget, jobs: jobs,
		policy: policy, proposer: proposer, orders: orders, timers: newReplicaTimers(),
	}
	expirer := &expirer{
		limits: limits, clock: clock, budget: budget, jobs: jobs, proposer: proposer, coordinator: coordinator,
		numberer: numberer, timers: newReplicaTimers(),
	}

	// The making and removal of replicas.
	doubts := &doubts{store: st, out: out, disk: disk, rollCallOpen: st.MayHaveLostWrites() || st.RollCall()}
	queries := &membershipQuerier{out: out, peers: table, rand: random}
	guard := &splitGuard{clock: clock, out: out, index: index, scheduler: scheduler, queries: queries}
	set := &replicaSet{
		env: env, store: st, raftConfig: raftConfig(cfg, table), index: index, scheduler: scheduler, disk: disk, budget: budget,
		jobs: jobs, replies: replies, expirer: expirer, doubts: doubts, guard: guard, tombstones: st.Tombstones(),
	}
	removals := &removals{out: out, rand: random, index: index, scheduler: scheduler, guard: guard, set: set}

	// The other nodes.
	heartbeats := &heartbeats{
		env: env, index: index, scheduler: scheduler, disk: disk,
		gcPolicy: policy, coordinator: coordinator, gc: gc, expirer: expirer, removals: removals,
	}
	record := &clusterRecord{out: out, peers: table, disk: disk, heartbeats: heartbeats}

	// Changes to shards.
	splitter := &splitter{env: env, index: index, scheduler: scheduler, replies: replies, proposer: proposer}
	merger := &merger{env: env, index: index, scheduler: scheduler, replies: replies, gcPolicy: policy, proposer: proposer, set: set}
	mover := &mover{env: env, rand: random, scheduler: scheduler, replies: replies, counter: counter}
	checksums := &checksummer{limits: limits, clock: clock, out: out, index: index}
	checker := &checker{
		env: env, rand: random, index: index, scheduler: scheduler, replies: replies, proposer: proposer, intake: intake,
	}
	sender := &snapshotSender{env: env, limits: limits, scheduler: scheduler, jobs: jobs}

	return &Node{
		env: env, limits: limits, store: st, space: space,
		index: index, scheduler: scheduler, disk: disk, budget: budget, replies: replies, leaderships: leaderships,
		set: set, intake: intake, proposer: proposer, readIndex: readIndex, reader: reader, coordinator: coordinator,
		standing: standing, quiet: quiet, quietPolls: quietPolls, counter: counter, counterClient: counterClient, numberer: numberer,
		gcPolicy: policy, gc: gc, expirer: expirer, meters: meters, reporter: reporter, orders: orders,
		splitter: splitter, merger: merger, mover: mover, checker: checker, checksums: checksums, sender: sender,
		heartbeats: heartbeats, record: record, removals: removals, doubts: doubts, claims: claims,
		raft: &raftDriver{
			env: env, observe: cfg.Observe, store: st, scheduler: scheduler, disk: disk,
			leaderships: leaderships, doubts: doubts, queries: queries, set: set, removals: removals, sender: sender,
		},
		applier: &applier{
			limits: limits, clock: clock, out: out, space: space, index: index, scheduler: scheduler, budget: budget,
			jobs: jobs, replies: replies, reader: reader, gc: gc, set: set, removals: removals, record: record,
			merger: merger, checksums: checksums, sender: sender, expirer: expirer, numberer: numberer, counter: counter,
		},
		admin: &adminDispatcher{
			clock: clock, replies: replies, proposer: proposer, splitter: splitter, merger: merger, mover: mover, checker: checker,
		},
		receiver: &snapshotReceiver{
			limits: limits, store: st, out: out, space: space, index: index, scheduler: scheduler,
			jobs: jobs, guard: guard, set: set, record: record,
		},
		rollCall: &rollCall{env: env, index: index, doubts: doubts, set: set, members: map[meta.NodeID]*rollProgress{}},
		recovery: &Recovery{
			limits: limits, clock: clock, peers: table, index: index, jobs: jobs, coordinator: coordinator,
			doubts: doubts, guard: guard, set: set, counter: counterClient,
		},
		placer: &placer{env: env, index: index, intake: intake},
	}
}

// raftConfig is shared by all of a node's replicas. The liveness table stands in for heartbeats in each group.
func raftConfig(cfg Config, table *peers.Table) *raft.Config {
	return &raft.Config{
		ElectionTicks: electionTicks, PatienceTicks: longTimeoutTicks, QuietTicks: quiesceTicks,
		MessageBytes: cfg.Limits.EntryBytes, WindowBytes: cfg.Limits.WindowBytes,
		UncommittedBytes: cfg.Limits.UncommittedBytes, UnappliedBytes: cfg.Limits.UnappliedBytes,
		Rand: cfg.Rand,
		Down: func(id raft.ID) bool { return table.Down(nodeOf(id)) },
	}
}
