package sim

import (
	"iter"
	"time"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// epoch is the true time at which every run starts.
const epoch meta.Revision = 1_800_000_000_000_000

// machineFaults is how slow and how frail the machines are.
type machineFaults struct {
	// Sync and Job are the longest that each usually takes. Slow is the chance that one takes up to SlowLength more.
	Sync, Job  time.Duration
	Slow       float64
	SlowLength time.Duration
	// CrashInJob is the chance of a crash at a job's synced write. Unsynced ones, which are many, have a tenth of it.
	CrashInJob float64
	// Fail is the chance that a write of the log or a sync fails, which ends the process.
	Fail     float64
	Downtime time.Duration
	// Evict is the chance that a job finds the cache empty. The cache itself cannot be made small enough to fill.
	Evict float64
	// Skew is how far a wall clock may be off from the start.
	Skew time.Duration
	// SoundClocks says that all the wall clocks but one agree and keep time, apart from leaps that are soon corrected.
	SoundClocks bool
}

// machine is what outlives a node's crashes: its disk and its wall clock.
type machine struct {
	*world
	id             meta.NodeID
	zone           string
	faults         machineFaults
	limits         node.Limits
	observer       *observer
	send           func(from meta.NodeID, frame node.PeerFrame)
	crashed        func(meta.NodeID)
	learnt         func(*wire.Cluster)
	newCoordinator func(*process) *client

	disk         *memdb.Engine
	capacity     int64
	stalledUntil time.Duration
	filledUntil  time.Duration
	tail         tail
	// inDoubt lasts from damage to the log until the node has got over it.
	inDoubt bool
	// everDamaged says that the disk may have lost synced writes at some time.
	everDamaged bool
	// failing says that the next write of the log or sync fails.
	failing bool
	skew    time.Duration
	// A script may hold back every sync, or every job, for as long as it likes.
	syncsHeld, jobsHeld bool
	// reading, if a script sets it, is what the disk says of itself.
	reading *store.Space
	// process is nil while the node is down or starting.
	process  *process
	starting bool

	// A machine runs from when it is admitted until it is gone, by its death or because it is retired.
	admitted, leaving, retired, gone bool
}

// largeDisk is a capacity that never fills. A smaller disk reports that it is full, but still takes writes.
const largeDisk = 1 << 30

func (m *machine) stays() bool { return m.admitted && !m.leaving && !m.gone }

func (m *machine) member() *wire.Member { return &wire.Member{Id: uint32(m.id), Zone: m.zone} }

func (m *machine) admit(record *wire.Cluster, founders []meta.NodeID) {
	node.Admit(store.New(m.disk, 0), &wire.Identity{ClusterId: record.Id, Node: uint32(m.id)}, record, founders)
	m.admitted = true
}

func (m *machine) freeBytes() int64 {
	free := m.capacity
	if m.capacity != largeDisk {
		for _, value := range stored(m.disk, store.Span{Start: []byte{userTag}, End: []byte{userTag + 1}}) {
			free -= int64(len(value))
		}
	}
	return max(free, 0)
}

// space is what the disk reports of itself. It has a reserve only while the disk is filled, since the small disks that
// test placement would otherwise refuse writes.
func (m *machine) space() store.Space {
	if m.reading != nil {
		return *m.reading
	}
	if m.now < m.filledUntil {
		return store.Space{Free: m.capacity / 4, Capacity: m.capacity, Reserve: m.capacity / 2}
	}
	return store.Space{Free: m.freeBytes(), Capacity: m.capacity}
}

// fill has another program take most of the disk for a while.
func (m *machine) fill(length time.Duration) {
	m.everFilled = true
	m.filledUntil = m.now + length
	if m.process != nil {
		m.process.gauge()
	}
}

func (m *machine) String() string { return m.id.String() }

func (m *machine) wall() meta.Time { return trueTime(m.now + m.skew) }

// trueTime is what a right clock shows so long into a run.
func trueTime(at time.Duration) meta.Time { return meta.Time(epoch).Add(at) }

// start does what a server does: it takes a new incarnation, waits briefly for the wall clock, and opens the node.
func (m *machine) start() {
	if m.process != nil || m.starting || !m.admitted || m.gone {
		return
	}
	m.starting = true
	engine := &observedEngine{Engine: m.disk, world: m.world, observer: m.observer, crashInJob: m.faults.CrashInJob}
	st := store.New(engine, 0)
	identity := st.Identity()
	m.tail.begin(m.disk)
	peer.CountStart(identity, 0, st.MayHaveLostWrites())
	identity.Starts = nil // They are random, and for the servers alone.
	st.SaveIdentity(identity)
	m.after(node.OpenWait(st, m.wall()), func() {
		if m.gone {
			return
		}
		m.logf("%v starts, incarnation %d", m.id, identity.Incarnation)
		m.process = openProcess(m, engine, st)
		m.starting = false
	})
}

// crash kills the node, loses a random part of its unsynced writes, and schedules its restart.
func (m *machine) crash() {
	if m.process == nil {
		return
	}
	m.process.end()
	m.process = nil
	lost := m.disk.Crash(m.random)
	m.logf("%v crashes, and loses %d commits", m.id, lost)
	m.stats[Crashes]++
	m.stats[LostCommits] += lost
	m.crashed(m.id)
	m.after(m.upTo(m.faults.Downtime), m.start)
}

func (m *machine) stopForGood() {
	m.gone = true
	m.crash()
}

// drain has the node hand over its leaderships, and restarts it once that is done or the timeout has passed.
func (m *machine) drain(timeout time.Duration, done func(handedOver bool)) {
	p, deadline := m.process, m.now+timeout
	p.post(p.node.Drain)
	var look func()
	look = func() {
		switch handedOver := !p.ended && p.node.Status().ToHandOver == 0; {
		case p.ended:
			done(false)
		case handedOver || m.now > deadline:
			m.stats[Drains]++
			m.disk.Sync()
			m.crash()
			done(handedOver)
		default:
			m.after(50*ms, look)
		}
	}
	m.after(50*ms, look)
}

func (m *machine) pause(length time.Duration) {
	if p := m.process; p != nil {
		p.paused = true
		m.after(length, p.resume)
	}
}

// repair ends the machine's faults. A wrong clock stays wrong.
func (m *machine) repair() {
	m.stalledUntil = 0
	m.failing = false
	if m.everFilled {
		m.fill(0) // Even if the space has come back already, the node may not have read its disk since.
	}
	if m.process != nil {
		m.process.resume()
	}
	m.start()
}

// reportRefusal tells the node that a peer's port has refused a connection.
func (m *machine) reportRefusal(by meta.NodeID) {
	if p := m.process; p != nil && by != m.id {
		p.post(func() {
			m.logf("%v is refused by %v", m.id, by)
			p.node.Refused(by)
		})
	}
}

func (m *machine) views() iter.Seq[node.ReplicaView] {
	if m.process == nil {
		return func(func(node.ReplicaView) bool) {}
	}
	return m.process.node.Replicas()
}

func (m *machine) hasQuiescedReplica() bool {
	for view := range m.views() {
		if view.Quiesced && view.Address.Shard != meta.SystemShard {
			return true
		}
	}
	return false
}

// duration is how long a sync or a job takes this time.
func (m *machine) duration(usual time.Duration) time.Duration {
	if m.faultChance(m.faults.Slow) {
		return m.between(0, m.faults.SlowLength)
	}
	return m.upTo(usual)
}
