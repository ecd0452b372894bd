package client

import (
	"errors"

	"github.com/shardd/shardd/internal/kv"
)

// A call that fails wraps exactly one of these.
var (
	// ErrNotFound means that the key is absent.
	ErrNotFound = kv.ErrNotFound

	// ErrConditionFailed means that [IfAbsent] or [IfRevision] did not hold, or that the key to renew does not expire.
	// Nothing was written.
	ErrConditionFailed = kv.ErrConditionFailed

	// ErrTooLarge means that a key, value or transaction is past its limit. Nothing was sent.
	ErrTooLarge = kv.ErrTooLarge

	// ErrInvalid means that the call is wrong in another way, and changed nothing: an empty key, an option that does
	// not apply, an Add to text or past int64, a revision far in the future, a shard or node that does not exist.
	ErrInvalid = kv.ErrInvalid

	// ErrCompacted means that a revision is older than the history that the cluster keeps. A scan keeps its own
	// readable for any time, unless its client is cut off or paused for longer than that. A watch does not: scan the
	// range again, and watch from there.
	ErrCompacted = kv.ErrCompacted

	// ErrPermission means that the certificate's user has not been granted a right that the call needs, or that the client
	// and the cluster do not accept each other's certificates. Nothing was changed.
	ErrPermission = kv.ErrPermission

	// ErrNoSpace means that the disk of one of the shard's nodes is full. Nothing was written. Reads, deletes and
	// renewals go on, and writes are taken again by themselves once there is room.
	ErrNoSpace = kv.ErrNoSpace

	// ErrUnavailable means that the cluster could not serve the call in time, or is not initialised, or speaks no
	// version of the protocol that the client does, or that the client is closed.
	// Nothing was changed, so the call is safe to repeat.
	ErrUnavailable = kv.ErrUnavailable

	// ErrUnknownOutcome means that a change was sent and no answer came in time. It may have been made, or may yet be,
	// at most once. Read the key to find out, or repeat the write with [IfRevision].
	ErrUnknownOutcome = kv.ErrUnknownOutcome
)

// ErrLockLost is the [context.Cause] of a [Lock.Context] whose lock can no longer be counted on, or was given up.
var ErrLockLost = errors.New("the lock is no longer held")
