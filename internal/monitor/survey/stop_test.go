package survey

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func TestAStopIsSafeOnlyIfEveryShardKeepsAWorkingMajority(t *testing.T) {
	type ids = []meta.NodeID
	system := shard(meta.SystemShard, "", "", 1)
	with := func(changes ...func(*api.ShardStatus)) []*api.ShardStatus {
		return []*api.ShardStatus{system, shard(2, "", "", 1, changes...)}
	}
	changed := func(letters string, id int, change func(*api.NodeStatus)) []*api.NodeStatus {
		all := nodes(letters)
		change(all[id-1])
		return all
	}
	severed := changed("...", 2, func(n *api.NodeStatus) { n.Unheard = []uint32{3} })
	unreached := changed("...", 3, func(n *api.NodeStatus) { n.Unreached = true })
	lagging := func(s *api.ShardStatus) { s.AwaitingSnapshot = []uint32{3} }
	for name, test := range map[string]struct {
		nodes    []*api.NodeStatus
		shards   []*api.ShardStatus
		stopping ids
		obstacle string
	}{
		"one of three":                 {nodes("..."), with(), ids{1}, ""},
		"two of three":                 {nodes("..."), with(), ids{1, 2}, "the system shard and shard 2 are short of a working majority"},
		"one beside one that is down":  {nodes("aaA"), with(), ids{1}, "n3 (host) is down"},
		"the one that is down":         {nodes("aaA"), with(), ids{3}, ""},
		"one that holds nothing":       {nodes("aaAa"), with(), ids{4}, ""},
		"the only replica":             {nodes("...."), with(voters(1)), ids{1}, "shard 2 is short"},
		"only the system shard's need": {nodes("....."), with(voters(1, 4, 5)), ids{2, 3}, "the system shard is short"},
		"beside one without its data":  {nodes("..."), with(lagging), ids{2}, "shard 2 is short"},
		"beside one in doubt":          {nodes("..."), with(func(s *api.ShardStatus) { s.InDoubt = []uint32{3} }), ids{2}, "shard 2 is short"},
		"beside one that has stopped":  {nodes("..."), with(func(s *api.ShardStatus) { s.Stopped = []uint32{3} }), ids{2}, "shard 2 is short"},
		"the one without its data":     {nodes("..."), with(lagging), ids{3}, ""},
		"with only a learner to spare": {nodes("aaAa"), with(func(s *api.ShardStatus) { s.Route.Shard.Learners = []uint64{4} }), ids{2}, "shard 2 are short"},
		"a move's old majority":        {nodes("....."), with(func(s *api.ShardStatus) { s.Route.Shard.Outgoing = []uint64{1, 4, 5} }), ids{4, 5}, "shard 2 is short"},
		"the one that hears both":      {severed, with(), ids{1}, "short of a working majority"},
		"one end of a broken link":     {severed, with(), ids{2}, ""},
		"beside one not reached":       {unreached, with(), ids{2}, "could not be asked"},
		"during an election":           {nodes("..."), with(func(s *api.ShardStatus) { s.Route.Leader = 0 }), ids{2}, "shard 2 is without a leader"},
		"with keys on no node":         {nodes("..."), []*api.ShardStatus{system, shard(2, "", "secret", 1)}, ids{2}, "part of the key space"},
		"with no system shard":         {nodes("..."), with()[1:], ids{2}, "the system shard is on no node"},
	} {
		got := judgeStop(test.stopping, test.nodes, test.shards)
		said := strings.Join(got.Obstacles, "\n")
		if got.Safe != (test.obstacle == "") || !strings.Contains(said, test.obstacle) || strings.Contains(said, "secret") {
			t.Errorf("%s: got %v, want the obstacle %q, and no key", name, got, test.obstacle)
		}
	}
}

func TestANameMeansEveryNodeThatItCould(t *testing.T) {
	all := []*api.NodeStatus{{Id: 1, Address: "a:1", Zone: "east"}, {Id: 2, Address: "a:2", Zone: "n3"}, {Id: 3, Address: "b:1", Zone: "east"}, {Id: 4, Address: "c:1"}}
	for name, want := range map[string]string{"n1": "[n1]", "a:2": "[n2]", "a": "[n1 n2]", "east": "[n1 n3]", "n3": "[n2 n3]", "west": "[]", "": "[]"} {
		got, err := nodesNamed(all, []*api.CheckStopRequest_Target{{Name: []byte(name)}})
		if fmt.Sprint(got) != want || (err != nil) != (want == "[]") {
			t.Errorf("%q means %v, %v; want %s", name, got, err, want)
		}
	}
}
