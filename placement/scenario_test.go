package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/short"
)

func settledModel(tb testing.TB, zones []string, shards int, size func(*rand.Rand) int64) *model {
	m := newModel(tb, 1, zones, shards, size)
	m.settle()
	m.forget()
	return m
}

func (m *model) forget() { m.given, m.movedBytes = map[Kind]int{}, 0 }

func (m *model) want(kind Kind, least, most int) {
	m.tb.Helper()
	if given := m.given[kind]; given < least || given > most {
		m.tb.Errorf("%d orders of kind %d, want %d to %d; all orders: %v", given, kind, least, most, m.given)
	}
}

// A disturbance changes a settled cluster of 300 nodes in three zones.
// What it returns tells, once the cluster has settled again, the least that could have moved.
var disturbances = map[string]func(m *model) (leastBytes func() int64){
	"add30":          func(m *model) func() int64 { return m.grow(inTurn(30, 3)) },
	"add30ToOneZone": func(m *model) func() int64 { return m.grow(inTurn(30, 1)) },
	"lose10InOneZone": func(m *model) func() int64 {
		var lost []meta.NodeID
		for i := range 10 {
			lost = append(lost, m.Nodes[3*i].ID)
		}
		least := m.storedOn(lost)
		m.setDown(true, lost...)
		return func() int64 { return least }
	},
}

// grow returns what the new nodes need to come within a tenth of the others in their zones.
func (m *model) grow(zones []string) func() int64 {
	for _, zone := range zones {
		m.addNode(zone)
	}
	return func() (least int64) {
		for _, zone := range zones {
			nodes := slices.Collect(maps.Keys(m.holdings(zone).bytes))
			least += m.storedOn(nodes) / int64(len(nodes)) * 9 / 10
		}
		return least
	}
}

func (m *model) storedOn(nodes []meta.NodeID) (bytes int64) {
	for _, id := range nodes {
		bytes += m.stored[id]
	}
	return bytes
}

// recoverFrom returns the bytes moved over the least possible.
func recoverFrom(tb testing.TB, disturb func(*model) func() int64, shards int) (m *model, ratio float64) {
	m = settledModel(tb, inTurn(300, 3), shards, usualSize)
	m.Settings.RepairAfter = 5 * time.Second
	least := disturb(m)
	m.settle()
	m.checkEven()
	if ratio = float64(m.movedBytes) / float64(least()); ratio > 1.3 {
		tb.Errorf("moved %.2f times the least possible", ratio)
	}
	return m, ratio
}

func TestMovesLittleData(t *testing.T) {
	short.Skip(t)
	for name, disturb := range disturbances {
		t.Run(name, func(t *testing.T) {
			m, ratio := recoverFrom(t, disturb, 6000)
			m.checkRepaired()
			t.Logf("moved %.3f times the least possible; orders: %v", ratio, m.given)
		})
	}
}

func BenchmarkRecovery(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(disturbances)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				m, ratio := recoverFrom(b, disturbances[name], 100_000)
				b.ReportMetric(ratio, "moved/least")
				b.ReportMetric(float64(m.slowest.Milliseconds()), "ms/slowest-pass")
			}
		})
	}
}

// BenchmarkPass times the first pass after a change, over 300 nodes and 100,000 shards.
func BenchmarkPass(b *testing.B) {
	for _, c := range []struct {
		name   string
		size   func(*rand.Rand) int64
		change func(*model)
	}{
		{"randomPlacement", usualSize, func(*model) {}},
		{"add30", noSize, func(m *model) { m.grow(inTurn(30, 3)) }},
		{"double", anySize, func(m *model) { m.grow(inTurn(300, 3)) }},
		{"fiveReplicas", noSize, func(m *model) { m.Settings.Replicas = 5 }},
		{"loseZone", noSize, func(m *model) {
			for i := range 100 {
				m.setDown(true, m.Nodes[3*i].ID)
			}
		}},
		{"mergeAll", noSize, func(m *model) {
			for s := range m.users {
				s.Pinned = false
			}
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			m := newModel(b, 1, inTurn(300, 3), 100_000, c.size)
			c.change(m)
			var plan Plan
			for b.Loop() {
				b.StopTimer()
				m.restartPlanner()
				m.deliverReports()
				m.updateNodes()
				m.planner.Plan(Cluster{Now: m.Now.Add(-time.Hour), Settings: m.Settings}) // So that no rule waits for time to pass.
				m.Settings.RepairAfter = tick
				b.StartTimer()
				plan = m.planner.Plan(m.Cluster)
			}
			b.ReportMetric(float64(len(plan.Orders)), "orders")
		})
	}
}

