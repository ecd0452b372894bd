package node

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/test/requests"
	"github.com/shardd/shardd/raft"
)

func TestARequestIsAnsweredWhenTheLeadershipThatItBeganEndsInTheSameTurn(t *testing.T) {
	r := newRig(t)
	r.put("a", "1")
	// With no wakes to spare, the shard that a split makes stays parked until it has a caller.
	r.node.limits.WakesPerTick = 0
	r.do("a", requests.Split([]byte("m"), []byte("t")))
	child := r.holder("m")
	if !child.schedule.parked {
		t.Fatal("the new shard is not parked")
	}
	r.sent++
	read := requests.Gets([]byte("m"))
	read.Id, read.Shard = r.sent, uint64(child.Shard)
	r.turn(func() {
		r.node.Serve(1, &api.RequestFrame{Requests: []*api.Request{read}})
		if !child.leads() {
			t.Fatal("the caller did not make it the leader")
		}
		child.raft.Step(raft.Message{Kind: raft.Append, From: 2, To: raft.ID(child.Replica), Term: child.raft.Term() + 1})
	})
	if refusal := r.replies[read.Id].GetRefusal(); refusal == nil || refusal.Reason != api.Refusal_NOT_LEADER {
		t.Errorf("the read got %v", r.replies[read.Id])
	}
}
