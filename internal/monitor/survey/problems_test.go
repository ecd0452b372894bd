package survey

import (
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
)

func TestLocksThatWaitForAShardWithoutAMajorityAreNamed(t *testing.T) {
	awaits := func(key string) func(*api.ShardStatus) {
		return func(s *api.ShardStatus) { s.AwaitedDecisions = [][]byte{[]byte(key)} }
	}
	health := assess(nodes("...AB"), []*api.ShardStatus{
		shard(1, "", "", 1), shard(2, "", "g", 0, voters(3, 4, 5)), shard(3, "g", "m", 1, awaits("a")), shard(4, "m", "", 1, awaits("h")),
	}, 3)
	named := func(problem string) bool {
		return strings.HasPrefix(problem, "shard 3 (for shard 2) is keeping keys locked")
	}
	if !slices.ContainsFunc(health.Problems, named) {
		t.Errorf("the problems are %q", health.Problems)
	}
}
