package sim

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
)

// etcdMix is what the callers do that only an etcd cluster allows. With any Keys, it takes the place of the usual calls.
type etcdMix struct {
	// Keys ascend.
	Keys []string
	// Leases has the time to live of each id, from 1. Leased is the share of the calls that are on those, and of the puts
	// that name one.
	Leases []time.Duration
	Leased float64
	// RangeDeletions is the chance that a transaction has some, and ReadBack that its keys are then read as it found them.
	RangeDeletions, ReadBack float64
	// Lone says that there is one caller, which waits for each answer, and that nothing fails.
	Lone bool
}

// drawEtcdScenario is an etcd cluster under the same faults as any other. A third of them also get the same calls.
func drawEtcdScenario(w *world) scenario {
	s := drawScenario(w)
	s.Etcd = true
	s.Calls.Flood = false
	if w.chance(1.0 / 3) {
		return s
	}
	s.Calls.LockWaiters = 0
	s.Calls.Watchers = max(s.Calls.Watchers, 1)
	s.Calls.Rest = min(s.Calls.Rest, 400*ms)
	s.EtcdCalls = drawEtcdMix(w, s.Calls.Keys, 300*ms, time.Second, 2500*ms, longTTL)
	if w.chance(0.5) {
		s.favourRaces(w)
	}
	return s
}

// favourRaces has many calls meet in a cluster that mostly serves, while leases come and go.
func (s *scenario) favourRaces(w *world) {
	s.Storm = min(s.Storm, 4*time.Second)
	s.Calls.Rest = pick(w, 10*ms, 40*ms)
	s.Calls.Dawdle = 0
	s.EtcdCalls.Leased = 0.5
	s.Network.Latency = min(s.Network.Latency, 2*ms)
	s.Network.Lose = min(s.Network.Lose, 0.01)
	s.Machines.CrashInJob = 0
	s.Faults.Gap = 3 * time.Second
	s.Faults.Ambush = min(s.Faults.Ambush, 0.03)
	s.Faults.TransactionAmbush = min(s.Faults.TransactionAmbush, 0.01)
}

func drawEtcdMix(w *world, keys []string, ttls ...time.Duration) etcdMix {
	mix := etcdMix{Keys: keys, Leased: pick(w, 0, 0.2, 0.5), RangeDeletions: pick(w, 0, 0.1, 0.4), ReadBack: 0.3}
	for range pick(w, 1, 2, 5) {
		mix.Leases = append(mix.Leases, pick(w, ttls...))
	}
	return mix
}

func (m etcdMix) ttlOf(id meta.LeaseID) time.Duration { return m.Leases[id-1] }

// drawLoneScenario is an etcd cluster with one caller and no failure, whose shards change all the while.
func drawLoneScenario(w *world) scenario {
	keys := drawKeys(w, pick(w, 2, 4, 7, 12))
	s := scenario{
		Etcd: true, Nodes: 3 + w.random.IntN(3), Replicas: pick(w, 1, 3, 3, 3), Zones: 1, Limits: node.LimitsFor(1 << 30),
		Settings: settings{History: never, RepairAfter: never, ShardBytes: pick[int64](w, 300, 6000)},
		Storm:    w.between(time.Second, 3*time.Second), Callers: []int{1},
		Calls:     callMix{Keys: keys, Rest: pick(w, ms, 40*ms), Watchers: pick(w, 0, 1, 3)},
		EtcdCalls: drawEtcdMix(w, keys, longTTL),
		Operators: pick(w, 1, 2), OperatorRest: pick(w, 30*ms, 200*ms), Merges: pick(w, 0, 0.4),
		Network:  networkFaults{Latency: pick(w, 200*us, 2*ms, 15*ms)},
		Links:    linkFaults{Latency: pick(w, 200*us, 2*ms)},
		Machines: machineFaults{Sync: pick(w, 200*us, 3*ms), Job: pick(w, 100*us, 2*ms), SoundClocks: true},
		Faults:   faultMix{Kinds: []fault{idleSpell}, Gap: never},
	}
	s.EtcdCalls.Lone = true
	return s
}
