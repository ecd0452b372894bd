package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// The errors that calls wrap. Package client describes them.
var (
	ErrNotFound        = errors.New("not found")
	ErrConditionFailed = errors.New("condition failed")
	ErrTooLarge        = meta.ErrTooLarge
	ErrInvalid         = router.ErrInvalid
	ErrUnavailable     = router.ErrUnavailable
	ErrUnknownOutcome  = router.ErrUnknownOutcome
	ErrTooOld          = router.ErrTooOld
	ErrCompacted       = router.ErrCompacted
	ErrNoSpace         = router.ErrNoSpace
	ErrPermission      = router.ErrPermission
	// ErrCannotAdd is the kind of ErrInvalid that depends on the stored value: text, or a sum past int64.
	ErrCannotAdd = fmt.Errorf("%w", ErrInvalid)
	// ErrClosed takes the place of a context's error in the calls that Close ends.
	ErrClosed = errors.New("the client is closed")
)

// ErrNotInitialised is the kind of ErrUnavailable that no wait cures.
var ErrNotInitialised = fmt.Errorf("%w: the cluster is not initialised: run shardctl init", ErrUnavailable)

// keyError names the call and the key that an error is about. It is formatted only if it is read, because an absent key
// is often no surprise.
type keyError struct {
	verb, key string
	err       error
}

func (e *keyError) Unwrap() error { return e.err }

func (e *keyError) Error() string {
	const shown = 100
	if len(e.key) > shown {
		return fmt.Sprintf("%s %q...: %v", e.verb, e.key[:shown], e.err)
	}
	return fmt.Sprintf("%s %q: %v", e.verb, e.key, e.err)
}

// Prefixed puts the name of the action that has failed before an error. It returns nil for nil.
func Prefixed(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", action, err)
}

// Reason returns an error's message without the words for its kind, for use within another message. It follows the chain
// of wrapped errors to the one that begins with its kind, so the same words elsewhere, as in a quoted key, are kept.
func Reason(err error) string {
	message := err.Error()
	for _, kind := range []error{ErrUnavailable, ErrUnknownOutcome, ErrInvalid} {
		if reason, found := strings.CutPrefix(message, kind.Error()+": "); found && errors.Is(err, kind) {
			return reason
		}
	}
	inner := errors.Unwrap(err)
	if inner == nil {
		return message
	}
	// A wrapper names its key before the error that it wraps, so the last match is that error itself.
	at := strings.LastIndex(message, inner.Error())
	if at < 0 {
		return message
	}
	return message[:at] + Reason(inner) + message[at+len(inner.Error()):]
}

// AsUnknownOutcome turns the error of one step into ErrUnknownOutcome, for an operation whose earlier steps may have changed
// something. The advice says what may have been done, and what to do next.
func AsUnknownOutcome(err error, advice string) error {
	if errors.Is(err, ErrUnknownOutcome) {
		return err
	}
	// The result must not wrap the step's own kind of error, which would say that nothing has changed.
	failure := &router.Failure{Kind: ErrUnknownOutcome, Reason: Reason(err), Advice: advice}
	endings := []error{context.Canceled, context.DeadlineExceeded, ErrClosed}
	if i := slices.IndexFunc(endings, func(ending error) bool { return errors.Is(err, ending) }); i >= 0 {
		failure.Cause = endings[i]
	}
	return failure
}

// CheckKey refuses a key that cannot be stored, with ErrTooLarge or ErrInvalid.
func CheckKey(key string) error {
	err := meta.CheckKey(len(key))
	if errors.Is(err, meta.ErrEmptyKey) {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return err
}

// checkKeys is CheckKey for each of some keys. Its error names the call, by its verb, and the key.
func checkKeys(verb string, keys []string) error {
	for _, key := range keys {
		if err := CheckKey(key); err != nil {
			return &keyError{verb, key, err}
		}
	}
	return nil
}

// CheckKeyValue refuses a key or a value that cannot be stored.
func CheckKeyValue(key string, value []byte) error {
	return cmp.Or(CheckKey(key), meta.CheckValue(len(value)))
}

// ValidReplicaCount reports whether a cluster's shards may have so many replicas.
func ValidReplicaCount(count int) bool { return slices.Contains([]int{1, 3, 5, 7}, count) }

// CheckTTL refuses a time to live that a key cannot have.
func CheckTTL(ttl time.Duration) error {
	if ttl <= 0 || ttl > meta.MaxTTL {
		return fmt.Errorf("%w: the time to live is %v; it must be above zero, and at most 100 years", ErrInvalid, ttl)
	}
	return nil
}

// TTLFrom checks and converts an optional time to live in milliseconds. Without one it returns 0.
func TTLFrom(milliseconds *int64) (time.Duration, error) {
	if milliseconds == nil {
		return 0, nil
	}
	const most = int64(math.MaxInt64 / time.Millisecond)
	ttl := time.Duration(max(min(*milliseconds, most), -most)) * time.Millisecond
	return ttl, CheckTTL(ttl)
}

// CheckRevision refuses a revision that no cluster gives out.
func CheckRevision(revision meta.Revision) error {
	if revision < 0 {
		return fmt.Errorf("%w: revision %d is negative", ErrInvalid, revision)
	}
	return nil
}

// outcomeError returns the error that a shard's answer stands for, or nil if the outcome is OK.
func outcomeError(result *api.Result) error {
	switch result.Outcome {
	case api.Outcome_OK:
		return nil
	case api.Outcome_NOT_FOUND:
		return ErrNotFound
	case api.Outcome_CONDITION_FAILED:
		if result.Revision == 0 {
			return fmt.Errorf("%w: the key is absent", ErrConditionFailed)
		}
		return fmt.Errorf("%w: the key exists at revision %d", ErrConditionFailed, result.Revision)
	case api.Outcome_PERMANENT:
		return fmt.Errorf("%w: the key does not expire; put it with a time to live", ErrConditionFailed)
	case api.Outcome_LEASE_UNCHECKED:
		return errLeaseUnchecked
	case api.Outcome_NOT_A_NUMBER:
		return fmt.Errorf("%w: the value is not a decimal integer; put one there, or delete the key", ErrCannotAdd)
	case api.Outcome_OVERFLOW:
		return fmt.Errorf("%w: the sum would not fit in 64 bits", ErrCannotAdd)
	default:
		return fmt.Errorf("%w: the node's answer (%v) needs a newer client", ErrUnknownOutcome, result.Outcome)
	}
}

// rootCause returns the last clause of a transport error, such as "connection refused". The others only name gRPC's layers.
func rootCause(err error) string {
	clauses := strings.Split(status.Convert(err).Message(), ": ")
	return strings.Trim(clauses[len(clauses)-1], `"\`)
}
