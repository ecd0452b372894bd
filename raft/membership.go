package raft

import (
	"fmt"
	"math"
	"slices"
)

// Membership is a group's configuration (etcd's ConfState). Its slices are never changed in place.
type Membership struct {
	Voters []ID
	// Outgoing is the earlier set of voters, during a joint change. Every decision then needs a majority of both.
	Outgoing []ID
	// Learners receive the log and count for nothing.
	Learners []ID
}

// Joint reports whether a joint change is half done.
func (m Membership) Joint() bool { return len(m.Outgoing) > 0 }

// IsVoter reports whether id counts towards either majority.
func (m Membership) IsVoter(id ID) bool {
	return slices.Contains(m.Voters, id) || slices.Contains(m.Outgoing, id)
}

// All lists every member once, in order of id.
func (m Membership) All() []ID {
	all := slices.Concat(m.Voters, m.Outgoing, m.Learners)
	slices.Sort(all)
	return slices.Compact(all)
}

// votersExcept lists the voters of both sets other than self, in order of id.
func (m Membership) votersExcept(self ID) []ID {
	return slices.DeleteFunc(m.All(), func(id ID) bool { return id == self || !m.IsVoter(id) })
}

// agreed is the highest index that a majority has reached.
func (m Membership) agreed(reached func(ID) Index) Index {
	index := median(m.Voters, reached)
	if m.Joint() {
		index = min(index, median(m.Outgoing, reached))
	}
	return index
}

// Majority reports whether a majority of the voters says yes, or of both sets if the membership is joint.
func (m Membership) Majority(yes func(ID) bool) bool { return m.agreed(oneIf(yes)) > 0 }

// Quorum is Majority for a group in which some voters may be in doubt. Those count only if every voter says yes.
func (m Membership) Quorum(yes, inDoubt func(ID) bool) bool {
	return m.agreedDespite(inDoubt, oneIf(yes)) > 0
}

// agreedDespite is the highest index that every voter has reached, or a majority without those in doubt.
func (m Membership) agreedDespite(inDoubt func(ID) bool, reached func(ID) Index) Index {
	if !slices.ContainsFunc(m.Voters, inDoubt) && !slices.ContainsFunc(m.Outgoing, inDoubt) {
		return m.agreed(reached)
	}
	byAll := Index(math.MaxUint64)
	for _, id := range slices.Concat(m.Voters, m.Outgoing) {
		byAll = min(byAll, reached(id))
	}
	return max(byAll, m.agreed(func(id ID) Index {
		if inDoubt(id) {
			return 0
		}
		return reached(id)
	}))
}

func oneIf(yes func(ID) bool) func(ID) Index {
	return func(id ID) Index {
		if yes(id) {
			return 1
		}
		return 0
	}
}

// median is the highest index that a majority of one set of voters has reached.
func median(voters []ID, reached func(ID) Index) Index {
	if len(voters) == 0 {
		return 0
	}
	indexes := make([]Index, 0, 8)
	for _, id := range voters {
		indexes = append(indexes, reached(id))
	}
	slices.Sort(indexes)
	return indexes[(len(indexes)-1)/2]
}

// checkChange validates a conf change. It allows only steps in which every majority before overlaps every majority after.
func (m Membership) checkChange(next Membership) error {
	var fault string
	switch {
	case len(next.Voters) == 0:
		fault = "it leaves no voter"
	case repeats(slices.Concat(next.Voters, next.Learners)) || repeats(slices.Concat(next.Outgoing, next.Learners)):
		fault = "it lists a replica twice"
	case m.Joint() && (next.Joint() || difference(m.Voters, next.Voters) > 0):
		fault = "a joint change must be finished first"
	case next.Joint() && difference(m.Voters, next.Outgoing) > 0:
		fault = "the outgoing voters are not the present ones"
	case !next.Joint() && difference(m.Voters, next.Voters) > 1:
		fault = "more than one voter changes, which needs a joint change"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrBadMembership, fault)
}

func repeats(ids []ID) bool {
	slices.Sort(ids)
	return len(slices.Compact(ids)) != len(ids)
}

// difference counts the ids that are in one set and not the other.
func difference(a, b []ID) int {
	shared := 0
	for _, id := range a {
		if slices.Contains(b, id) {
			shared++
		}
	}
	return len(a) + len(b) - 2*shared
}

// Members is the membership in force: the last one in the log, committed or not.
func (r *Raft) Members() Membership { return r.log.members }

// Settled reports whether a conf change may be proposed: this replica leads, has applied an entry of its own term, and has
// no conf change still to apply. Without an entry of its own term, a change could commit beside a deposed leader's rival
// change.
func (r *Raft) Settled() bool {
	return r.role == Leader && r.log.applied >= r.lead.termStart && r.log.applied >= r.log.membersIndex
}

// ProposeMembers proposes a conf change, with any data that the host wants applied along with it. The change may alter
// learners and one voter, enter a joint membership, or leave one. Leaving is up to the host too.
func (r *Raft) ProposeMembers(next Membership, data []byte) (Index, error) {
	if r.role != Leader {
		return 0, ErrNotLeader
	}
	if !r.Settled() || r.lead.transferee != 0 {
		return 0, ErrBusy
	}
	if err := r.log.members.checkChange(next); err != nil {
		return 0, err
	}
	return r.appendAsLeader(Entry{Members: &next, Data: data}), nil
}
