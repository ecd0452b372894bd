package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	fullShard = 64 << 20
	tick      = 200 * time.Millisecond
	epoch     = meta.Revision(1_800_000_000_000_000)
)

func testSettings() Settings {
	return Settings{Replicas: 3, ShardBytes: fullShard, RepairAfter: time.Minute, Balance: true}
}

// keySpace is the number of keys in a model. A shard's bytes and calls are spread evenly over its keys.
const keySpace = 1 << 40

func keyRange(start, end int64) meta.Range {
	key := func(k int64) string {
		if k%keySpace == 0 {
			return ""
		}
		return fmt.Sprintf("%010x", k)
	}
	return meta.Range{Start: key(start), End: key(end)}
}

type modelShard struct {
	Shard
	start, end int64
	next       *modelShard
	// calls is the true load, which reports blur.
	calls int
}

// model is a cluster that obeys a Planner, and calls it as the product does: on news, or when it asked to be.
type model struct {
	tb     testing.TB
	random *rand.Rand
	Cluster
	planner *Planner
	// unreliable delays, loses and refuses orders, and delays and repeats reports.
	unreliable bool

	system, first *modelShard
	byID          map[meta.ShardID]*modelShard
	lastID        meta.ShardID
	lastNode      meta.NodeID
	moving        []*modelShard
	// stored is the bytes on each node, learners included.
	stored map[meta.NodeID]int64

	orders      []Order
	reports     []Shard
	pastReports []Shard
	news        bool
	again       meta.Revision

	given      map[Kind]int
	movedBytes int64
	slowest    time.Duration
	// trace is a digest of every order given.
	trace uint64
}

// newModel has nodes in the zones named, and shards of the given sizes in a random but well spread placement.
func newModel(tb testing.TB, seed uint64, zones []string, shards int, size func(*rand.Rand) int64) *model {
	m := &model{
		tb: tb, random: rand.New(rand.NewPCG(seed, 0)), Cluster: Cluster{Now: epoch, Settings: testSettings()},
		byID: map[meta.ShardID]*modelShard{}, stored: map[meta.NodeID]int64{}, given: map[Kind]int{},
	}
	for _, zone := range zones {
		m.addNode(zone)
	}
	m.system = m.found(0, keySpace, 0)
	link, width := &m.first, keySpace/int64(shards)
	for i := range int64(shards) {
		end := (i + 1) * width
		if i == int64(shards)-1 {
			end = keySpace
		}
		*link = m.found(i*width, end, size(m.random))
		link = &(*link).next
	}
	m.restartPlanner()
	return m
}

func (m *model) addNode(zone string) {
	m.lastNode++
	m.Nodes, m.news = append(m.Nodes, Node{ID: m.lastNode, Zone: zone}), true
}

// found puts replicas on three nodes that follow each other's zones, if the zones take turns.
func (m *model) found(start, end, bytes int64) *modelShard {
	m.lastID++
	s := &modelShard{start: start, end: end}
	s.ID, s.Range, s.Generation, s.Pinned, s.Bytes = m.lastID, keyRange(start, end), 1, true, bytes
	for i := range 3 {
		n := m.Nodes[m.random.IntN(len(m.Nodes)/3)*3+i].ID
		s.Voters = append(s.Voters, meta.NewReplicaID(1, n))
		m.stored[n] += bytes
	}
	s.Leader, m.byID[s.ID] = s.Voters[m.random.IntN(3)].Node(), s
	return s
}

func (m *model) users(yield func(*modelShard) bool) {
	for s := m.first; s != nil; s = s.next {
		if !yield(s) {
			return
		}
	}
}

func (m *model) shards(yield func(*modelShard) bool) {
	if yield(m.system) {
		m.users(yield)
	}
}

func (m *model) node(id meta.NodeID) *Node {
	if i, found := slices.BinarySearchFunc(m.Nodes, id, func(n Node, id meta.NodeID) int { return int(n.ID) - int(id) }); found {
		return &m.Nodes[i]
	}
	return &Node{DownFor: time.Hour}
}

func (m *model) up(id meta.ReplicaID) bool { return m.node(id.Node()).DownFor == 0 }

// spare is how many more voters can fail, or negative without a majority.
func (m *model) spare(voters []meta.ReplicaID) int {
	spare := -(len(voters)/2 + 1)
	for _, id := range voters {
		if m.up(id) {
			spare++
		}
	}
	return spare
}

func (m *model) available(s *modelShard) bool {
	return m.spare(s.Voters) >= 0 && (s.Outgoing == nil || m.spare(s.Outgoing) >= 0)
}

