package raft_test

import (
	"math/rand/v2"
	"testing"

	"github.com/shardd/shardd/raft"
)

func TestAppointmentHoldsOnlyInAnUntouchedGroup(t *testing.T) {
	origin := raft.Position{Index: 1, Term: 1}
	for name, c := range map[string]struct {
		id     raft.ID
		before []raft.Message
		leads  bool
	}{
		"a voter":      {id: 1, leads: true},
		"a stranger":   {id: 4},
		"after a vote": {id: 1, before: []raft.Message{{Kind: raft.Vote, From: 2, To: 1, Term: 2, Index: 1, LogTerm: 1}}},
		"once led":     {id: 1, before: []raft.Message{{Kind: raft.Append, From: 2, To: 1, Term: 1, Index: 1, LogTerm: 1}}},
	} {
		cfg := &raft.Config{ElectionTicks: 3, PatienceTicks: 10, Rand: rand.New(rand.NewPCG(1, 2))}
		r := raft.New(c.id, cfg, raft.Saved{Cut: origin, Applied: origin.Index, Members: raft.Membership{Voters: []raft.ID{1, 2, 3}}})
		for _, m := range c.before {
			r.Step(m)
		}
		if appointed := r.Appoint(origin); appointed != c.leads || (r.Leader() == c.id) != c.leads {
			t.Errorf("%s: appointed is %v, with status %+v", name, appointed, r.Status())
		}
	}
}
