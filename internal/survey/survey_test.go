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
			reports{1: {shard(2, "", "", 1)}, 2: {shard(2, "", "", 0, term(2))}}, `2["", "")n0`, false,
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
			`1["", "")n2 2["", "m")n0 3["m", "")n2`, false,
		},
	} {
		for _, order := range [][]meta.NodeID{{1, 2}, {2, 1}} {
			seen := tally{}
			for _, node := range order {
				for _, report := range test.reports[node] {
					seen.add(node, proto.CloneOf(report))
				}
			}
			shards, raced := seen.shards(map[meta.NodeID]bool{1: true, 2: true})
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
func nodes(letters string) (statuses []*api.NodeStatus) {
	for i, letter := range strings.Split(letters, "") {
		lower := strings.ToLower(letter)
		statuses = append(statuses, &api.NodeStatus{Id: uint32(i + 1), Address: "host", Zone: strings.Trim(lower, "."), Live: letter == lower})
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
			"aAA", with(whole), &api.Health{Shards: 1, Unavailable: 1, UnderReplicated: 1}, "without a live majority",
		},
		"no leader": {
			"...", with(shard(2, "", "", 0)), &api.Health{Shards: 1, Unavailable: 1, CanLose: 1}, "shard 2 is without a leader",
		},
		"gaps": {
			"...", with(shard(2, "a", "b", 1), shard(3, "c", "d", 1)), &api.Health{Shards: 5, Unavailable: 3}, `the range ["b", "c")`,
		},
		"no shards":       {"...", with(), &api.Health{Shards: 1, Unavailable: 1}, "on no live node"},
		"no system shard": {"...", []*api.ShardStatus{whole}, &api.Health{Shards: 1}, "the system shard is on no live node"},
		"a voter waits for a snapshot": {
			"...", with(shard(2, "", "", 1, func(s *api.ShardStatus) { s.AwaitingSnapshot = []uint32{3} })),
			&api.Health{Shards: 1, UnderReplicated: 1}, "snapshot",
		},
		"a joint change that lost its old majority": {
			"aaaAA", with(shard(2, "", "", 1, func(s *api.ShardStatus) { s.Route.Shard.Outgoing = []uint64{1, 4, 5} })),
			&api.Health{Shards: 1, Unavailable: 1}, "shard 2 is without a live majority",
		},
		"a majority in one of three zones": {"aabc", with(whole), &api.Health{Shards: 1, CanLose: 1}, "one zone"},
		"a majority in one of two zones":   {"aab", with(whole), &api.Health{Healthy: true, Shards: 1, CanLose: 1}, ""},
	} {
		got := assess(nodes(test.nodes), test.shards)
		problems := strings.Join(got.Problems, "\n")
		if got.Problems = nil; !proto.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
		if !strings.Contains(problems, test.problem) || (problems == "") != (test.problem == "") {
			t.Errorf("%s: the problems are %q, want %q", name, problems, test.problem)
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
	if got := assess(nodes("..."), shards).Problems; !slices.Equal(got, want) {
		t.Errorf("the problems are %q, want %q", got, want)
	}
}
