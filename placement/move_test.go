package placement

import (
	"slices"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
)

func TestTheStepsOfAMove(t *testing.T) {
	a, b, c := meta.NewReplicaID(1, 1), meta.NewReplicaID(1, 2), meta.NewReplicaID(1, 3)
	before := meta.Descriptor{Generation: 1, Voters: []meta.ReplicaID{a, b, c}}
	learning := Begin(before, c, 4)
	newcomer := learning.Learners[0]
	next := func(d meta.Descriptor, leader meta.ReplicaID, lost meta.NodeID, caughtUp ...meta.ReplicaID) MoveStep {
		return Next(d, LeaderView{
			Leader:   leader,
			CaughtUp: func(id meta.ReplicaID) bool { return slices.Contains(caughtUp, id) },
			Lost:     func(id meta.NodeID) bool { return id == lost },
		})
	}
	expect.Equal(t, "the step while the learner is behind", next(learning, a, 0, a, b, c), MoveStep{})

	abandoned := *next(learning, a, 4, a, b, c, newcomer).Propose
	expect.Equal(t, "a lost learner is dropped", !abandoned.Moving() && slices.Equal(abandoned.Voters, before.Voters), true)

	joint := *next(learning, a, 0, newcomer).Propose
	expect.Equal(t, "the old voters are outgoing", slices.Equal(joint.Outgoing, before.Voters), true)
	expect.Equal(t, "a leaving leader's step", next(joint, c, 0, a, b, newcomer), MoveStep{TransferTo: newcomer})
	expect.Equal(t, "its step if the newcomer is behind", next(joint, c, 0, a), MoveStep{TransferTo: a})
	expect.Equal(t, "its step if all are behind", next(joint, c, 0), MoveStep{})

	after := *next(joint, a, 0).Propose
	expect.Equal(t, "the move is over", !after.Moving() && slices.Equal(after.Voters, []meta.ReplicaID{a, b, newcomer}), true)
	expect.Equal(t, "the generation", after.Generation, before.Generation+3)
}