func (m *model) chance(percent int) bool { return m.unreliable && m.random.IntN(100) < percent }

func (m *model) report(s *modelShard) {
	if m.available(s) {
		s.Load = s.calls * (85 + m.random.IntN(31)) / 100
		m.reports = append(m.reports, s.Shard)
	}
}

func (m *model) restartPlanner() {
	m.planner, m.reports, m.news = NewPlanner(), nil, true
	for i := range m.Nodes {
		m.Nodes[i].Reported = false
	}
	for s := range m.shards {
		m.report(s)
	}
}

// setDown stops or starts nodes, and holds the elections that follow.
func (m *model) setDown(down bool, ids ...meta.NodeID) {
	for _, id := range ids {
		if m.node(id).DownFor = 0; down {
			m.node(id).DownFor = 1
		}
	}
	m.news = true
	for s := range m.shards {
		if !m.available(s) {
			s.Leader = 0
		} else if m.node(s.Leader).DownFor > 0 {
			up := slices.DeleteFunc(slices.Clone(s.Voters), func(id meta.ReplicaID) bool { return !m.up(id) })
			m.elect(s, up[m.random.IntN(len(up))].Node())
		}
	}
}

func (m *model) elect(s *modelShard, leader meta.NodeID) {
	s.Leader, s.Term = leader, s.Term+1
	m.report(s)
}

// step runs one tick, and reports whether anything is left to happen.
func (m *model) step() bool {
	m.Now = m.Now.Add(tick)
	m.moving = slices.DeleteFunc(m.moving, func(s *modelShard) bool { return m.continueMove(s) })
	m.orders = slices.DeleteFunc(m.orders, func(o Order) bool {
		late := m.chance(40)
		if !late && !m.chance(5) {
			m.obey(o)
		}
		return !late
	})
	m.deliverReports()
	m.updateNodes()
	if m.news || m.again != 0 && m.Now >= m.again {
		m.plan()
	}
	return m.news || m.again != 0 || len(m.orders)+len(m.reports)+len(m.moving) > 0
}

func (m *model) deliverReports() {
	due := len(m.reports)
	if m.chance(30) {
		due = m.random.IntN(due + 1)
	}
	for _, report := range m.reports[:due] {
		m.planner.Learn(report)
		if m.news = true; m.chance(20) {
			m.pastReports = append(m.pastReports, report)
		}
	}
	m.reports = m.reports[due:]
	if len(m.pastReports) > 0 && m.chance(50) && len(m.reports) == 0 && m.news {
		old := m.pastReports[m.random.IntN(len(m.pastReports))]
		if s := m.byID[old.ID]; s == nil || s.Generation > old.Generation || s.Term > old.Term {
			m.planner.Learn(old)
		}
	}
}

func (m *model) updateNodes() {
	for i := range m.Nodes {
		n := &m.Nodes[i]
		was := *n
		if n.Capacity > 0 {
			n.Free = n.Capacity - m.stored[n.ID]
		}
		n.Reported = n.Reported || n.DownFor == 0 && len(m.reports) == 0
		if m.news = m.news || *n != was; n.DownFor > 0 {
			n.DownFor += tick
		}
	}
}

func (m *model) plan() {
	began := time.Now()
	plan := m.planner.Plan(m.Cluster)
	m.slowest = max(m.slowest, time.Since(began))
	if m.news, m.again = false, 0; plan.Again > 0 {
		m.again = m.Now.Add(plan.Again)
	}
	for _, o := range plan.Orders {
		m.checkOrder(o)
		m.given[o.Kind]++
		m.trace = m.trace*31 + uint64(o.Shard)<<24 + uint64(o.From)<<12 + uint64(o.To)
	}
	m.orders = append(m.orders, plan.Orders...)
	for _, id := range plan.Retire {
		m.checkRetirement(id)
		m.Nodes, m.news = slices.DeleteFunc(m.Nodes, func(n Node) bool { return n.ID == id }), true
	}
}

func (m *model) run(d time.Duration) {
	for range d / tick {
		m.step()
	}
}

// settle runs until the planner is silent, and checks that it had nothing more to say.
func (m *model) settle() {
	m.tb.Helper()
	for deadline := m.Now.Add(2 * time.Hour); m.step(); {
		if m.Now > deadline {
			m.tb.Fatalf("no end of orders: %v so far, and now %+v", m.given, m.orders)
		}
	}
	m.Now = m.Now.Add(time.Hour)
	if plan := m.planner.Plan(m.Cluster); len(plan.Orders) > 0 || plan.Again != 0 {
		m.tb.Fatalf("the planner asked for no further pass, but one gives %+v", plan)
	}
}
