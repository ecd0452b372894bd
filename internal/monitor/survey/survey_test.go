package survey

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// shard is a report of a shard on n1 to n3, in generation 1 and term 1.
func shard(id meta.ShardID, start, end string, leader uint32, changes ...func(*api.ShardStatus)) *api.ShardStatus {
	desc := meta.Descriptor{ID: id, Range: meta.Range{Start: start, End: end}, Generation: 1, Voters: []meta.ReplicaID{1, 2, 3}}
	report := &api.ShardStatus{Route: &api.Route{Shard: desc.Proto(), Leader: leader, Term: 1}}
	for _, change := range changes {
		change(report)
	}
	return report
}

func generation(n uint32) func(*api.ShardStatus) {
	return func(s *api.ShardStatus) { s.Route.Shard.Generation = n }
}

func term(n uint64) func(*api.ShardStatus) { return func(s *api.ShardStatus) { s.Route.Term = n } }

func voters(ids ...uint64) func(*api.ShardStatus) {
	return func(s *api.ShardStatus) { s.Route.Shard.Voters = ids }
}

func TestMerge(t *testing.T) {
	type reports = map[meta.NodeID][]*api.ShardStatus
	for name, test := range map[string]struct {
		reports reports
		want    string
		raced   bool
	}{
		"a leader that reports itself": {
			reports{1: {shard(2, "", "", 2)}, 2: {shard(2, "", "", 2)}}, `2["", "")n2`, false,
		},
		"a leader that is down": {
			reports{1: {shard(2, "", "", 3)}, 2: {shard(2, "", "", 3)}}, `2["", "")n0`, true,
		},
		"a leader that has been replaced": {
			reports{1: {shard(2, "", "", 1)}, 2: {shard(2, "", "", 2, term(2))}}, `2["", "")n2`, false,
		},
		"a leader that is being replaced": {
			reports{1: {shard(2, "", "", 1)}, 2: {shard(2, "", "", 0, term(2))}}, `2["", "")n0`, true,
		},
		"a follower that has not applied a split": {
			reports{1: {shard(2, "", "m", 1, generation(2)), shard(3, "m", "", 1, generation(2))}, 2: {shard(2, "", "", 1)}},
			`2["", "m")n1 3["m", "")n1`, false,
		},
		"a leader that reported just before a split": {
			reports{1: {shard(2, "", "", 1)}, 2: {shard(2, "", "m", 1, generation(2)), shard(3, "m", "", 1, generation(2))}},
			`2["", "m")n1 3["m", "")n0`, true,
		},
		"a parent known only from before its split": {
			reports{1: {shard(2, "", "", 0)}, 2: {shard(3, "m", "", 2, generation(3)), shard(1, "", "", 2)}},
			`1["", "")n2 2["", "m")n0 3["m", "")n2`, true,
		},
		"a follower that has not applied a merge": {
			reports{1: {shard(2, "", "", 1, generation(5))}, 2: {shard(2, "", "m", 1, generation(4)), shard(3, "m", "", 0, generation(3))}},
			`2["", "")n1`, false,
		},
		"a merge that a split has undone": {
			reports{1: {shard(2, "", "m", 1, generation(6)), shard(4, "m", "", 1, generation(6))}, 2: {shard(3, "m", "", 0, generation(3))}},
			`2["", "m")n1 4["m", "")n1`, false,
		},
		"a merge between two pages": {reports{1: {shard(2, "", "m", 1)}}, `2["", "m")n1`, true},
	} {
		for _, order := range [][]meta.NodeID{{1, 2}, {2, 1}} {
			seen := tally{}
			for _, node := range order {
				for _, report := range test.reports[node] {
					seen.add(node, proto.CloneOf(report))
				}
			}
			shards := seen.shards(indexNodes(nodes("..")))
			raced := needsSecondPass(shards, false)
			var got []string
			for _, s := range shards {
				desc := meta.DescriptorFrom(s.Route.Shard)
				got = append(got, fmt.Sprintf("%d%vn%d", desc.ID, desc.Range, s.Route.Leader))
			}
			if strings.Join(got, " ") != test.want || raced != test.raced {
				t.Errorf("%s: got %v, raced %v; want %s, raced %v", name, got, raced, test.want, test.raced)
			}
		}
	}
}

