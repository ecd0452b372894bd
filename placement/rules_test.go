package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// scene is a cluster for one rule's test. Its shards are 2, 3 and so on, in key order.
type scene struct {
	Cluster
	system  Shard
	shards  []Shard
	planner *Planner
}

// newScene takes a letter for each node's zone, and for each shard the digits of its nodes, the leader's first.
func newScene(zones, shards string) *scene {
	s := &scene{Cluster: Cluster{Now: epoch, Settings: testSettings()}, planner: NewPlanner()}
	for i, zone := range zones {
		s.Nodes = append(s.Nodes, Node{ID: meta.NodeID(i + 1), Zone: string(zone), Reported: true})
	}
	all := strings.Fields(shards)
	for i, nodes := range all {
		shard, width := shardOn(meta.FirstShard+meta.ShardID(i), nodes), keySpace/int64(len(all))
		if shard.Range = keyRange(int64(i)*width, int64(i+1)*width); i == len(all)-1 {
			shard.Range.End = ""
		}
		s.shards = append(s.shards, shard)
	}
	return s
}

func shardOn(id meta.ShardID, nodes string) Shard {
	shard := Shard{Descriptor: meta.Descriptor{ID: id, Generation: 1, Pinned: true}, Leader: meta.NodeID(nodes[0] - '0')}
	for _, digit := range nodes {
		shard.Voters = append(shard.Voters, meta.NewReplicaID(1, meta.NodeID(digit-'0')))
	}
	return shard
}

func (s *scene) node(id int) *Node   { return &s.Nodes[id-1] }
func (s *scene) shard(id int) *Shard { return &s.shards[id-2] }

func (s *scene) learn() {
	if s.system.ID != 0 {
		s.planner.Learn(s.system)
	}
	for _, shard := range s.shards {
		s.planner.Learn(shard)
	}
}

func (s *scene) planAfter(d time.Duration) Plan {
	s.Now = s.Now.Add(d)
	return s.planner.Plan(s.Cluster)
}

// firstPlan is the first in half a minute that does anything.
func (s *scene) firstPlan() Plan {
	s.learn()
	plan := s.planAfter(0)
	for len(plan.Orders)+len(plan.Retire) == 0 && plan.Again > 0 && s.Now.Add(plan.Again) < epoch.Add(30*time.Second) {
		plan = s.planAfter(plan.Again)
	}
	return plan
}

func describe(plan Plan) string {
	var parts []string
	for _, o := range plan.Orders {
		parts = append(parts, fmt.Sprintf("%d: ", o.Shard)+map[Kind]string{
			Move: fmt.Sprintf("%d>%d", o.From, o.To), Transfer: fmt.Sprintf("lead %d", o.To),
			SplitBySize: "split", SplitByLoad: "split hot", Merge: "merge",
		}[o.Kind])
	}
	for _, id := range plan.Retire {
		parts = append(parts, fmt.Sprintf("retire %d", id))
	}
	return strings.Join(parts, ", ")
}

type edit func(*scene)

type ruleCase struct {
	name, zones, shards string
	edits               []edit
	// want is the first plan. Alternatives are separated by " | ".
	want string
}

