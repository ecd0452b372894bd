package sim

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
)

// scenario is what a seed decides before its run starts. Each kind of fault is absent from many seeds:
// a few kinds at full strength reach deeper than all of them at once, under which nothing gets done.
type scenario struct {
	// Etcd founds an etcd cluster.
	Etcd            bool
	Nodes, Replicas int
	Settings        settings
	Limits          node.Limits
	// Zones is how many there are. SmallDisks is the chance that a machine has one.
	Zones      int
	SmallDisks float64
	// Storm is how long faults last.
	Storm time.Duration
	// Callers has the number of callers for each client.
	Callers      []int
	Calls        callMix
	EtcdCalls    etcdMix
	Operators    int
	OperatorRest time.Duration
	// Merges is the share of the operators' calls that work towards one.
	Merges         float64
	ClusterChanges []clusterChange

	Network  networkFaults
	Links    linkFaults
	Machines machineFaults
	Faults   faultMix
}

// settings are those of the cluster's that stay as they are through a run.
type settings struct {
	History, HistoryMax, RepairAfter time.Duration
	ShardBytes                       int64
	Balance                          bool
}

// historyEnds reports whether a run outlasts its history, so that none is left at rest.
func (s settings) historyEnds() bool { return max(s.History, s.HistoryMax) < time.Minute }

const (
	// never is a setting that no run outlasts, nor any jump of a clock.
	never = 50 * year
	year  = 365 * 24 * time.Hour
	// longestStorm is for all seeds but those that wait for placement.
	longestStorm = 9 * time.Second

	us = time.Microsecond
	ms = time.Millisecond
)

func drawScenario(w *world) scenario {
	s := scenario{
		Nodes:          3 + w.random.IntN(4),
		Replicas:       pick(w, 1, 3, 3, 3, 3, 5),
		Settings:       drawSettings(w),
		Limits:         drawLimits(w),
		Zones:          pick(w, 1, 1, 2, 3),
		SmallDisks:     pick(w, 0, 0, 0, 0.4),
		Merges:         pick(w, 0, 0, 0.4, 0.7),
		ClusterChanges: drawClusterChanges(w),
		Storm:          w.between(3*time.Second, longestStorm),
		Calls: callMix{
			Keys: drawKeys(w, pick(w, 2, 4, 7, 12)), Rest: pick(w, 40*ms, 150*ms, 400*ms),
			Cancel: pick(w, 0, 0.02, 0.1), Dawdle: pick(w, 0, 0, 0.1), Large: pick(w, 0, 0, 0, 0, 0.02),
			Transactions: pick(w, 0, 0, 0.2, 0.5), Watchers: pick(w, 0, 0, 1, 3, 8), Expiring: pick(w, 0, 0, 0.1, 0.6),
		},
		Operators:    pick(w, 0, 1, 1, 2, 2, 3),
		OperatorRest: pick(w, 100*ms, 400*ms, 1500*ms),
		Network: networkFaults{
			Latency: pick(w, 200*us, 2*ms, 15*ms), Lateness: pick(w, 10*ms, 300*ms, 4*time.Second),
			Lose: pick(w, 0, 0, 0.01, 0.05, 0.2), Double: pick(w, 0, 0.01, 0.1), Delay: pick(w, 0, 0.01, 0.2),
			Garble: pick(w, 0, 0, 0.1),
		},
		Links: linkFaults{
			Latency: pick(w, 200*us, 2*ms), StallLength: pick(w, 50*ms, 2*time.Second),
			Stall: pick(w, 0, 0.002, 0.02), Break: pick(w, 0, 0.005, 0.04),
		},
		Machines: machineFaults{
			Sync: pick(w, 200*us, 3*ms, 25*ms), Job: pick(w, 100*us, 2*ms, 15*ms),
			Slow: pick(w, 0, 0.002, 0.03), SlowLength: pick(w, 100*ms, time.Second),
			CrashInJob: pick(w, 0, 0, 0.03, 0.15), Downtime: pick(w, 100*ms, time.Second, 4*time.Second),
			Fail: pick(w, 0, 0, 0, 0.002), Evict: pick(w, 0, 0.01, 0.1),
			Skew: pick(w, 0, 0, 20*ms, 400*ms, 3*time.Second, 3*time.Minute),
		},
		Faults: drawFaultMix(w),
	}
	if w.chance(0.45) {
		// An expiry after an outage is the rarest case of all, so it is listed twice.
		pick(w, (*scenario).favourScans, (*scenario).favourDepartures, (*scenario).favourOrphans, (*scenario).favourLocks,
			(*scenario).favourExpiry, (*scenario).favourExpiry, (*scenario).favourQuietShards, (*scenario).favourWideCommits)(&s)
	} else if s.Settings.Balance && w.chance(0.5) {
		s.favourBalancing(w)
	}
	s.Nodes = max(s.Nodes, s.Replicas)
	if s.Merges > 0 && s.Storm <= longestStorm {
		s.Operators = max(s.Operators, 1)
		s.OperatorRest = min(s.OperatorRest, 400*ms)
	}
	if s.Settings.RepairAfter != never && w.chance(0.6) {
		s.Faults.Kinds = append(s.Faults.Kinds, die)
	}
	for range 2 + w.random.IntN(3) {
		s.Callers = append(s.Callers, 1+w.random.IntN(2))
	}
	s.drawClocks(w)
	s.Settings.HistoryMax = pick(w, 0, 0, 0, 3*time.Second, never)
	s.Limits.SurplusBytes = pick(w, 1, 2000, s.Limits.SurplusBytes)
	s.Calls.LockWaiters = pick(w, 0, 0, 0, 3, 6)
	return s
}

