package node

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/test/requests"
)

// Only a committed entry shows that the leader's descriptor is still the shard's.
func TestAChangeIsFoundDoneOnlyAfterACommit(t *testing.T) {
	r := newRig(t)
	r.do("a", requests.Split([]byte("m")))
	r.put("m", "")
	for _, done := range []*api.Request{
		requests.Split([]byte("m")),
		requests.Merge("n"),
		{Op: &api.Request_Move{Move: &api.Move{FromNode: 2, ToNode: 1}}},
		{Op: &api.Request_Transfer{Transfer: &api.Transfer{ToNode: 1}}},
	} {
		before := r.holder("m").state
		r.do("m", done)
		if after := r.holder("m").state; after.Applied.Index == before.Applied.Index || after.Descriptor.Generation != before.Descriptor.Generation {
			t.Errorf("%v took the shard from %+v to %+v", done, before, after)
		}
	}
}

func TestAMoveToAnUnknownNodeFailsAndLeavesNoPeer(t *testing.T) {
	r := newRig(t)
	reply := r.call("a", &api.Request{Op: &api.Request_Move{Move: &api.Move{FromNode: 1, ToNode: 9}}})
	if peers := r.node.peers.All(); reply.Refusal.GetReason() != api.Refusal_FAILED || len(peers) != 0 {
		t.Errorf("the move got %v, and left %d peers", reply, len(peers))
	}
}
