package survey

import (
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func TestRepairIsPromisedOnlyIfANodeIsSpare(t *testing.T) {
	shards := []*api.ShardStatus{shard(meta.SystemShard, "", "", 1), shard(2, "", "", 1)}
	for letters, spare := range map[string]bool{"aaA": false, "aaAa": true, "aaAA": false, "aaAf": false, "aaAl": false, "aaAR": false} {
		said := strings.Join(assess(nodes(letters), shards, 3).Problems, "\n")
		if strings.Contains(said, "repair-after") != spare || strings.Contains(said, "none is spare") == spare {
			t.Errorf("with the nodes %s, the advice is %q", letters, said)
		}
	}
	if said := strings.Join(assess(nodes("..."), shards, 5).Problems, "\n"); !strings.Contains(said, "add a node") {
		t.Errorf("with three nodes for five replicas, the advice is %q", said)
	}
}

func TestAMinoritySaysThatItMayBeCutOff(t *testing.T) {
	shards := []*api.ShardStatus{shard(meta.SystemShard, "", "", 1), shard(2, "", "", 1)}
	for letters, want := range map[string]bool{"aAA": true, "aaAAA": true, "aaA": false, "aaAA": true, "aA": true, "aaaAA": false, "aaARR": false} {
		if got := assess(nodes(letters), shards, 3); got.CutOff != want || strings.Contains(got.Problems[0], "may be cut off") != want {
			t.Errorf("with the nodes %s, the health is %v", letters, got)
		}
	}
}

func TestADownNodeMayHoldTheKeysThatNoOtherDoes(t *testing.T) {
	for end, want := range map[string]bool{"m": true, "": false} {
		all := nodes("aaAR")
		creditAbsent(all, []*api.ShardStatus{shard(2, "", end, 1)})
		if all[0].Partial || all[2].Partial != want || all[3].Partial {
			t.Errorf("with a shard that ends at %q, the nodes are %v", end, all)
		}
	}
}