// drawClocks may leave the faults of clocks to one node, or to leaps that are corrected, and says what the callers can then count on.
func (s *scenario) drawClocks(w *world) {
	if w.chance(0.25) && !slices.Contains(s.ClusterChanges, decommission) { // A node that is left alone follows its own clock.
		s.Machines.Skew = 0
		s.Faults.Wild = meta.NodeID(1 + w.random.IntN(s.Nodes))
		s.Faults.Jump = 5 * year
		s.Faults.Kinds = append(s.Faults.Kinds, jumpClock, jumpClock)
	} else if w.chance(0.2) {
		s.Machines.Skew = 0
		s.Faults.Kinds = append(slices.DeleteFunc(s.Faults.Kinds, func(kind fault) bool { return kind == jumpClock }), leapClocks, leapClocks, leapClocks)
	}
	steady := s.Faults.Wild != 0 || !slices.Contains(s.Faults.Kinds, jumpClock)
	s.Machines.SoundClocks = steady && s.Machines.Skew <= 20*ms
	if steady && s.Limits.Retention > time.Minute {
		s.Calls.Twins = pick(w, 0, 0.1, 0.4)
	}
}

// Some cases need so many things at once that independent draws would hardly ever bring them about.

// favourScans has pins hold GC thresholds back while shards merge slowly.
func (s *scenario) favourScans() {
	s.Settings.History = pinnableHistory
	s.Storm = longestStorm
	s.Merges = 0.7
	s.Operators = 2
	s.Calls.Dawdle = 0.9
	s.Calls.Rest = 400 * ms
	s.Limits.ReplyBytes = 1
	s.Nodes = 3
	s.Replicas = 3
	s.Network.Latency = 15 * ms
	s.Machines.Sync = 25 * ms
	s.Faults.Ambush = 0
	s.Faults.MergeAmbush = 0
	s.Faults.Gap = 3 * time.Second
}

// favourLocks has coordinators fail while shards split and merge.
func (s *scenario) favourLocks() {
	s.Calls.Transactions = 0.8
	s.Faults.TransactionAmbush = 0.05
	s.Merges = 0.4
	s.Operators = 2
	s.OperatorRest = 100 * ms
	s.Faults.Ambush = 0
	s.Faults.MergeAmbush = 0
	s.Faults.Gap = 3 * time.Second
}

// favourWideCommits has transactions over all the keys wait for their turn, while their shards split and fail.
func (s *scenario) favourWideCommits() {
	s.Calls.Keys = awkwardKeys
	s.Calls.Transactions = 0.6
	s.Calls.Wide = 0.5
	s.Calls.Rest = 400 * ms
	s.Operators = 2
	s.OperatorRest = 100 * ms
	s.Limits.WideWeight = 1
}

