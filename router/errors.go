package router

import (
	"errors"
	"fmt"

	"github.com/shardd/shardd/internal/meta"
)

// A failed call's error wraps exactly one of these.
var (
	// ErrUnavailable marks a call that changed nothing and never will.
	ErrUnavailable = errors.New("unavailable")
	// ErrUnknownOutcome marks a call that may have taken effect, or may yet.
	ErrUnknownOutcome = errors.New("outcome unknown")
	// ErrInvalid marks a call that is wrong in itself, and changed nothing.
	ErrInvalid = errors.New("invalid request")
	// ErrCompacted marks a read of a snapshot that is below the GC threshold.
	ErrCompacted = errors.New("compacted")
	// ErrPermission marks a call that its user may not make, and that changed nothing.
	ErrPermission = errors.New("permission denied")
	// ErrNoSpace marks a write that a full disk has refused, and that changed nothing.
	ErrNoSpace = errors.New("no space")
	// ErrStale marks a read whose snapshot had to move on, past a change to something that was read from it earlier.
	ErrStale = errors.New("the transaction conflicts with another, and must be run again")
)

// ErrTooOld is the cause of an ErrUnknownOutcome that no further sending can clear up.
var ErrTooOld = errors.New("first_sent is over ten minutes ago, or in the future, so the shard cannot tell whether this request id " +
	"was applied; this sending was not, so read the keys to find out, and see that the caller's clock is right")

// ErrFuture is the cause of an ErrInvalid for a read at a revision that an etcd cluster has yet to give out.
var ErrFuture = errors.New("the revision is in the future")

// Compaction is the cause of an ErrCompacted that comes from a shard.
type Compaction struct {
	error
	// Oldest is the oldest revision that the shard can be read at, or watched after.
	Oldest meta.Revision
}

// Failure is an error in parts, so that whoever passes it on can change its kind or its advice.
type Failure struct {
	// Kind is one of the errors above.
	Kind   error
	Reason string
	// Cause and Advice are optional. Reason already includes the text of Cause.
	Cause  error
	Advice string
}

func (f *Failure) Error() string {
	if f.Advice == "" {
		return fmt.Sprintf("%v: %s", f.Kind, f.Reason)
	}
	return fmt.Sprintf("%v: %s; %s", f.Kind, f.Reason, f.Advice)
}

func (f *Failure) Unwrap() []error {
	if f.Cause == nil {
		return []error{f.Kind}
	}
	return []error{f.Kind, f.Cause}
}

// shutOut is a cause for cancelling that makes the call fail with ErrPermission.
type shutOut struct{ error }
