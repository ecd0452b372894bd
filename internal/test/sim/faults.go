package sim

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// fault is one kind of failure that the nemesis injects at a moment of its choosing. The failures of single frames, syncs
// and jobs are drawn where those are handled.
type fault string

const (
	crashOne         fault = "crash one"
	crashSeveral     fault = "crash several"
	pause            fault = "pause"
	stallDisk        fault = "stall disk"
	failDisk         fault = "fail disk"
	damageTail       fault = "damage the log's tail"
	cutPower         fault = "cut the power"
	fillDisk         fault = "fill disk"
	isolate          fault = "isolate"
	partition        fault = "partition"
	cutOnePath       fault = "cut one path"
	falseRefusal     fault = "false refusal"
	jumpClock        fault = "jump clock"
	leapClocks       fault = "leap most clocks"
	idleSpell        fault = "idle spell"
	restart          fault = "drain and restart"
	die              fault = "die"
	killClient       fault = "kill a client"
	stallCoordinator fault = "stall the coordinator"
)

type faultMix struct {
	Kinds []fault
	// Gap is the longest time between faults, and Length the longest that one lasts.
	Gap, Length time.Duration
	// Ambush is the chance that a node is struck just as it reaches a turning point.
	Ambush float64
	// MergeAmbush is the same for a step of a merge, and any node that takes part. The last step has more.
	MergeAmbush float64
	// TransactionAmbush is the same for a prepare or a decision.
	TransactionAmbush float64
	// SnapshotAmbush is the same for each part of a snapshot, and either end.
	SnapshotAmbush float64
	// Wild, unless 0, is the only node whose clock jumps, and Jump the furthest that any does.
	Wild meta.NodeID
	Jump time.Duration
}

func drawFaultMix(w *world) faultMix {
	mix := faultMix{
		Kinds:             []fault{idleSpell},
		Gap:               pick(w, 400*ms, time.Second, 3*time.Second),
		Length:            pick(w, 600*ms, 1500*ms, 4*time.Second),
		Ambush:            pick(w, 0, 0.03, 0.15, 0.4),
		MergeAmbush:       pick(w, 0, 0.05, 0.15, 0.3),
		TransactionAmbush: pick(w, 0, 0.01, 0.05),
		SnapshotAmbush:    pick(w, 0, 0, 0.03, 0.15),
		Jump:              pick(w, time.Hour, time.Hour, 5*year),
	}
	for _, kind := range []fault{
		crashOne, crashSeveral, pause, stallDisk, failDisk, fillDisk, isolate, partition, cutOnePath, falseRefusal, jumpClock, restart, killClient,
		damageTail,
	} {
		for range pick(w, 0, 0, 1, 3) {
			mix.Kinds = append(mix.Kinds, kind)
		}
	}
	if slices.Contains(mix.Kinds, damageTail) && w.chance(0.3) {
		mix.Kinds = append(mix.Kinds, cutPower)
	}
	return mix
}

// nemesis injects faults until the storm ends: at random times, and in ambush at the moments that the observer reports.
type nemesis struct {
	*world
	mix      faultMix
	cluster  *cluster
	clients  []*client
	schedule *schedule
	operator *operator
}

func (s *nemesis) begin() {
	s.cluster.observer.turningPoint = s.ambush
	s.cluster.observer.mergeStep = s.ambushMerge
	s.cluster.observer.transactionStep = s.ambushTransaction
	s.cluster.observer.snapshotStep = s.ambushSnapshot
	if s.mix.Wild != 0 && s.chance(0.3) {
		s.jumpClock(s.cluster.machine(s.mix.Wild))
	}
	s.continueLater()
}

// ambush aims at the moments that a fault at a random time would seldom hit.
func (s *nemesis) ambush(m *machine) {
	if s.faultChance(s.mix.Ambush) {
		s.after(s.upTo(pick(s.world, ms, 30*ms)), func() { s.strikeAtRandom(m) })
	}
}

