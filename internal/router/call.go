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
	Get      Kind = iota // Key, System; Result
	Write                // Key, System, Change; Result
	Page                 // Scan; Page. A Scan makes these.
	Split                // Keys
	Merge                // Key, the boundary
	Move                 // Shard, From, To
	Transfer             // Shard, To
)

// Change is what a write does to its key.
type Change struct {
	Kind api.Write_Kind
	// Value goes into frames as it is, so it must never change, even after the call.
	Value []byte
	Delta int64
	// IfRevision, unless nil, is the revision that the key must have; 0 means absent.
	IfRevision *int64
	// RequestID, unless empty, makes all writes with this key and id apply once, whichever client sends them.
	RequestID string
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
	// Keys ascend strictly, and there is at least one. The dispatcher drops those that are done.
	Keys []string
	// Shard is the shard to move or transfer, as the caller last saw it.
	Shard    *meta.Descriptor
	From, To meta.NodeID

	// Done is called by Finished.Notify.
	Done func(*Call)

	// Result is the shard's definite answer. Its outcome is never ELSEWHERE or FORGOTTEN.
	Result *api.Result
	Page   *api.Page
	// Err is set if there is no answer. It wraps ErrUnavailable, ErrUnknownOutcome, ErrInvalid or ErrCompacted.
	Err error

	submitted time.Duration
	stamp     stamp
	// uncertain says that an earlier sending may have changed something.
	uncertain bool
	finished  bool

	// An unfinished call is either in a queue or in a flight.
	queue      *queue
	prev, next *Call
	flight     *flight
	seat       int
}

func (c *Call) mutates() bool { return c.Kind != Get && c.Kind != Page }

// unanswered records that a sending of the call will never be answered.
func (c *Call) unanswered() { c.uncertain = c.mutates() }

func (c *Call) lane() lane {
	switch c.Kind {
	case Get:
		return getLane
	case Write:
		return writeLane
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
		return startOf(*c.Shard)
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
