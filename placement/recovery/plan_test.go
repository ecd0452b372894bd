package recovery

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func TestPlanChoosesTheSurvivors(t *testing.T) {
	whole := shardOn(2, "", "", 1, 1, 2, 3)
	wide := shardOn(2, "", "", 1, 1, 2, 3, 4, 5)
	left, right := shardOn(2, "", "m", 2, 1, 4, 5), shardOn(3, "m", "", 2, 2, 4, 5)
	merged := shardOn(2, "", "", 3, 1, 4, 5)
	frozen := shardOn(3, "m", "", 2, 2)
	frozen.Frozen = &meta.MergeAttempt{}

	for name, c := range map[string]struct {
		nodes []Node
		want  string
	}{
		"a majority loses nothing":         {[]Node{node(1, of(whole)), node(2, of(whole))}, ""},
		"a lone survivor":                  {[]Node{node(1, of(whole))}, "2[,) from n1"},
		"the longer log":                   {[]Node{node(1, of(wide, log(1, 5))), node(2, of(wide, log(1, 6)))}, "2[,) from n2"},
		"a later term before a longer log": {[]Node{node(1, of(wide, log(1, 9))), node(2, of(wide, log(2, 6)))}, "2[,) from n2"},
		"the longest log, though another replica has applied more": {
			[]Node{node(1, of(shardOn(2, "", "", 2, 1, 2, 3, 4, 5), log(1, 5))), node(2, of(wide, log(1, 6)))}, "2[,) from n2",
		},
		"no replica at all": {[]Node{node(1)}, "0[,) from n0"},
		"a hole between available shards": {
			[]Node{node(1, of(shardOn(2, "", "g", 2, 1)), of(shardOn(4, "m", "", 2, 1)))}, "0[g,m) from n0",
		},
		"a replica that missed a split has the keys of a child that is gone": {
			[]Node{node(1, of(shardOn(2, "", "m", 2, 1, 4, 5), log(1, 6))), node(2, of(whole, log(1, 5)))}, "2[,m) from n1; 2[m,) from n2",
		},
		"a child before its parent's longer log": {
			[]Node{node(1, of(wide, log(1, 99))), node(2, of(right))}, "2[,m) from n1; 3[m,) from n2",
		},
		"an available child keeps its keys": {
			[]Node{node(1, of(wide)), node(2, of(shardOn(3, "m", "", 2, 2)))}, "2[,m) from n1",
		},
		"a merged shard before the shard that it absorbed":          {[]Node{node(1, of(merged)), node(2, of(right))}, "2[,) from n1"},
		"an absorbed shard loses its keys though it has a leader":   {[]Node{node(1, of(merged)), node(2, of(frozen))}, "2[,) from n1"},
		"a frozen shard keeps its keys if the merge did not happen": {[]Node{node(1, of(left)), node(2, of(frozen))}, "2[,m) from n1"},
		"a removed replica of an available shard has keys that nobody else has": {
			[]Node{node(1, of(shardOn(2, "", "m", 3, 1))), node(2, of(whole))}, "2[m,) from n2",
		},
		"a voter in doubt makes no majority": {[]Node{node(1, of(whole, log(1, 6))), node(2, of(whole, inDoubt))}, "2[,) from n1"},
		"voters in doubt count if all take part": {
			[]Node{node(1, of(whole, inDoubt)), node(2, of(whole, inDoubt)), node(3, of(whole))}, "",
		},
		"a stopped voter makes no majority":       {[]Node{node(1, of(whole)), node(2, of(whole, stopped))}, "2[,) from n1"},
		"a voter that is yet to be created votes": {[]Node{node(1, of(whole)), node(2)}, ""},
		"but not if it will be in doubt":          {[]Node{node(1, of(whole)), inRollCall(node(2))}, "2[,) from n1"},
		"nor past a tombstone":                    {[]Node{node(1, of(whole)), withTombstone(node(2), 2)}, "2[,) from n1"},
		"a joint change needs both majorities": {
			[]Node{node(1, of(whole, outgoing(1, 4, 5))), node(2, of(whole, outgoing(1, 4, 5)))}, "2[,) from n1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			plan := inventoryOf(c.nodes...).Plan()
			expect(t, describeLosses(plan.Losses), c.want)
			if writesOff := len(plan.WriteOff) > 0; writesOff != (c.want != "") {
				t.Errorf("the plan writes off %v", plan.WriteOff)
			}
		})
	}
}