func TestGrowThenShrink(t *testing.T) {
	short.Skip(t)
	for _, shards := range []int{1, 2, 7, 16, 64, 1000} {
		t.Run(fmt.Sprint(shards), func(t *testing.T) {
			m := settledModel(t, inTurn(3, 1), shards, anySize)
			m.grow(inTurn(3, 1))
			m.settle()
			m.checkEven()
			m.want(Move, shards*3/2*9/10, shards*2+1)

			m.setDown(true, 2)
			m.node(1).Leaving, m.node(5).Leaving = true, true
			m.settle()
			m.checkRepaired()
			m.checkEven()
		})
	}
}

func TestZoneLostAndBack(t *testing.T) {
	m := settledModel(t, inTurn(9, 3), 90, usualSize)
	for _, down := range []bool{true, false} {
		m.forget()
		m.setDown(down, 1, 4, 7)
		m.settle()
		m.checkRepaired()
		m.checkEven()
		m.want(Move, 91, 110)
	}
}

func TestReplacingANodeMovesItsDataOnce(t *testing.T) {
	m := settledModel(t, inTurn(6, 1), 200, usualSize)
	held := int(m.holdings("").replicas[1])
	m.node(1).Leaving = true
	m.addNode("a")
	m.settle()
	m.checkRepaired()
	m.want(Move, held, held*11/10)
}

func TestRollingRestartMovesNoData(t *testing.T) {
	m := newModel(t, 1, inTurn(6, 1), 100, anySize)
	for s := range m.users {
		s.calls = 500
	}
	m.runNoisily(2 * time.Minute)
	m.forget()
	for _, n := range m.Nodes {
		m.setDown(true, n.ID)
		m.runNoisily(30 * time.Second)
		m.setDown(false, n.ID)
		m.runNoisily(2 * time.Second)
	}
	m.settle()
	m.want(Move, 0, 0)
	m.checkNear("leaders", m.holdings("").leaders, 0.1, 1)
}

func TestNoiseAndGrowthComeToRest(t *testing.T) {
	for seed := range uint64(20) {
		m := newModel(t, seed, inTurn(6, 1), 2+3*int(seed), func(random *rand.Rand) int64 { return anySize(random) / 2 })
		for s := range m.users {
			s.calls = m.random.IntN(5000)
		}
		m.runNoisily(5 * time.Minute)
		m.forget()
		for range 10 {
			for s := range m.users {
				m.resize(s, s.Bytes+s.Bytes*m.random.Int64N(10)/1000)
			}
			m.runNoisily(30 * time.Second)
		}
		// An extreme of the noise may still find a real gain now and then. A cycle would give hundreds.
		m.want(Move, 0, 2)
		m.want(Transfer, 0, 4)
	}
}

func TestHotShardSpreadsOutAndMergesBack(t *testing.T) {
	m := settledModel(t, inTurn(6, 1), 1, noSize)
	m.first.calls, m.first.LoadDivisible = 100_000, true
	m.runNoisily(3 * time.Minute)
	m.checkNear("calls", m.holdings("").calls, 0.5, 0)
	m.want(SplitByLoad, 9, 15)
	m.want(Merge, 0, 0)

	for s := range m.users {
		s.calls = 0
		m.report(s)
	}
	m.settle()
	if m.first.next != nil {
		t.Errorf("%+v is still split", m.first.Shard)
	}
}

func TestKeysInOrderTakeTurnsOnTheNodes(t *testing.T) {
	m := settledModel(t, inTurn(3, 1), 1, noSize)
	led := map[meta.NodeID]float64{}
	for range 150 {
		for s := range m.users {
			if s.calls, s.LoadDivisible = 0, true; s.next == nil {
				s.calls = 50_000
				led[s.Leader]++
			}
			m.report(s)
		}
		m.run(time.Second)
	}
	m.want(SplitByLoad, 15, 30)
	if most := slices.Max(slices.Collect(maps.Values(led))); most > 90 {
		t.Errorf("seconds that each node led the last shard: %v", led)
	}
}

func TestSmallDiskIsNeverFilled(t *testing.T) {
	m := settledModel(t, inTurn(3, 1), 100, usualSize)
	m.addNode("a")
	m.addNode("a")
	small := m.node(4)
	small.Capacity = 10 * fullShard
	m.setDown(true, 1)
	for m.step() {
		if float64(small.Free) < fullReserve*float64(small.Capacity) {
			t.Fatalf("the disk is filling up: %+v", *small)
		}
	}
	m.checkRepaired()
}

func TestNearlyFullDiskShedsJustEnough(t *testing.T) {
	m := settledModel(t, inTurn(6, 1), 200, usualSize)
	full := m.node(1)
	full.Capacity = m.stored[1] + fullShard
	m.settle()
	if free := float64(full.Free) / float64(full.Capacity); free < fullReserve || free > balanceReserve {
		t.Errorf("%.2f of the disk is free", free)
	}
}