// nodes takes one letter for each node's zone: in upper case if the node is down, and a dot for a live one in no zone.
// Instead of a zone, l is leaving, r retired and f nearly full.
func nodes(letters string) (statuses []*api.NodeStatus) {
	for i, letter := range strings.Split(letters, "") {
		lower := strings.ToLower(letter)
		n := &api.NodeStatus{Id: uint32(i + 1), Address: "host", Zone: strings.Trim(lower, ".lrf"), Live: letter == lower}
		switch lower {
		case "l":
			n.Membership = api.NodeStatus_LEAVING
		case "r":
			n.Membership = api.NodeStatus_RETIRED
		case "f":
			n.FreeBytes, n.CapacityBytes = 10, 1000
		}
		statuses = append(statuses, n)
	}
	return statuses
}

func TestHealth(t *testing.T) {
	system := shard(meta.SystemShard, "", "", 1)
	with := func(users ...*api.ShardStatus) []*api.ShardStatus {
		return append([]*api.ShardStatus{system}, users...)
	}
	whole := shard(2, "", "", 1)
	for name, test := range map[string]struct {
		nodes   string
		shards  []*api.ShardStatus
		want    *api.Health
		problem string
	}{
		"all is well":        {"...", with(whole), &api.Health{Healthy: true, Shards: 1, CanLose: 1}, ""},
		"an empty node down": {"aaaA", with(whole), &api.Health{Healthy: true, Shards: 1, CanLose: 1}, "n4 (host) is down"},
		"a replica down": {
			"aaA", with(whole), &api.Health{Shards: 1, UnderReplicated: 1}, "the system shard and shard 2 are short of a replica",
		},
		"a leader without a majority": {
			"aAA", with(whole), &api.Health{Shards: 1, Unavailable: 1, UnderReplicated: 1, CutOff: true}, "without a live majority",
		},
		"no leader": {
			"...", with(shard(2, "", "", 0)), &api.Health{Shards: 1, Unavailable: 1, CanLose: 1}, "shard 2 is without a leader",
		},
		"gaps": {
			"...", with(shard(2, "a", "b", 1), shard(3, "c", "d", 1)), &api.Health{Shards: 5, Unavailable: 3, UnknownRanges: 3}, `the range ["b", "c")`,
		},
		"no shards":       {"...", with(), &api.Health{Shards: 1, Unavailable: 1, UnknownRanges: 1}, "on no live node"},
		"no system shard": {"...", []*api.ShardStatus{whole}, &api.Health{Shards: 1}, "the system shard is on no live node"},
		"a voter waits for a snapshot": {
			"...", with(shard(2, "", "", 1, func(s *api.ShardStatus) { s.AwaitingSnapshot = []uint32{3} })),
			&api.Health{Shards: 1, UnderReplicated: 1}, "snapshot",
		},
		"a voter in doubt": {
			"...", with(shard(2, "", "", 1, func(s *api.ShardStatus) { s.InDoubt = []uint32{3} })),
			&api.Health{Shards: 1, UnderReplicated: 1}, "shard 2 is at risk until a replica, which may have lost writes",
		},
		"a voter in doubt and another down": {
			"aAa", with(shard(2, "", "", 0, func(s *api.ShardStatus) { s.InDoubt = []uint32{3} })),
			&api.Health{Shards: 1, Unavailable: 1, UnderReplicated: 1}, "shard 2 is waiting for every replica",
		},
		"a voter that has stopped": {
			"...", with(shard(2, "", "", 1, func(s *api.ShardStatus) { s.Stopped = []uint32{3} })),
			&api.Health{Shards: 1, UnderReplicated: 1}, "has stopped",
		},
		"a joint change that lost its old majority": {
			"aaaAA", with(shard(2, "", "", 1, func(s *api.ShardStatus) { s.Route.Shard.Outgoing = []uint64{1, 4, 5} })),
			&api.Health{Shards: 1, Unavailable: 1}, "shard 2 is without a live majority",
		},
		"too few replicas": {
			"...", with(shard(2, "", "", 1, voters(1))), &api.Health{Shards: 1, UnderReplicated: 1}, "shard 2 is waiting for more replicas",
		},
		"too many replicas": {".....", with(shard(2, "", "", 1, voters(1, 2, 3, 4, 5))), &api.Health{Shards: 1, CanLose: 1}, "give up replicas"},
		"the last replica too many on its way out": {
			"....", with(shard(2, "", "", 1, func(s *api.ShardStatus) { s.Route.Shard.Outgoing = []uint64{1, 2, 3, 4} })),
			&api.Health{Shards: 1, CanLose: 1}, "give up replicas",
		},
		"a move in progress": {
			"....", with(shard(2, "", "", 1, func(s *api.ShardStatus) { s.Route.Shard.Learners = []uint64{4} })),
			&api.Health{Healthy: true, Shards: 1, CanLose: 1}, "",
		},
		"a merge in progress": {
			"...", with(shard(2, "", "m", 1), shard(3, "m", "", 1, func(s *api.ShardStatus) { s.Route.Shard.Frozen = &api.Frozen{Left: 2} })),
			&api.Health{Healthy: true, Shards: 2, CanLose: 1}, "",
		},
		"a node leaving":                   {"..l.", with(whole), &api.Health{Healthy: true, Shards: 1, CanLose: 1}, "n3 is leaving"},
		"a retired node":                   {"...R", with(whole), &api.Health{Healthy: true, Shards: 1, CanLose: 1}, ""},
		"a nearly full disk":               {"..f", with(whole), &api.Health{Healthy: true, Shards: 1, CanLose: 1}, "n3 (10 B free) is nearly out of disk"},
		"a majority in one of three zones": {"aabc", with(whole), &api.Health{Shards: 1, CanLose: 1}, "one zone"},
		"a majority in one of two zones":   {"aab", with(whole), &api.Health{Healthy: true, Shards: 1, CanLose: 1}, ""},
	} {
		got := assess(nodes(test.nodes), test.shards, 3)
		problems := strings.Join(got.Problems, "\n")
		if got.Problems = nil; !proto.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
		if !strings.Contains(problems, test.problem) || (problems == "") != (test.problem == "") {
			t.Errorf("%s: the problems are %q, want %q", name, problems, test.problem)
		}
	}
}

