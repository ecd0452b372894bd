package raft

import (
	"errors"
	"math/rand/v2"
)

// ID names a replica. It is never 0, and never reused once the replica's disk is gone.
type ID uint64

// Term numbers the elections of a group.
type Term uint64

// Index is a place in the log, from 1.
type Index uint64

// Position identifies an entry, and with it the whole log up to there.
type Position struct {
	Index Index
	Term  Term
}

// behind reports whether a log that ends at p is less up to date than one that ends at other (§5.4.1).
func (p Position) behind(other Position) bool {
	return p.Term < other.Term || p.Term == other.Term && p.Index < other.Index
}

// Entry is one record of the log. Those that Raft adds itself, such as the first of each term, have neither Members nor Data.
type Entry struct {
	Index Index
	Term  Term
	// Members, if set, is the group's membership from this entry on.
	Members *Membership
	Data    []byte
}

// HardState is what a replica must remember besides its log.
type HardState struct {
	Term Term
	Vote ID
	// InDoubt is set by a host whose disk may have gone back to an earlier state, in what it has stored and before New.
	// A replica that may have been lost altogether starts with nothing else. Until a leader has caught it up, which
	// clears this, the replica counts only in elections and commits that every voter takes part in.
	InDoubt bool
}

// Saved is what a replica starts from. A new group needs only Members; a replica that joins later needs nothing.
type Saved struct {
	HardState
	// Cut is the truncated index and its term: the entry just before Entries.
	Cut     Position
	Entries []Entry
	// Applied is how far the host's state machine has got, and Members the membership there.
	Applied Index
	Members Membership
}

// Role is what a replica is doing in its term.
type Role uint8

// The roles. A learner is a Follower that is no voter.
const (
	Follower Role = iota
	PreCandidate
	Candidate
	Leader
)

func (r Role) String() string {
	return [...]string{"follower", "pre-candidate", "candidate", "leader"}[r]
}

// Config is the same for all replicas of a group, and many groups may share one.
type Config struct {
	// ElectionTicks is the election timeout: a replica with no leader waits between one and two times this between
	// campaigns.
	ElectionTicks int
	// PatienceTicks is the timeout after which a follower gives up on a silent leader, and a leader on a silent follower.
	PatienceTicks int
	// QuietTicks is how long a group is idle before it quiesces; 0 is never.
	QuietTicks int
	// MessageBytes bounds one message (etcd's MaxSizePerMsg), and WindowBytes what one follower has been sent and has not
	// acknowledged (MaxInflightBytes).
	MessageBytes, WindowBytes int
	// UncommittedBytes and UnappliedBytes bound the two ends of the log. Every bound may be passed by one entry.
	UncommittedBytes, UnappliedBytes int
	Rand                             *rand.Rand
	// Down, if set, is the host's opinion that a replica cannot be reached. It is sent nothing and is not waited for.
	// When the opinion changes, the host calls Wake.
	Down func(ID) bool
}

func (c *Config) down(id ID) bool { return c.Down != nil && c.Down(id) }

// Status is a replica's state in brief.
type Status struct {
	ID     ID
	Role   Role
	Term   Term
	Vote   ID
	Leader ID
	// The log holds the entries above Cut, the truncated index, through Last.
	Cut, Last               Position
	Synced, Commit, Applied Index
	InDoubt, Stopped        bool
}

// ErrConflict is why a replica stops by itself.
var ErrConflict = errors.New("raft: conflict with the leader")

// The reasons for refusing a proposal or a transfer. Nothing was changed.
var (
	ErrNotLeader = errors.New("raft: not the leader")
	// ErrBusy is temporary: the log is at a bound, or a transfer or a conf change is under way.
	ErrBusy          = errors.New("raft: busy")
	ErrNotVoter      = errors.New("raft: not a voter")
	ErrBadMembership = errors.New("raft: unsafe change of membership")
)