// ambushMerge takes a node out for long enough that the others give the merge up, or finish it and move on.
// If the left shard then leaves the node too, nothing is left there to absorb the frozen replica.
func (s *nemesis) ambushMerge(id meta.ShardID, last bool) {
	if !s.faultChance(s.mix.MergeAmbush) && (!last || !s.faultChance(2*s.mix.MergeAmbush)) {
		return
	}
	s.after(pick(s.world, 0, 0, s.upTo(30*ms)), func() {
		holders := s.cluster.where(func(m *machine) bool { return m.process != nil && m.process.node.Shard(id) != nil })
		if !s.stormy || len(holders) == 0 {
			return
		}
		m := pick(s.world, holders...)
		left := meta.DescriptorFrom(m.process.node.Shard(id).Route.Shard)
		s.strike(pick(s.world, crashOne, isolate, isolate, pause, pick(s.world, s.mix.Kinds...)), m, s.between(0, 4*time.Second))
		if last && s.chance(0.4) {
			s.operator.evict(pick(s.world, s.clients...), left, m.id)
		}
	})
}

// ambushTransaction leaves locks and decisions behind, and may have a split move them.
func (s *nemesis) ambushTransaction(m *machine, step *wire.Write) {
	if !s.faultChance(s.mix.TransactionAmbush) {
		return
	}
	kind := pick(s.world, crashOne, isolate, pause, killClient, stallCoordinator, stallCoordinator)
	s.after(pick(s.world, 0, s.upTo(30*ms)), func() {
		if !s.stormy {
			return
		}
		s.strike(kind, m, s.between(0, s.mix.Length))
		if len(step.Key) > 0 && s.chance(0.5) {
			s.operator.splitAt(pick(s.world, s.clients...), []string{string(step.Key)}, func(error) {})
		}
	})
}

// ambushSnapshot strikes an end of the transfer, or has the shard change under it.
func (s *nemesis) ambushSnapshot(from, to meta.NodeID) {
	if !s.faultChance(s.mix.SnapshotAmbush) {
		return
	}
	s.stats[SnapshotsAmbushed]++
	s.after(s.upTo(30*ms), func() {
		if s.stormy && s.chance(0.3) {
			s.operator.act(pick(s.world, s.clients...), func(error) {})
		} else {
			s.strikeAtRandom(s.cluster.machine(pick(s.world, from, to)))
		}
	})
}

func (s *nemesis) strikeAtRandom(m *machine) {
	if s.stormy {
		s.strike(pick(s.world, s.mix.Kinds...), m, s.between(0, s.mix.Length))
	}
}

func (s *nemesis) continueLater() {
	s.after(s.between(0, s.mix.Gap), func() {
		if s.stormy {
			s.strikeAtRandom(s.victim())
			s.continueLater()
		}
	})
}

// victim draws a machine to strike. It favours the leaders of users' shards, and that of an etcd cluster's counter.
func (s *nemesis) victim() *machine {
	choices := []*machine{pick(s.world, s.cluster.machines...)}
	for view := range s.cluster.views() {
		if view.Raft.Role == raft.Leader && (view.Address.Shard != meta.SystemShard || s.cluster.scenario.Etcd) {
			choices = append(choices, s.cluster.machine(view.Address.Replica.Node()))
		}
	}
	return pick(s.world, choices[0], pick(s.world, choices...), pick(s.world, choices...))
}