func checkRules(t *testing.T, cases []ruleCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(c.zones, c.shards)
			for _, edit := range c.edits {
				edit(s)
			}
			if got := describe(s.firstPlan()); !slices.Contains(strings.Split(c.want, " | "), got) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func with(edits ...edit) []edit { return edits }

func lost(n int) edit       { return func(s *scene) { s.node(n).DownFor = time.Hour } }
func down(n int) edit       { return func(s *scene) { s.node(n).DownFor = time.Second } }
func leaving(n int) edit    { return func(s *scene) { s.node(n).Leaving = true } }
func draining(n int) edit   { return func(s *scene) { s.node(n).Draining = true } }
func unreported(n int) edit { return func(s *scene) { s.node(n).Reported = false } }
func replicas(n int) edit   { return func(s *scene) { s.Settings.Replicas = n } }
func system(on string) edit { return func(s *scene) { s.system = shardOn(meta.SystemShard, on) } }
func held(id int) edit      { return func(s *scene) { s.shard(id).HeldUntil = epoch.Add(time.Hour) } }
func leaderHeld(id int) edit {
	return func(s *scene) { s.shard(id).LeaderHeldUntil = epoch.Add(time.Hour) }
}
func counting(id int) edit  { return func(s *scene) { s.shard(id).Counting = true } }
func unpinned(id int) edit  { return func(s *scene) { s.shard(id).Pinned = false } }
func divisible(id int) edit { return func(s *scene) { s.shard(id).LoadDivisible = true } }
func balanceOff(s *scene)   { s.Settings.Balance = false }
func gap(s *scene)          { s.shards[0].Range.End = "0" }

func lagging(id int, n meta.NodeID) edit {
	return func(s *scene) { s.shard(id).Lagging = []meta.NodeID{n} }
}

// free gives a node a disk of a hundred full shards.
func free(n int, percent int64) edit {
	return func(s *scene) { s.node(n).Free, s.node(n).Capacity = percent*fullShard, 100*fullShard }
}

// sizes are in hundredths of a full shard.
func sizes(percents ...int64) edit {
	return func(s *scene) {
		for i, percent := range percents {
			s.shards[i].Bytes = fullShard * percent / 100
		}
	}
}

func loads(calls ...int) edit {
	return func(s *scene) {
		for i, load := range calls {
			s.shards[i].Load = load
		}
	}
}

func moving(id int, from, to meta.NodeID) edit {
	return func(s *scene) {
		s.shard(id).Descriptor = Begin(s.shard(id).Descriptor, meta.NewReplicaID(1, from), to)
	}
}

func TestRepair(t *testing.T) {
	checkRules(t, []ruleCase{
		{"lost", "aaaa", "123", with(lost(3)), "2: 3>4"},
		{"briefly down", "aaaa", "123", with(down(3)), ""},
		{"retired", "aaaa", "129", nil, "2: 9>3"},
		{"leaving", "aaaa", "123", with(leaving(1)), "2: 1>4"},
		{"the dead before the leaving", "aaaaa", "123", with(leaving(2), lost(3)), "2: 3>4"},
		{"held, with balance off", "aaaa", "123", with(lost(3), held(2), balanceOff), "2: 3>4"},
		{"nowhere to go", "aaa", "123", with(lost(3)), ""},
		{"no majority", "aaaaa", "123", with(lost(2), lost(3)), ""},
		{"no leader", "aaaa", "123", with(lost(1)), ""},
		{"already under way", "aaaaa", "123", with(lost(3), moving(2, 3, 4)), ""},
		{"only to a fit node", "aaaaaaaaa", "123", with(lost(3), down(4), leaving(5), draining(6), unreported(7), free(8, 4)), "2: 3>9"},
		{"in the same zone", "abcabc", "123", with(lost(3)), "2: 3>6"},
		{"in another if the zone is down", "abcac", "123", with(lost(3), down(5)), "2: 3>4"},
		{"but a leaving node waits for its zone", "abcac", "123", with(leaving(3), down(5)), ""},
		{
			"system shard, then the most endangered", "aaaaaaa", "12345 12356",
			with(replicas(5), system("12345"), lost(5), lost(6)), "1: 5>7, 3: 5>4, 2: 5>7 | 1: 5>7, 3: 5>7, 2: 5>7",
		},
		{"more replicas", "abcab", "123", with(replicas(5), system("123"), balanceOff), "1: 0>4, 2: 0>4"},
		{"as many as there are nodes", "aaaa", "1234", with(replicas(5)), ""},
		{"fewer, from the crowded zone", "abcb", "1234", nil, "2: 2>0"},
		{"fewer, the dead first", "aaaaa", "12345", with(lost(4), down(5)), "2: 4>0"},
		{"not fewer while one is away", "aaaaa", "12345", with(down(5)), ""},
		{"not fewer while one lags", "aaaaa", "12345", with(lagging(2, 5)), ""},
	})
}

func TestRetire(t *testing.T) {
	checkRules(t, []ruleCase{
		{"empty", "aaaa", "123", with(system("123"), leaving(4)), "retire 4"},
		{"empty and dead", "aaaa", "123", with(system("123"), leaving(4), lost(4)), "retire 4"},
		{"a gap", "aaaa", "123", with(system("123"), leaving(4), gap), ""},
		{"system shard unknown", "aaaa", "123", with(leaving(4)), ""},
		{"holds the system shard", "aaaa", "123", with(system("124"), leaving(4)), "1: 4>3"},
		{"holds a learner", "aaaa", "123", with(system("123"), leaving(4), moving(2, 3, 4)), ""},
		{"still outgoing", "aaaa", "1234", with(system("123"), leaving(4), moving(2, 4, 0)), ""},
	})
}

func TestZonesAndDisks(t *testing.T) {
	checkRules(t, []ruleCase{
		{"a majority in one zone", "aabc", "312", nil, "2: 1>4"},
		{"the system shard too", "aabc", "134", with(system("312")), "1: 1>4"},
		{"two zones are all there is", "aabb", "123", nil, ""},
		{"held", "aabc", "123", with(held(2)), ""},
		{"leadership held", "aabc", "123", with(leaderHeld(2)), "2: 2>4"},
		{"lagging", "aabc", "123", with(lagging(2, 3)), ""},
		{"balance off", "aabc", "123", with(balanceOff), ""},
		{"no room in the zone", "aabc", "123", with(free(4, 8)), ""},
		{"a full disk sheds its largest", "aaaa", "123 234", with(sizes(50, 100), free(3, 4)), "3: 3>1"},
		{"unless all are full", "aaaa", "123", with(sizes(50), free(3, 4), free(4, 9)), ""},
		{"or it would crowd a zone", "abca", "123", with(sizes(50), free(3, 4)), ""},
		{"moves in flight count", "aaaa", "123 213", with(sizes(100, 100), lost(3), free(4, 6)), "2: 3>4"},
	})
}

func TestSplit(t *testing.T) {
	checkRules(t, []ruleCase{
		{"full", "aaa", "123", with(sizes(100)), ""},
		{"too large", "aaa", "123", with(sizes(101)), "2: split"},
		{"one key", "aaa", "123", with(sizes(300), func(s *scene) { s.shard(2).Indivisible = true }), ""},
		{"uncounted", "aaa", "123", with(sizes(101), counting(2)), ""},
		{"balance off", "aaa", "123", with(sizes(300), balanceOff), ""},
		{"a replica down", "aaa", "123", with(sizes(150), down(3)), ""},
		{"overgrown with a replica down", "aaa", "123", with(sizes(201), down(3)), "2: split"},
		{"hot", "aaa", "123", with(loads(2000), divisible(2)), "2: split hot"},
		{"hot on the only node", "a", "1", with(replicas(1), loads(50_000), divisible(2)), ""},
		{"hot on nodes that are evenly busy", "aaa", "123 231 312", with(loads(9000, 9000, 9000), divisible(2)), ""},
		{"hot beside a hotter key, with a node idle", "aaa", "123 231", with(loads(9000, 5000), divisible(3)), "3: split hot"},
		{"warm", "aaa", "123", with(loads(1900), divisible(2)), ""},
		{"one hot key", "aaa", "123", with(loads(50_000)), ""},
		{"hot but a small part", "aaa", "123 231 312", with(loads(3000, 7000, 7000), divisible(2)), ""},
	})
}

func TestMerge(t *testing.T) {
	checkRules(t, []ruleCase{
		{"small and idle", "aaa", "123 231", with(unpinned(3), sizes(15, 15)), "2: merge"},
		{"pinned", "aaa", "123 231", with(unpinned(2)), ""},
		{"too large together", "aaa", "123 231", with(unpinned(3), sizes(20, 15)), ""},
		{"in use", "aaa", "123 231", with(unpinned(3), loads(0, 200)), ""},
		{"uncounted", "aaa", "123 231", with(unpinned(3), counting(3)), ""},
		{"not neighbours", "aaa", "123 231", with(unpinned(3), gap), ""},
		{"a replica down", "aaa", "123 231", with(unpinned(3), down(3)), ""},
		{"held", "aaa", "123 231", with(unpinned(3), held(3)), ""},
		{"a shard is in one pair", "aaa", "123 231 312", with(unpinned(3), unpinned(4)), "2: merge"},
		{"the smaller moves", "aaaa", "123 234", with(unpinned(3), sizes(5, 20)), "2: 1>4"},
		{"or the larger if it must", "aaaa", "123 234", with(unpinned(3), sizes(5, 20), free(4, 8)), "3: 4>1"},
		{"within its zone", "abcabc", "123 654", with(unpinned(3), sizes(20, 5)), "3: 6>3"},
		{"aligned neighbours first", "aaaa", "124 234 342", with(unpinned(3), unpinned(4)), "3: merge"},
	})
}

func TestBalance(t *testing.T) {
	one := replicas(1)
	checkRules(t, []ruleCase{
		{"replicas", "aa", "1 1", with(one), "2: 1>2 | 3: 1>2"},
		{"within one", "aa", "1 1 2", with(one), ""},
		{"a node has not reported", "aaa", "1 1", with(one, unreported(3)), ""},
		{"held", "aa", "1 1 1", with(one, held(2), leaderHeld(4)), "3: 1>2"},
		{"not to a draining node", "aa", "1 1", with(one, draining(2)), ""},
		{"as far as zones allow", "abcc", "123 214 312 421", nil, ""},
		{"the size that evens the bytes", "aa", "1 1 1", with(one, sizes(10, 90, 50)), "3: 1>2 | 4: 1>2"},
		{"bytes, by an exchange", "aa", "1 1 2 2", with(one, sizes(100, 90, 10, 30)), "3: 1>2, 4: 2>1"},
		{"bytes that do not matter", "aa", "1 1 2 2", with(one, sizes(40, 40, 1, 1)), ""},
		{"bytes not yet counted", "aa", "1 1 2 2", with(one, sizes(100, 90, 10, 30), counting(5)), ""},
		{"load, by a transfer", "aaa", "123 123 231 312", with(loads(5000, 4000, 0, 4000)), "2: lead 2"},
		{"load, by a move", "aa", "1 1 2 2", with(one, loads(5000, 4000)), "2: 1>2"},
		{"but not while a node is away", "aaa", "1 1 2 2 3 3", with(one, loads(5000, 4000), down(3)), ""},
		{"light load", "aaa", "123 123 231 312", with(loads(500, 400)), ""},
		{"leaders", "aaa", "123 123 123", nil, "2: lead 2, 3: lead 3"},
		{"leadership held", "aaa", "123 123", with(leaderHeld(2)), "3: lead 2"},
		{"leaders with a replica lagging", "aaa", "123 123", with(lagging(2, 3), lagging(3, 3)), ""},
		{"leaders by a chain", "aaa", "12 12 23", with(replicas(2), held(2), held(3), held(4)), "4: lead 3, 2: lead 2"},
	})
}

func TestMovesInFlight(t *testing.T) {
	for _, c := range []struct {
		name, zones, shard string
		bytes              int64
		want               int
	}{
		{"tiny, from one leader", "aaaaaa", "123 ", 0, tinyMoves},
		{"full, from one leader", "aaaaaa", "123 ", fullShard, fullMoves},
		{"tiny, to one node", "aaaa", "123 213 ", 0, tinyMoves},
		{"half full, to one node", "aaaa", "123 213 ", fullShard / 2, 2 * fullMoves},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(c.zones, strings.Repeat(c.shard, 100))
			lost(3)(s)
			for i := range s.shards {
				s.shards[i].Bytes = c.bytes
			}
			orders := s.firstPlan().Orders
			if len(orders) != c.want {
				t.Errorf("%d moves, want %d", len(orders), c.want)
			}
			// A new planner sees them in the descriptors.
			for _, o := range orders {
				moving(int(o.Shard), o.From, o.To)(s)
			}
			s.planner = NewPlanner()
			if got := describe(s.firstPlan()); got != "" {
				t.Errorf("further orders: %s", got)
			}
		})
	}
}

