package survey

import (
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/meta"
)

func TestANodeThatIsHeardAndCouldNotBeAskedIsNotDown(t *testing.T) {
	members := nodes("...")
	for _, n := range members[1:] {
		n.Unreached = true
	}
	seen := tally{}
	seen.add(1, shard(meta.SystemShard, "", "", 2))
	seen.add(1, shard(2, "", "m", 3))
	health := assess(members, seen.shards(indexNodes(members)), 3)
	problems := strings.Join(health.Problems, "\n")
	if health.Unavailable != 0 || strings.Contains(problems, "recover") || strings.Contains(problems, "leader") {
		t.Errorf("the cluster seems to be down: %v", health)
	}
	for _, want := range []string{"n2 (host) and n3 (host) are alive, but could not be asked", `["m", "") is on no node that could be asked`} {
		if !strings.Contains(problems, want) {
			t.Errorf("the problems %q lack %q", problems, want)
		}
	}
}