// strike injects one fault.
func (s *nemesis) strike(kind fault, m *machine, length time.Duration) {
	s.logf("fault: %s, %v, for %v", kind, m.id, length)
	if kind != idleSpell && m.hasQuiescedReplica() {
		s.stats[FaultsWhileQuiesced]++
	}
	other := pick(s.world, s.cluster.machines...)
	switch kind {
	case crashOne:
		m.crash()
	case crashSeveral:
		s.crashSeveral()
	case pause:
		m.pause(length)
		s.strandClients(s.others(m), length+100*ms)
	case stallDisk:
		m.stalledUntil = max(m.stalledUntil, s.now+length)
	case failDisk:
		m.failing = true
		m.stalledUntil = max(m.stalledUntil, s.now+pick(s.world, 0, length))
	case damageTail:
		s.damageTail(m)
	case cutPower:
		s.cutPower()
	case fillDisk:
		m.fill(length)
	case isolate:
		s.cutOff(func(each *machine) bool { return each == m }, length)
	case partition:
		s.cutOff(func(*machine) bool { return s.chance(0.5) }, length)
	case cutOnePath:
		s.cluster.network.cut(m.id, other.id, length)
	case falseRefusal:
		for _, peer := range pick(s.world, s.others(m), []*machine{other}) {
			peer.reportRefusal(m.id)
		}
	case jumpClock:
		s.jumpClock(m)
	case leapClocks:
		s.leapClocks(pick(s.world, length, length, 2*length+4*time.Second))
	case stallCoordinator:
		s.stallCoordinator(m, length+time.Second)
	case killClient:
		pick(s.world, s.clients...).restart()
	case restart:
		if m.process != nil {
			end := s.schedule.begin(&task{"the restart of " + m.String()})
			m.drain(length, func(bool) { end() })
		}
	case die:
		if s.cluster.canLose(m) {
			s.stats[Deaths]++
			m.stopForGood()
		}
	case idleSpell:
		if s.now >= s.schedule.idleUntil+time.Second {
			s.schedule.idleUntil = s.now + s.between(400*ms, 2*time.Second)
		}
	}
}

// stallCoordinator stalls a coordinator's streams to other nodes, while its own goes on working.
func (s *nemesis) stallCoordinator(m *machine, length time.Duration) {
	if m.process != nil {
		for _, other := range s.others(m) {
			m.process.coordinator.cutUntil[other.id] = s.now + length
		}
	}
}

func (s *nemesis) jumpClock(m *machine) {
	if s.mix.Wild != 0 {
		m = s.cluster.machine(s.mix.Wild)
		s.stats[WildJumps]++
	}
	m.skew += pick[time.Duration](s.world, -1, 1) * s.upTo(pick(s.world, time.Second, 20*time.Second, s.mix.Jump, s.mix.Jump))
	s.logf("%v's clock is now %v off", m.id, m.skew)
}

// leapClocks has most or all clocks wrong by the same amount for a while, as a bad time source does.
func (s *nemesis) leapClocks(length time.Duration) {
	spared := pick(s.world, nil, pick(s.world, s.cluster.machines...))
	leapers := s.others(spared)
	by := pick[time.Duration](s.world, -1, 1, 1) * s.between(3*time.Second, pick(s.world, 20*time.Second, s.mix.Jump))
	if s.cluster.observer.clocks.leaping {
		return
	}
	s.stats[Leaps]++
	s.after(length, s.cluster.leap(by, leapers))
}

func (s *nemesis) crashSeveral() {
	share := pick(s.world, 0.5, 1)
	for _, m := range s.cluster.machines {
		if s.chance(share) {
			m.crash()
		}
	}
}

// cutOff parts the chosen machines from the rest, both ways or only one.
func (s *nemesis) cutOff(chosen func(*machine) bool, length time.Duration) {
	var inside, outside []*machine
	for _, m := range s.cluster.machines {
		if chosen(m) {
			inside = append(inside, m)
		} else {
			outside = append(outside, m)
		}
	}
	ways := pick(s.world, "both ways", "both ways", "inwards", "outwards")
	s.logf("%v are cut off, %s", inside, ways)
	s.strandClients(outside, length)
	for _, a := range inside {
		for _, b := range outside {
			if ways != "inwards" {
				s.cluster.network.cut(a.id, b.id, length)
			}
			if ways != "outwards" {
				s.cluster.network.cut(b.id, a.id, length)
			}
		}
	}
}

// strandClients keeps some clients from some nodes, so that they go on asking a leader that the rest have replaced.
func (s *nemesis) strandClients(from []*machine, length time.Duration) {
	for _, c := range s.clients {
		if s.chance(0.4) {
			s.logf("%s is cut off from %v", c.name, from)
			for _, m := range from {
				c.cutUntil[m.id] = max(c.cutUntil[m.id], s.now+length)
			}
		}
	}
}

func (s *nemesis) others(m *machine) []*machine {
	return s.cluster.where(func(other *machine) bool { return other != m })
}
