package raft

import (
	"math/rand/v2"
	"testing"
)

func TestANewLeaderKnowsThatAChangeOfMembersWhichAnotherFollowsIsCommitted(t *testing.T) {
	cfg := &Config{ElectionTicks: 3, PatienceTicks: 30, MessageBytes: 1000, WindowBytes: 1000, Rand: rand.New(rand.NewPCG(1, 0))}
	r := New(1, cfg, Saved{HardState: HardState{Term: 1}, Members: Membership{Voters: []ID{1, 2}}, Entries: []Entry{
		{Index: 1, Term: 1, Members: &Membership{Voters: []ID{1, 2}, Learners: []ID{3}}},
		{Index: 2, Term: 1},
		{Index: 3, Term: 1, Members: &Membership{Voters: []ID{1, 2, 3}}},
	}})
	r.CampaignNow()
	r.Ready()
	r.Synced()
	r.Step(Message{Kind: VoteReply, From: 2, To: 1, Term: 2})
	if status := r.Status(); status.Role != Leader || status.Commit != 1 {
		t.Errorf("want a leader that has committed the learner's addition and no more, not %+v", status)
	}
}

func TestALeaderThatNeedsEveryVoterTakesAFollowersCommitIndex(t *testing.T) {
	cfg := &Config{ElectionTicks: 3, PatienceTicks: 30, MessageBytes: 1000, WindowBytes: 1000, Rand: rand.New(rand.NewPCG(1, 0))}
	r := New(1, cfg, Saved{
		HardState: HardState{Term: 1}, Members: Membership{Voters: []ID{1, 2, 3}}, Entries: []Entry{{Index: 1, Term: 1}, {Index: 2, Term: 1}},
	})
	r.CampaignNow()
	r.Ready()
	r.Synced()
	for _, id := range []ID{2, 3} {
		r.Step(Message{Kind: VoteReply, From: id, To: 1, Term: 2, Doubt: 7})
	}
	r.Step(Message{Kind: AppendReply, From: 2, To: 1, Term: 2, Index: 2, Commit: 1, Doubt: 7})
	if status := r.Status(); status.Role != Leader || status.Commit != 1 {
		t.Errorf("want a leader that has committed the first entry, not %+v", status)
	}
}
