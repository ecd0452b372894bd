package sim

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store/memdb"
)

// cluster is the machines and the network between them.
type cluster struct {
	*world
	scenario scenario
	// machines is in order of id, from 1.
	machines []*machine
	network  *network
	observer *observer
	// record is the newest copy that any node has had.
	record *wire.Cluster
	// replicas is what the setting is or is about to be, and fewestReplicas the lowest that it has been.
	replicas, fewestReplicas int
}

func newCluster(w *world, s scenario) *cluster {
	c := &cluster{world: w, scenario: s, replicas: s.Replicas, fewestReplicas: s.Replicas, observer: newObserver(w, s.Settings.History)}
	c.network = &network{world: w, faults: s.Network, paths: map[direction]*path{}, deliver: c.deliver, sent: c.observer.sent}
	c.observer.copies = &copyChecker{observer: c.observer, machine: c.machine}
	for range s.Nodes {
		c.addMachine()
	}
	c.found()
	c.observer.etcd = s.Etcd
	c.observer.clocks.sound = s.Machines.SoundClocks
	c.trackOutages()
	return c
}

// addMachine adds a machine, which has yet to be admitted to the cluster.
func (c *cluster) addMachine() *machine {
	s := c.scenario
	m := &machine{
		world: c.world, id: meta.NodeID(len(c.machines) + 1), zone: fmt.Sprint("zone ", c.random.IntN(s.Zones)),
		faults: s.Machines, limits: s.Limits, disk: memdb.New(), capacity: largeDisk, skew: c.between(-s.Machines.Skew, s.Machines.Skew),
		observer: c.observer, send: c.network.send, crashed: c.noticeCrash, learnt: c.noticeRecord, newCoordinator: c.newCoordinator,
	}
	m.tail.kept = slices.Contains(s.Faults.Kinds, damageTail)
	if c.chance(s.SmallDisks) {
		m.capacity = pick[int64](c.world, 200, 2000, 10_000)
	}
	c.machines = append(c.machines, m)
	return m
}

// found makes every machine a member, and some of them the founders.
func (c *cluster) found() {
	s := c.scenario.Settings
	c.record = &wire.Cluster{Id: "simulated", Etcd: c.scenario.Etcd, Settings: &wire.Settings{
		Replicas: uint32(c.replicas), FailureTimeoutMs: 400, ShardBytes: s.ShardBytes,
		HistoryMs: s.History.Milliseconds(), HistoryMaxMs: new(s.HistoryMax.Milliseconds()),
		RepairAfterMs: s.RepairAfter.Milliseconds(), Balance: s.Balance,
	}}
	for _, m := range c.machines {
		c.record.Members = append(c.record.Members, m.member())
	}
	var founders []meta.NodeID
	for _, i := range c.random.Perm(len(c.machines))[:c.replicas] {
		founders = append(founders, c.machines[i].id)
	}
	for _, m := range c.machines {
		m.admit(c.record, founders)
	}
}

func (c *cluster) machine(id meta.NodeID) *machine { return c.machines[id-1] }

func (c *cluster) where(wanted func(*machine) bool) []*machine {
	return slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return !wanted(m) })
}

// staying lists the members that are neither gone nor asked to go.
func (c *cluster) staying() []*machine { return c.where((*machine).stays) }

// canSpare reports whether enough nodes would stay without this one.
func (c *cluster) canSpare(m *machine) bool {
	return len(c.where(func(other *machine) bool { return other != m && other.stays() })) >= c.replicas
}

// canLose reports whether every shard is sure to keep its majority if a machine dies now.
// An earlier death counts until that node is retired.
func (c *cluster) canLose(m *machine) bool {
	return m.admitted && !m.gone && c.canSpare(m) && c.fewestReplicas >= 3 && !c.hasUnretiredDeath() && !c.observer.replicaStopped &&
		!slices.ContainsFunc(c.machines, func(other *machine) bool { return other.inDoubt })
}

// hasUnretiredDeath reports whether some node has died for good and is still a member.
func (c *cluster) hasUnretiredDeath() bool {
	return slices.ContainsFunc(c.machines, func(m *machine) bool { return m.gone && !m.retired })
}

// noticeRecord switches off the nodes that have been retired and do not find that out by themselves.
func (c *cluster) noticeRecord(record *wire.Cluster) {
	if record.Revision <= c.record.Revision {
		return
	}
	c.record = record
	for _, member := range record.Members {
		if m := c.machine(meta.NodeID(member.Id)); member.State == wire.Member_RETIRED && !m.retired {
			c.logf("%v is retired", m.id)
			c.stats[Retirements]++
			m.retired = true
			c.after(c.upTo(2*time.Second), m.stopForGood)
		}
	}
}

func (c *cluster) startAll() {
	for _, m := range c.machines {
		c.after(c.upTo(100*ms), m.start)
	}
}

// repair ends the faults of every machine.
func (c *cluster) repair() {
	for _, m := range c.machines {
		m.repair()
	}
	c.makeRoom()
}

// makeRoom replaces small disks until every shard has enough nodes to go to.
func (c *cluster) makeRoom() {
	for _, m := range c.staying() {
		if roomy := c.where(func(m *machine) bool { return m.stays() && m.capacity == largeDisk }); len(roomy) < c.replicas {
			m.capacity = largeDisk
		}
	}
}

// shutDown stops every node in good order.
func (c *cluster) shutDown() {
	for _, m := range c.staying() {
		m.process.node.Close()
		if err := m.disk.Close(); err != nil {
			failf("%v: %v", m.id, err)
		}
	}
}

// release frees what the garbage collector cannot.
func (c *cluster) release() {
	for _, m := range c.machines {
		if m.process != nil {
			m.process.end()
		}
	}
}

func (c *cluster) deliver(to meta.NodeID, frame *wire.Frame) {
	if p := c.machine(to).process; p != nil {
		p.receive(frame)
	}
}

// noticeCrash tells some peers, as a killed process's closed port would. After a power cut nobody is told.
func (c *cluster) noticeCrash(id meta.NodeID) {
	share := pick(c.world, 0, 0.5, 1)
	for _, m := range c.machines {
		if c.chance(share) {
			c.after(c.upTo(50*ms), func() { m.reportRefusal(id) })
		}
	}
}

// dial connects a client's link to a node, or breaks it.
func (c *cluster) dial(id meta.NodeID, l *link) {
	p := c.machine(id).process
	if p == nil {
		l.breakAfter(c.upTo(20 * ms))
		return
	}
	p.accept(l)
}

// views yields the replicas of every node that is running.
func (c *cluster) views() iter.Seq[node.ReplicaView] {
	return func(yield func(node.ReplicaView) bool) {
		for _, m := range c.machines {
			for view := range m.views() {
				if !yield(view) {
					return
				}
			}
		}
	}
}

// descriptors lists the descriptor of each running replica that has data.
func (c *cluster) descriptors() (all []meta.Descriptor) {
	for view := range c.views() {
		if view.Descriptor.ID != 0 {
			all = append(all, view.Descriptor)
		}
	}
	return all
}
