package sim

import (
	"iter"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/store/memdb"
	"github.com/shardd/shardd/internal/wire"
)

// cluster is the machines and the network between them.
type cluster struct {
	*world
	replicas int
	// machines is in order of id, from 1.
	machines []*machine
	network  *network
	watch    *watch
}

// watch is who sees every step of every node.
type watch struct {
	raft     *raftChecker
	replicas *replicaChecker
	versions ledger
	// turningPoint is told when a node begins to lead, logs a change of replicas, or notes something about a shard.
	turningPoint func(*machine)
}

func newCluster(w *world, s scenario) *cluster {
	c := &cluster{world: w, replicas: s.Replicas}
	c.watch = &watch{raft: newRaftChecker(w), versions: ledger{}}
	c.watch.replicas = &replicaChecker{world: w, versions: c.watch.versions, seen: map[appliedAt]sighting{}}
	c.network = &network{world: w, faults: s.Network, paths: map[direction]*path{}, deliver: c.deliver}
	for i := range s.Nodes {
		c.machines = append(c.machines, &machine{
			world: w, id: meta.NodeID(i + 1), faults: s.Machines, limits: s.Limits, disk: memdb.New(), watch: c.watch,
			skew: w.between(-s.Machines.Skew, s.Machines.Skew), send: c.network.send, crashed: c.noticeCrash,
		})
	}
	c.found()
	return c
}

// found makes every machine a member, and some of them the founders.
func (c *cluster) found() {
	record := &wire.Cluster{Id: "simulated", Settings: &wire.Settings{Replicas: uint32(c.replicas), FailureTimeoutMs: 400, ShardBytes: 1 << 30, HistoryMs: 1 << 40, RepairAfterMs: 1 << 40}}
	for _, m := range c.machines {
		record.Members = append(record.Members, &wire.Member{Id: uint32(m.id)})
	}
	var founders []meta.NodeID
	for _, i := range c.random.Perm(len(c.machines))[:c.replicas] {
		founders = append(founders, c.machines[i].id)
	}
	for _, m := range c.machines {
		node.Admit(store.New(m.disk, 0), &wire.Identity{ClusterId: record.Id, Node: uint32(m.id)}, record, founders)
	}
}

func (c *cluster) machine(id meta.NodeID) *machine { return c.machines[id-1] }

func (c *cluster) startAll() {
	for _, m := range c.machines {
		c.after(c.upTo(100*ms), m.start)
	}
}

func (c *cluster) repair() {
	for _, m := range c.machines {
		m.repair()
	}
}

// shutDown stops every node in good order.
func (c *cluster) shutDown() {
	for _, m := range c.machines {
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
	var nodes []*api.NodeAddress
	for _, m := range c.machines {
		nodes = append(nodes, &api.NodeAddress{Id: uint32(m.id)})
	}
	p.accept(l, nodes)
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