func TestBrokenLinksCountAgainstHealth(t *testing.T) {
	type unheard = map[int][]uint32
	three, five := voters(1, 2, 3), voters(1, 2, 3, 4, 5)
	for name, test := range map[string]struct {
		nodes   string
		voters  func(*api.ShardStatus)
		unheard unheard
		healthy bool
		canLose uint32
		links   string
	}{
		"seen from one end":        {"...", three, unheard{3: {2}}, false, 0, "the link between n2 and n3 is"},
		"seen from both ends":      {"...", three, unheard{2: {3}, 3: {2}}, false, 0, "the link between n2 and n3 is"},
		"to a node that is down":   {"aaA", three, unheard{1: {3}, 2: {3}}, false, 0, ""},
		"to a node with no shard":  {"....", three, unheard{1: {4}}, true, 1, "the link between n1 and n4 is"},
		"two to the same node":     {".....", five, unheard{2: {3, 4}}, false, 1, "the link between n2 and n3 and the link between n2 and n4 are"},
		"two with no node in both": {".....", five, unheard{2: {3}, 4: {5}}, false, 0, "the link between n2 and n3 and the link between n4 and n5 are"},
	} {
		statuses := nodes(test.nodes)
		for id, peers := range test.unheard {
			statuses[id-1].Unheard = peers
		}
		shards := []*api.ShardStatus{shard(meta.SystemShard, "", "", 1, test.voters), shard(2, "", "", 1, test.voters)}
		got, links := assess(statuses, shards, len(shards[0].Route.Shard.Voters)), ""
		for _, problem := range got.Problems {
			if subject, _, found := strings.Cut(problem, " broken"); found {
				links = subject
			}
		}
		if got.Healthy != test.healthy || got.CanLose != test.canLose || links != test.links {
			t.Errorf("%s: got %v; want healthy %v, can lose %d, and %q broken", name, got, test.healthy, test.canLose, test.links)
		}
	}
}

