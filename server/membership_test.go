package server_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
)

func (r *rig) wantID(n *node, want client.NodeID) {
	r.Helper()
	if got := r.awaitMember(n); got != want {
		r.Fatalf("the node at %s is %v, want %v", n.Addr(), got, want)
	}
}

func TestJoinAndRejoin(t *testing.T) {
	r := newShortRig(t)
	nodes := r.cluster(3, 3)
	r.put(nodes[0], "a", "1")
	joiner := r.start(r.config(nodes[2]))
	r.wantValue(joiner, "a", "1")
	r.wantID(joiner, 4)

	admin := r.dial(joiner).Admin()
	shard, err := admin.Locate(r.ctx, "a")
	r.must(err)
	r.must(admin.Move(r.ctx, shard.ID, 1, 4))
	r.must(admin.Transfer(r.ctx, shard.ID, 4))

	r.must(joiner.Close())
	joiner = r.restart(joiner, joiner.Addr())
	r.wantID(joiner, 4)
	r.wantValue(joiner, "a", "1")
	r.awaitHealthy(joiner, 4)
}

func TestSimultaneousJoinersGetDistinctIDs(t *testing.T) {
	r := newRig(t)
	first := r.cluster(1, 1)[0]
	var ids []client.NodeID
	for _, n := range []*node{r.start(r.config(first)), r.start(r.config(first)), r.start(r.config(first))} {
		ids = append(ids, r.awaitMember(n))
	}
	if slices.Sort(ids); !slices.Equal(ids, []client.NodeID{2, 3, 4}) {
		t.Errorf("the joiners are %v, want n2 to n4", ids)
	}
}

func TestRestartOnAnotherAddress(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(3, 3)
	r.put(nodes[0], "a", "1")
	r.must(nodes[1].Close())
	nodes[1].cfg.Zone = "east"
	moved := r.restart(nodes[1], r.anyPort)
	r.wantID(moved, 2)
	r.awaitHealthy(nodes[0], 3)

	// With n3 gone, a write needs the moved node.
	r.must(nodes[2].Close())
	r.put(nodes[0], "a", "2")

	// A node that starts alone knows only the record, so this shows when the record has the new address.
	r.await("n1's copy of the record has n2's new address", func() bool {
		r.must(moved.Close())
		r.must(nodes[0].Close())
		nodes[0] = r.restart(nodes[0], nodes[0].Addr())
		listed, err := r.dial(nodes[0]).Admin().Nodes(r.ctx)
		r.must(err)
		moved = r.restart(moved, moved.Addr())
		r.wantValue(moved, "a", "2")
		r.put(moved, "a", "2")
		return listed[1].Address == moved.Addr() && listed[1].Zone == "east"
	})
}

func TestNodesWithDifferentClusterNamesRefuseEachOther(t *testing.T) {
	r := newRig(t)
	member := r.cluster(1, 1)[0]
	cfg := r.config(member)
	cfg.Cluster = "other"
	stranger := r.start(cfg)
	if got := r.askInit(stranger, 1).WaitingFor; !strings.Contains(got, "--cluster") {
		t.Errorf("init is waiting for %q, want the reason for the refusal", got)
	}
	r.askInit(stranger, 1)
	for _, n := range []*node{member, stranger} {
		if got := n.logged().FilterMessageSnippet("its cluster is named").Len(); got != 1 {
			t.Errorf("%s logged the refusal %d times, want once", n.Addr(), got)
		}
	}
	if r.hello(stranger).Phase == api.HelloResponse_MEMBER || len(r.hello(member).Nodes) != 1 {
		t.Error("the stranger joined")
	}
}

func TestMembersOfDifferentClustersRefuseEachOther(t *testing.T) {
	r := newRig(t)
	ours, theirs := r.cluster(3, 3), r.cluster(1, 1)[0]
	r.put(ours[0], "a", "ours")
	r.put(theirs, "a", "theirs")
	r.awaitHealthy(ours[1], 3)

	// Their n1 takes the port of our n1.
	r.must(theirs.Close())
	r.must(ours[0].Close())
	theirs = r.restart(theirs, ours[0].Addr())
	r.awaitLog(theirs, "belongs to another cluster")
	r.awaitLog(ours[1], "belongs to another cluster")
	r.wantValue(ours[1], "a", "ours")
	r.wantValue(theirs, "a", "theirs")
}

func TestRestartWithoutAZoneKeepsIt(t *testing.T) {
	r := newRig(t)
	first := r.cluster(1, 1)[0]
	cfg := r.config(first)
	cfg.Zone = "east"
	zoned := r.start(cfg)
	r.awaitMember(zoned)
	r.must(zoned.Close())
	cfg.Zone = ""
	moved, admin := r.start(cfg), r.dial(first).Admin()
	r.awaitMember(moved)
	r.awaitHealthy(first, 2)
	nodes, err := admin.Nodes(r.ctx)
	if r.must(err); nodes[1].Zone != "east" {
		t.Errorf("after a restart the node is %+v, want it in the zone east", nodes[1])
	}
}