// favourQuietShards has watches span shards that are seldom written to, while those change leaders, split and merge.
func (s *scenario) favourQuietShards() {
	s.Storm = longestStorm
	s.Calls.Watchers = 8
	s.Calls.Rest = 1500 * ms
	s.Operators = 2
	s.OperatorRest = 400 * ms
}

// favourExpiry leaves keys alone for long enough to expire, with outages in between.
func (s *scenario) favourExpiry() {
	s.Calls.Expiring = 0.9
	s.Calls.Keys = awkwardKeys
	s.Calls.Transactions = min(s.Calls.Transactions, 0.2)
	s.Calls.Rest = 400 * ms
	s.Storm = longestStorm
	s.Machines.Skew = 0
	s.Faults.Length = 4 * time.Second
}

// favourDepartures has shards with no replica to spare moved about while their nodes leave.
func (s *scenario) favourDepartures() {
	s.Replicas = 1
	s.Merges = 0
	s.Operators = 3
	s.OperatorRest = 100 * ms
	s.ClusterChanges = []clusterChange{decommission, decommission, join}
}

// favourOrphans has nodes miss merges, and the log that would tell them.
func (s *scenario) favourOrphans() {
	s.Nodes = 4
	s.Replicas = 3
	s.Merges = 0.7
	s.Operators = 2
	s.Limits.LogBytes = 1
	s.Settings.RepairAfter = 500 * ms
	s.Machines.CrashInJob = 2 * s.Machines.CrashInJob
	s.Faults.MergeAmbush = 0.3
	s.Faults.Ambush = 0
	s.Faults.Gap = 3 * time.Second
}

// favourBalancing outlasts the ten seconds that placement waits before most of what it does by choice.
func (s *scenario) favourBalancing(w *world) {
	s.Storm = longestStorm + s.Storm + 3*time.Second
	s.Faults.Gap = 4 * time.Second
	s.Settings.History = min(s.Settings.History, pinnableHistory)
	s.Settings.ShardBytes = min(s.Settings.ShardBytes, 1500)
	s.Calls.Rest = 1500 * ms
	s.Calls.Flood = s.Limits.ReplyBytes > 200 && w.chance(0.5)
	s.Operators = pick(w, 0, 0, 1)
	s.OperatorRest = 3 * time.Second
}

func drawSettings(w *world) settings {
	return settings{
		History:     pick(w, never, never, 100*ms, 500*ms, pinnableHistory),
		RepairAfter: pick(w, never, never, 500*ms, 2*time.Second),
		ShardBytes:  pick[int64](w, 300, 1500, 6000),
		Balance:     w.chance(0.25),
	}
}

// drawLimits shrinks most limits so far that a few writes reach them.
func drawLimits(w *world) node.Limits {
	limits := node.LimitsFor(1 << 30)
	for _, bytes := range []*int{
		&limits.EntryBytes, &limits.WindowBytes, &limits.UncommittedBytes, &limits.UnappliedBytes, &limits.NodeUnappliedBytes,
		&limits.NodeBacklogBytes, &limits.FlushBytes, &limits.NodeUnflushedBytes, &limits.LogBytes, &limits.ChangeBytes,
	} {
		*bytes = pick(w, 1, 300, 2000, *bytes)
	}
	limits.ReplyBytes = pick(w, 1, 200, limits.ReplyBytes)
	limits.ChunkBytes = pick(w, 500, 4000, limits.ChunkBytes)
	limits.Snapshots = pick(w, 1, limits.Snapshots)
	limits.WakesPerTick = pick(w, 1, 3, limits.WakesPerTick)
	limits.WalkSteps = pick(w, 1, 3, 20, limits.WalkSteps)
	limits.Wakings = pick(w, 1, 4, limits.Wakings, limits.Wakings)
	limits.Retention = pick(w, 3*time.Second, limits.Retention, limits.Retention)
	return limits
}

// drawKeys draws the keys of a run, in ascending order.
func drawKeys(w *world, count int) (keys []string) {
	for _, i := range w.random.Perm(len(awkwardKeys))[:count] {
		keys = append(keys, awkwardKeys[i])
	}
	slices.Sort(keys)
	return keys
}