func TestQuickOrdersAreLimited(t *testing.T) {
	if orders := newScene("aaa", strings.Repeat("123 ", 1000)).firstPlan().Orders; len(orders) != maxQuickOrdersPerNode {
		t.Errorf("%d transfers from one node, want %d", len(orders), maxQuickOrdersPerNode)
	}
}

func TestTimes(t *testing.T) {
	s := newScene("aaaaa", "123")
	var last Order
	expect := func(after time.Duration, want string, again time.Duration) {
		t.Helper()
		plan := s.planAfter(after)
		if got := describe(plan); got != want || plan.Again != again {
			t.Fatalf("got %q and again in %v, want %q and %v", got, plan.Again, want, again)
		}
		if want != "" {
			last = plan.Orders[0]
		}
	}
	s.learn()
	expect(0, "", 0)
	down(3)(s)
	expect(0, "", 59*time.Second)
	lost(3)(s)
	expect(0, "2: 3>4", orderTimeout)
	expect(time.Second, "", orderTimeout-time.Second)
	expect(orderTimeout, "2: 3>4", orderTimeout)

	s.planner.Failed(last)
	expect(0, "", firstBackoff)
	expect(firstBackoff, "2: 3>5", orderTimeout)
	s.planner.Failed(last)
	s.planner.Failed(last)
	expect(0, "", 2*firstBackoff)
	expect(2*firstBackoff, "2: 3>4", orderTimeout)

	moving(2, 3, 4)(s)
	s.learn()
	expect(0, "", 0)
}

