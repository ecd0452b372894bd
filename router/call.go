package router

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Kind is what a call does.
type Kind uint8

// The kinds of call, each with the fields of Call that it reads and those that answer it.
const (
	Get        Kind = iota // Key, System; Result
	Write                  // Key, System, Change; Result
	Page                   // Scan; Page. A Scan makes these.
	Split                  // Keys, Loose
	Merge                  // Key, the boundary
	Move                   // Handover
	Transfer               // Handover, without From
	Read                   // Snapshot, Keys, MaxBytes; Results
	Cover                  // Snapshot, Range
	Coordinate             // Errand; Result, which is nil if what came of it is not known
	Check                  // Key, System; Checked

	// The dispatcher makes these itself.
	readPart
	poll
)

// onOneKey reports whether a call is answered by a Result.
func (k Kind) onOneKey() bool { return k == Get || k == Write }

func (k Kind) mutates() bool {
	return k == Write || k == Split || k == Merge || k == Move || k == Transfer
}

// Handover passes a replica, or the leadership, from one node to another.
type Handover struct {
	// Shard is as the caller last saw it.
	Shard    meta.Descriptor
	From, To meta.NodeID
}

// Change is what a write does to its key.
type Change struct {
	Kind api.Write_Kind
	// Value goes into frames as it is, so it must never change, even after the call.
	Value []byte
	Delta int64
	// Bulk is for the writes of a restore, an import or a rollback. Like Value, it must never change.
	Bulk *api.Bulk
	// IfRevision, unless nil, is the revision that the key must have; 0 means absent.
	IfRevision *int64
	// TTL makes a put expire, and is a renewal's new one.
	TTL time.Duration
	// Transaction is for the kind TRANSACT, whose key is its anchor. It must be sorted and checked, and never change.
	// If its outcome is OK or CONDITION_FAILED, the result has its revision.
	Transaction *api.Transaction
	// RequestID, unless empty, makes all writes with this key and id apply once, whichever client sends them.
	// One that differs from the write on record fails with ErrInvalid.
	RequestID string
	// FirstSent, unless 0, is when the RequestID was first sent. One that is too old to be on record fails with ErrTooOld.
	FirstSent meta.Time

	fingerprint uint64
	attempt     *api.Attempt
	// noSpace makes a decision record that a full disk has refused a part of the transaction.
	noSpace bool
}

// Resolution is the change that takes an attempt's outcome to the one span that it names as prepared.
func Resolution(outcome *api.Attempt) Change {
	return Change{Kind: api.Write_RESOLVE, attempt: outcome}
}

// Call is one operation. It belongs to the dispatcher from Submit until Done, and frames never refer to it,
// so it may then be overwritten and used again.
type Call struct {
	Kind Kind
	// System looks for Key in the system shard.
	System bool
	Key    string
	Change Change
	Scan   *api.ScanPage
	// Keys ascend strictly, and there is at least one. A split drops those that are done.
	Keys  []string
	Range meta.Range
	// Loose leaves a split's boundaries for the cluster to remove as it sees fit.
	Loose bool
	// MaxBytes, unless 0, makes a Read fail with meta.ErrTooLarge as soon as it has found more bytes of values.
	MaxBytes int
	// Doubted makes a Page fail with ErrInvalid if its revision is far ahead, even while a node that might have given that
	// out cannot be heard. Any other call waits for that node.
	Doubted bool
	// Snapshot may be in only one call at a time.
	Snapshot *Snapshot
	Task     *meta.CoordinatorTask
	Handover *Handover

	// Done is called by Finished.Notify.
	Done func(*Call)

	// Result is the shard's definite answer. Its outcome is never DENIED, NO_SPACE, ELSEWHERE, FORGOTTEN, REUSED, LOCKED, STRADDLES or LATE.
	Result *api.Result
	// Results has one for each key, OK or NOT_FOUND.
	Results []*api.Result
	Page    *api.Page
	Checked *api.Checked
	// Err is set if there is no answer. It wraps ErrUnavailable, ErrUnknownOutcome, ErrInvalid, ErrPermission,
	// ErrNoSpace, ErrCompacted or ErrStale.
	Err error

	// request and reply are for the kinds that only the dispatcher makes.
	request *api.Request
	reply   *api.Reply

	progress
	family
	whereabouts
}

// progress is what has happened to a call so far.
type progress struct {
	submitted time.Duration
	stamp     stamp
	// lostAfter is the last request that was made before the call was found to have no route.
	lostAfter uint64
	// hindrance is nil until the call has met a lock or a boundary.
	hindrance *hindrance
	// straddles says that a transaction needs several shards, as far as the map knows.
	straddles bool
	// uncertain says that an earlier sending may have changed something.
	uncertain bool
	// renewals counts the answers to a renewal that came too late to be passed on, the last at renewedAt.
	renewals  uint8
	renewedAt time.Duration
	finished  bool
}

// family joins a call to those that the dispatcher makes for it.
type family struct {
	// parts is the calls that this one is made of.
	parts []*Call
	// then takes the place of Done in a call that the dispatcher has made.
	then func(*Call)
}

// whereabouts is a queue or a flight, for an unfinished call that has no parts.
type whereabouts struct {
	queue      *queue
	prev, next *Call
	flight     *flight
	seat       int
}

// unanswered records that a sending of the call will never be answered.
func (c *Call) unanswered() { c.uncertain = c.Kind.mutates() }

func (c *Call) lane() lane {
	switch {
	case c.Kind == Get && c.hindrance == nil:
		return getLane
	case c.Kind == Write && !c.straddles:
		return writeLane
	case c.Kind == Get, c.Kind == Write, c.Kind == readPart, c.Doubted:
		return transactionLane
	case c.Kind == poll:
		return pollLane
	default:
		return otherLane
	}
}

func (c *Call) position() position {
	switch c.Kind {
	case Page:
		if c.Scan.Reverse {
			return position{key: string(c.Scan.End), below: true}
		}
		return position{key: string(c.Scan.Start)}
	case Split:
		return position{key: c.Keys[0]}
	case Merge:
		return position{key: c.Key, below: true}
	case Move, Transfer:
		return startOf(c.Handover.Shard)
	default:
		return position{key: c.Key, system: c.System}
	}
}

// Finished is a series of calls that the dispatcher has let go of.
type Finished struct{ first *Call }

// Notify calls each call's Done, in the order they finished. It does not touch the dispatcher, so it needs no lock.
func (f Finished) Notify() {
	for next := f.first; next != nil; {
		call := next
		next = call.next // Done may reuse the call.
		call.Done(call)
	}
}
