package placement

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/short"
)

var seeds = flag.Uint64("seeds", 150, "how many random histories TestRandomHistories runs")

// inTurn gives nodes the zones a, b, c and so on, in turn.
func inTurn(nodes, zones int) []string {
	names := make([]string, nodes)
	for i := range names {
		names[i] = string(rune('a' + i%zones))
	}
	return names
}

func anySize(random *rand.Rand) int64   { return random.Int64N(fullShard) }
func usualSize(random *rand.Rand) int64 { return fullShard/2 + random.Int64N(fullShard/2) }
func noSize(*rand.Rand) int64           { return 0 }

func TestRandomHistories(t *testing.T) {
	for seed := range short.AtMost(*seeds, 10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := randomHistory(t, seed)
			m.checkRepaired()
			m.checkSizes()
			m.checkEven()
		})
	}
}

func TestSameHistorySameOrders(t *testing.T) {
	for seed := range uint64(10) {
		if a, b := randomHistory(t, seed), randomHistory(t, seed); a.trace != b.trace || a.Now != b.Now {
			t.Errorf("seed %d gave %v and then %v", seed, a.given, b.given)
		}
	}
}

func randomHistory(t *testing.T, seed uint64) *model {
	shape := rand.New(rand.NewPCG(seed, 1))
	zones := 1 + shape.IntN(4)
	m := newModel(t, seed, inTurn(3+shape.IntN(10), zones), 1+shape.IntN(1<<shape.IntN(8)), anySize)
	m.unreliable, m.Settings.RepairAfter = true, 10*time.Second
	for s := range m.users {
		s.Pinned = m.chance(50)
	}
	m.restartPlanner()
	for range 12 {
		m.upset(zones)
		m.run(time.Duration(m.random.IntN(15_000)) * time.Millisecond)
	}

	for i, n := range m.Nodes {
		m.Nodes[i].Draining = false
		m.setDown(false, n.ID)
	}
	for m.staying() < m.Settings.Replicas {
		m.addNode("a")
	}
	m.runNoisily(time.Minute)
	m.settle()
	for s := range m.users {
		s.calls = 0
		m.report(s)
	}
	m.settle()
	return m
}

func (m *model) staying() (count int) {
	for _, n := range m.Nodes {
		if !n.Leaving {
			count++
		}
	}
	return count
}

func (m *model) upset(zones int) {
	n := &m.Nodes[m.random.IntN(len(m.Nodes))]
	m.news = true
	switch m.random.IntN(10) {
	case 0:
		m.addNode(inTurn(zones, zones)[m.random.IntN(zones)])
	case 1, 2:
		m.setDown(n.DownFor == 0, n.ID)
	case 3:
		n.Leaving = n.Leaving || m.staying() > m.Settings.Replicas
	case 4:
		n.Draining = !n.Draining
	case 5:
		m.Settings.Replicas = 1 + 2*m.random.IntN(3)
	case 6:
		m.restartPlanner()
	case 7:
		m.changeSome(func(s *modelShard) { m.resize(s, s.Bytes*m.random.Int64N(9)/4) })
	case 8:
		m.changeSome(func(s *modelShard) { s.calls, s.LoadDivisible = m.random.IntN(1<<m.random.IntN(16)), m.chance(70) })
	case 9:
		m.changeSome(func(s *modelShard) { s.Generation, s.HeldUntil = s.Generation+1, m.Now.Add(time.Minute) })
	}
}

func (m *model) changeSome(change func(*modelShard)) {
	for s := range m.users {
		if m.chance(30) && m.available(s) {
			change(s)
			m.report(s)
		}
	}
}

// runNoisily has every shard's load reported afresh each second.
func (m *model) runNoisily(d time.Duration) {
	for range d / time.Second {
		for s := range m.users {
			if s.calls > 0 {
				m.report(s)
			}
		}
		m.run(time.Second)
	}
}

func (m *model) checkRepaired() {
	m.tb.Helper()
	for _, n := range m.Nodes {
		if n.Leaving {
			m.tb.Errorf("%v was never retired", n.ID)
		}
	}
	for s := range m.shards {
		if len(s.Voters) != m.Settings.Replicas || m.spare(s.Voters) != (m.Settings.Replicas-1)/2 {
			m.tb.Fatalf("%+v does not have %d live replicas", s.Shard, m.Settings.Replicas)
		}
		if m.crowding(s.Voters) == 0 {
			continue
		}
		for _, n := range m.Nodes {
			for i := range s.Voters {
				if _, held := s.ReplicaOn(n.ID); !held && n.DownFor == 0 &&
					m.crowding(slices.Replace(slices.Clone(s.Voters), i, i+1, meta.NewReplicaID(1, n.ID))) < m.crowding(s.Voters) {
					m.tb.Fatalf("%+v would be better spread with %v", s.Shard, n.ID)
				}
			}
		}
	}
}

func (m *model) checkSizes() {
	m.tb.Helper()
	for s := range m.users {
		if s.Bytes > fullShard || s.next != nil && !s.next.Pinned && s.Bytes+s.next.Bytes < fullShard/smallPart {
			m.tb.Errorf("%+v should have been split or merged", s.Shard)
		}
	}
}

type holdings struct{ replicas, leaders, bytes, calls map[meta.NodeID]float64 }

// holdings counts for the live nodes of a zone, or of all zones if it is "".
func (m *model) holdings(zone string) holdings {
	zeros := map[meta.NodeID]float64{}
	for _, n := range m.Nodes {
		if n.DownFor == 0 && (zone == "" || n.Zone == zone) {
			zeros[n.ID] = 0
		}
	}
	h := holdings{maps.Clone(zeros), maps.Clone(zeros), maps.Clone(zeros), maps.Clone(zeros)}
	for s := range m.users {
		for _, id := range s.Voters {
			if _, counted := zeros[id.Node()]; counted {
				h.replicas[id.Node()]++
				h.bytes[id.Node()] += float64(s.Bytes)
			}
		}
		if _, counted := zeros[s.Leader]; counted {
			h.leaders[s.Leader]++
			h.calls[s.Leader] += float64(s.calls)
		}
	}
	return h
}

func (m *model) checkEven() {
	m.tb.Helper()
	for _, zone := range inTurn(4, 4) {
		h := m.holdings(zone)
		m.checkNear("replicas in zone "+zone, h.replicas, 0.1, 1)
		m.checkNear("bytes in zone "+zone, h.bytes, 0.15, 2*fullShard)
	}
	m.checkNear("leaders", m.holdings("").leaders, 0.1, 1)
}

// checkNear wants every amount within a part of their mean, or else within the slack.
func (m *model) checkNear(what string, amounts map[meta.NodeID]float64, part, slack float64) {
	m.tb.Helper()
	mean := 0.0
	for _, amount := range amounts {
		mean += amount
	}
	mean /= float64(len(amounts))
	for _, amount := range amounts {
		if math.Abs(amount-mean) > max(part*mean, slack) {
			m.tb.Errorf("%s are uneven: %v", what, amounts)
			return
		}
	}
}