// A new leader measures from zero, so for a moment a busy shard looks idle.
func TestLoadOutlastsATransfer(t *testing.T) {
	s := newScene("aaa", "123 123 123 231 231 231 312 312 312")
	loads(3000, 3000, 3000, 0, 0, 0, 6000)(s)
	if got := describe(s.firstPlan()); got != "2: lead 2, 5: lead 1" {
		t.Fatalf("got %q", got)
	}
	s.shard(2).Leader, s.shard(2).Term, s.shard(2).Load = 2, 1, 0
	s.learn()
	for _, o := range s.planAfter(time.Second).Orders {
		if o.To == 2 {
			t.Errorf("%+v gives node 2 more", o)
		}
	}
}

func TestAFounderThatLedEverythingMayLeadItsShardsAgain(t *testing.T) {
	s := newScene("aaa", strings.Repeat("123 ", 12))
	loads(slices.Repeat([]int{1000}, 12)...)(s)
	s.learn()
	s.planAfter(0)
	if len(s.planAfter(10*time.Second).Orders) == 0 {
		t.Fatal("the founder keeps every shard")
	}
	for _, shard := range s.shards {
		if s.planner.byID[shard.ID].relieved != 0 {
			t.Errorf("shard %d may never go back", shard.ID)
		}
	}
}

func TestANodeWithTooFewLeadersGetsOneThoughItsLoadIsUsual(t *testing.T) {
	s := newScene("aaa", strings.Repeat("123 ", 8)+strings.Repeat("231 ", 11)+strings.Repeat("312 ", 11))
	loads(slices.Concat(slices.Repeat([]int{550}, 8), slices.Repeat([]int{400}, 22))...)(s)
	if orders := s.firstPlan().Orders; len(orders) == 0 || orders[0].To != 1 {
		t.Errorf("got %+v", orders)
	}
}