func TestManySickShardsMakeOneSentence(t *testing.T) {
	shards := []*api.ShardStatus{shard(meta.SystemShard, "", "", 1)}
	bounds := strings.Split(",a,b,c,d,e,f,g,", ",")
	for i := range len(bounds) - 1 {
		shards = append(shards, shard(meta.ShardID(i+2), bounds[i], bounds[i+1], 0))
	}
	want := []string{"shard 2, shard 3, shard 4, shard 5, shard 6 and 3 more are without a leader"}
	if got := assess(nodes("..."), shards, 3).Problems; !slices.Equal(got, want) {
		t.Errorf("the problems are %q, want %q", got, want)
	}
}

func TestAShardIsLeaderlessOnlyIfBothLooksSayIt(t *testing.T) {
	look := func(a, b, c uint32) []*api.ShardStatus {
		return []*api.ShardStatus{shard(2, "", "g", a), shard(3, "g", "m", b), shard(4, "m", "", c)}
	}
	var got []uint32
	for _, s := range combine(look(0, 2, 3), look(1, 0, 0), nodes("aaA")) {
		got = append(got, s.Route.Leader)
	}
	if want := []uint32{1, 2, 0}; !slices.Equal(got, want) {
		t.Errorf("the leaders are %v, want %v", got, want)
	}
}

func TestWhatBlocksADeparture(t *testing.T) {
	system := shard(meta.SystemShard, "", "", 1)
	both := []*api.ShardStatus{system, shard(2, "", "", 1)}
	for name, test := range map[string]struct {
		nodes    string
		shards   []*api.ShardStatus
		replicas uint32
		obstacle string
	}{
		"a live node":           {"..l.", both, 2, ""},
		"a dead node":           {"..L.", both, 2, ""},
		"no majority":           {"aAL.", both, 2, "the system shard and shard 2 are without a live majority"},
		"the target is down":    {"..lA", both, 2, "waiting for a live node with room"},
		"the target is full":    {"..lf", both, 2, "waiting for a live node with room"},
		"the target leaves":     {"..ll", both, 2, "waiting for a live node with room"},
		"a replica too many":    {"..l.", []*api.ShardStatus{system, shard(2, "", "", 1, voters(1, 2, 3, 4))}, 2, ""},
		"no leader elsewhere":   {"..l.", []*api.ShardStatus{system, shard(2, "", "", 0, voters(1, 2, 4))}, 1, "shard 2 is without a leader"},
		"no majority elsewhere": {"..lAA", []*api.ShardStatus{system, shard(2, "", "", 0, voters(1, 4, 5))}, 1, "shard 2 is without a live majority"},
		"keys on no node":       {"..L.", []*api.ShardStatus{system, shard(2, "", "m", 1, voters(1, 2, 4))}, 1, `the range ["m", "") is on no live node`},
	} {
		got := departureOf(3, nodes(test.nodes), test.shards, 3)
		obstacles := strings.Join(got.Obstacles, "\n")
		if got.Replicas != test.replicas || !strings.Contains(obstacles, test.obstacle) || (obstacles == "") != (test.obstacle == "") {
			t.Errorf("%s: got %v, want %d replicas and %q", name, got, test.replicas, test.obstacle)
		}
	}
}

func TestADownNodeStillCountsItsReplicas(t *testing.T) {
	sized := func(s *api.ShardStatus) { s.Bytes = 10 }
	all := nodes("aaAA")
	creditAbsent(all, []*api.ShardStatus{shard(meta.SystemShard, "", "", 1, sized), shard(2, "", "m", 1, sized), shard(3, "m", "", 2, sized)})
	for i, want := range []int{0, 0, 2, 0} {
		if n := all[i]; int(n.Replicas) != want || n.Bytes != int64(10*want) {
			t.Errorf("got %v, want %d replicas of 10 bytes", n, want)
		}
	}
}

func BenchmarkJudge100000Shards(b *testing.B) {
	const shards = 100_000
	var reports []*api.ShardStatus
	for i := range shards {
		reports = append(reports, shard(meta.ShardID(i+2), fmt.Sprintf("%06d", i), fmt.Sprintf("%06d", i+1), 1))
	}
	for b.Loop() {
		seen := tally{}
		for node := range meta.NodeID(3) {
			for _, report := range reports {
				seen.add(node+1, report)
			}
		}
		assess(nodes("abc"), seen.shards(indexNodes(nodes("abc"))), 3)
	}
}
