package sim

import (
	"time"

	"github.com/shardd/shardd/internal/wire"
)

// clusterChange is a change to the cluster's members or settings.
type clusterChange string

const (
	join         clusterChange = "join"
	decommission clusterChange = "decommission"
	setReplicas  clusterChange = "set replicas"
)

func drawClusterChanges(w *world) (changes []clusterChange) {
	for _, kind := range []clusterChange{join, decommission, setReplicas} {
		if w.chance(0.25) {
			changes = append(changes, kind)
		}
	}
	return changes
}

// maxMachines keeps a run quick.
const maxMachines = 8

// changeCluster makes random changes, each to its end before the next, and never leaves a shard too few nodes.
func (o *operator) changeCluster(c *client, changes []clusterChange) {
	o.repeat(func() time.Duration { return o.between(0, 4*time.Second) }, func(done func()) {
		if !o.stormy {
			return
		}
		switch pick(o.world, changes...) {
		case join:
			o.join(c, done)
		case decommission:
			o.decommission(c, done)
		case setReplicas:
			o.setReplicas(c, done)
		}
	})
}

// editUntilDone makes a change that does no harm if it is made twice.
func (o *operator) editUntilDone(c *client, edit func(*wire.Cluster), done func(*wire.Cluster)) {
	o.editRecord(c, edit, func(record *wire.Cluster, _ error) {
		if record == nil {
			o.editUntilDone(c, edit, done)
		} else {
			done(record)
		}
	})
}

func (o *operator) join(c *client, done func()) {
	if len(o.cluster.machines) == maxMachines {
		done()
		return
	}
	m := o.cluster.addMachine()
	o.logf("%v asks to join", m.id)
	o.editUntilDone(c, func(record *wire.Cluster) {
		if len(record.Members) < int(m.id) {
			record.Members = append(record.Members, m.member())
		}
	}, func(record *wire.Cluster) {
		o.stats[Joins]++
		m.admit(record, nil)
		o.after(o.upTo(time.Second), m.start)
		done()
	})
}

func (o *operator) decommission(c *client, done func()) {
	m := pick(o.world, o.cluster.machines...)
	if dead := o.cluster.where(func(m *machine) bool { return m.gone && !m.leaving }); len(dead) > 0 {
		m = dead[0]
	}
	if m.leaving || !o.cluster.canSpare(m) {
		done()
		return
	}
	o.logf("%v is asked to leave", m.id)
	m.leaving = true
	o.editUntilDone(c, func(record *wire.Cluster) {
		if member := record.Members[m.id-1]; member.State == wire.Member_ACTIVE {
			member.State = wire.Member_LEAVING
		}
	}, func(*wire.Cluster) { done() })
}

func (o *operator) setReplicas(c *client, done func()) {
	// On the way down to one, a shard that has yet to notice a death may give up the live replica that it needs.
	replicas := pick(o.world, 1, 3, 3, 5)
	if replicas == o.cluster.replicas || replicas > len(o.cluster.staying()) || replicas < 3 && o.cluster.hasUnretiredDeath() {
		done()
		return
	}
	o.logf("shards are to have %d replicas", replicas)
	o.cluster.replicas = replicas
	o.cluster.fewestReplicas = min(o.cluster.fewestReplicas, replicas)
	o.editUntilDone(c, func(record *wire.Cluster) { record.Settings.Replicas = uint32(replicas) }, func(*wire.Cluster) {
		o.stats[ReplicaSettings]++
		done()
	})
}
