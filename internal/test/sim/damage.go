package sim

import (
	"slices"

	"github.com/shardd/shardd/store/memdb"
)

// maxPast bounds the earlier states of a disk that are kept.
const maxPast = 64

// tail is what a machine's disk held at earlier moments of its last run. Damage to its log can take it back to any.
type tail struct {
	// kept says that damage may come. Otherwise the copies are not worth their cost.
	kept bool
	// past is oldest first, and begins before the run stored its incarnation.
	past []*memdb.Engine
	// lost lasts from a loss of synced writes until the node is out of doubt, and ever for good.
	lost, ever bool
}

func (t *tail) begin(disk *memdb.Engine) {
	t.past = nil
	t.remember(disk)
}

func (t *tail) remember(disk *memdb.Engine) {
	if !t.kept {
		return
	}
	if len(t.past) == maxPast {
		t.past = slices.Delete(t.past, 1, 2)
	}
	t.past = append(t.past, disk.Clone())
}

// damage leaves a machine that is down with a log that ends in damage, and without its last so many syncs.
func (m *machine) damage(syncs int) {
	m.logf("%v's log ends in damage, which takes %d syncs", m.id, syncs)
	m.stats[DamagedTails]++
	if syncs > 0 {
		m.stats[LostSyncs] += syncs
		kept := len(m.tail.past) - syncs
		m.disk = m.tail.past[kept]
		m.tail.past = m.tail.past[:kept]
		m.tail.lost, m.tail.ever = true, true
	}
	m.disk.Doubt()
	m.everDamaged = true
	m.inDoubt = true
}

// noteRecovery follows a turn. A node has got over damage once that is on its disk, and it has applied what it regained.
func (p *process) noteRecovery() {
	if !p.inDoubt || p.node.Stats().InDoubt || len(p.batches) > 0 || p.writing {
		return
	}
	for view := range p.node.Replicas() {
		if view.Raft.Stopped || view.Raft.Applied < view.Raft.Commit {
			return
		}
	}
	p.inDoubt, p.tail.lost = false, false
}

// damageTail crashes a machine, and tears its log. That takes synced writes too, if another disk is sure to have them.
func (s *nemesis) damageTail(m *machine) {
	if m.process == nil || s.cluster.hasUnretiredDeath() {
		return // A shard would wait for the dead node, until a recovery.
	}
	m.crash()
	syncs := 0
	others := s.cluster.where(func(other *machine) bool { return other != m && other.tail.lost })
	if s.cluster.fewestReplicas >= 3 && len(others) == 0 && !m.disk.MayHaveLostWrites() {
		syncs = min(pick(s.world, 0, 1, 2, 1+s.random.IntN(8), 1+s.random.IntN(maxPast), maxPast), len(m.tail.past))
	}
	m.damage(syncs)
}

// cutPower tears the logs of most machines at once.
func (s *nemesis) cutPower() {
	for _, i := range s.random.Perm(len(s.cluster.machines)) {
		if m := s.cluster.machines[i]; s.chance(0.8) {
			s.damageTail(m)
		} else {
			m.crash()
		}
	}
}