func TestNextStep(t *testing.T) {
	whole, system := shardOn(2, "", "", 1, 1, 2, 3), shardOn(meta.SystemShard, "", "", 1, 1, 2, 3)
	alone := shardOn(2, "", "", 9, 1)
	child := shardOn(3, "m", "", 2, 1, 2, 3)
	frozen := child
	frozen.Frozen = &meta.MergeAttempt{}
	busy := node(1, of(whole))
	busy.Busy = true
	unaware := node(4)
	unaware.Cluster = newRecord()

	for name, c := range map[string]struct {
		inventory *Inventory
		want      string
	}{
		"nothing is lost":        {inventoryOf(node(1, of(whole)), node(2, of(whole))), "done"},
		"a node is busy":         {afterWriteOff(busy), "wait"},
		"a survivor is applying": {afterWriteOff(node(1, of(whole, applying))), "wait"},
		"the system shard comes first": {
			inventoryOf(node(1, of(system), of(whole))), "write off [n2 n3 n4 n5]; n1 recreates 1[,) from 1",
		},
		"the write-off comes before users' shards":   {inventoryOf(node(1, of(whole))), "write off [n2 n3 n4 n5]"},
		"every live node must know of the write-off": {afterWriteOff(node(1, of(whole)), unaware), "wait"},
		"all logs are force-committed before any shard is recreated": {
			afterWriteOff(node(1, of(shardOn(2, "", "m", 2, 1, 2, 3)), of(child, unfinished))), "n1 force-commits 3",
		},
		"a shard keeps its id": {afterWriteOff(node(1, of(whole))), "n1 recreates 2[,) from 2"},
		"only with its first key": {
			afterWriteOff(node(1, of(whole), of(shardOn(3, "g", "m", 2, 1)))), "n1 recreates 2[,g) 0[m,) from 2",
		},
		"and only once": {
			afterWriteOff(node(1, of(shardOn(2, "", "m", 2, 1, 2, 3), log(1, 6))), node(4, of(shardOn(2, "", "", 1, 2, 3, 4)))),
			"n1 recreates 2[,m) from 2; n4 recreates 0[m,) from 2",
		},
		"keys without a replica start empty":  {afterWriteOff(node(1)), "n1 recreates 0[,) from 0"},
		"a leftover replica is removed":       {afterWriteOff(node(1, of(alone), of(child))), "n1 removes 3"},
		"but not while a node is down":        {inventoryOf(node(1, of(alone), of(child))), "done"},
		"nor if it is frozen":                 {afterWriteOff(node(1, of(alone), of(frozen))), "done"},
		"an uninitialized replica is removed": {afterWriteOff(node(1, of(alone, leads), of(child, uninitialized))), "n1 removes 3"},
		"but not while a split may fill it":   {afterWriteOff(node(1, of(alone), of(child, uninitialized))), "wait"},
	} {
		t.Run(name, func(t *testing.T) { expect(t, describeStep(c.inventory.Next()), c.want) })
	}
}

func TestRecreatedShardsOutrankAllThatDownNodesMayHaveReached(t *testing.T) {
	system := shardOn(meta.SystemShard, "", "", 3, 1, 2, 3)
	order := inventoryOf(node(1, of(system), of(shardOn(40, "", "", 7, 1, 2, 3), log(9, 1)))).Next().Orders[0]
	shard := meta.DescriptorFrom(order.Recreated[0])
	if shard.Generation != 7+jump || order.Term != 9+jump || order.LastShardId != 40+jump {
		t.Errorf("generation %d, term %d, last shard id %d", shard.Generation, order.Term, order.LastShardId)
	}
	if len(shard.Voters) != 1 || shard.Voters[0] != meta.NewReplicaID(shard.Generation, 1) || order.Cluster.Serving() != 1 {
		t.Errorf("voters %v, in the cluster {%v}", shard.Voters, order.Cluster)
	}
}

func TestAStepNeedsTwoInventoriesThatAgree(t *testing.T) {
	whole := shardOn(2, "", "", 1, 1, 2, 3)
	step := afterWriteOff(node(1, of(whole, log(1, 5)))).Next()
	expect(t, describeStep(step.Confirm(step)), describeStep(step))
	expect(t, describeStep(step.Confirm(Step{})), "wait")
	expect(t, describeStep(step.Confirm(afterWriteOff(node(1, of(whole, log(1, 4)))).Next())), "wait")
	writeOff := inventoryOf(node(1, of(whole))).Next()
	expect(t, describeStep(writeOff.Confirm(inventoryOf(node(1, of(whole)), node(4)).Next())), "wait")
}

func TestSurvivorsThatMayHaveMissedARevokeWithholdTheGrants(t *testing.T) {
	for survivors, withheld := range map[meta.NodeID]bool{1: true, 2: false, 3: false} {
		record := &wire.Cluster{Members: []*wire.Member{{Id: 1}, {Id: 2}, {Id: 3}, {Id: 4}}, Grants: []*api.Grant{{User: "alice"}}}
		var nodes []Node
		for id := range survivors {
			nodes = append(nodes, Node{ID: id + 1, Holdings: &wire.Holdings{Cluster: record}})
		}
		if got := NewInventory(nodes).recreatedRecord().Grants[0]; got.Withheld != withheld {
			t.Errorf("with %d survivors of 4 the grant is {%v}", survivors, got)
		}
	}
}

func TestALoneSurvivorOfTwoWithholdsTheGrants(t *testing.T) {
	record := &wire.Cluster{Members: []*wire.Member{{Id: 1}, {Id: 2}}, Grants: []*api.Grant{{User: "alice"}}}
	if got := NewInventory([]Node{{ID: 2, Holdings: &wire.Holdings{Cluster: record}}}).recreatedRecord().Grants[0]; !got.Withheld {
		t.Errorf("the grant is {%v}", got)
	}
}
