package router

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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
	// ErrCompacted marks a read of a snapshot that is older than the history kept.
	ErrCompacted = errors.New("compacted")
	// ErrPermission marks a call that its user may not make, and that changed nothing.
	ErrPermission = errors.New("permission denied")
	// ErrNoSpace marks a write that a full disk has refused, and that changed nothing.
	ErrNoSpace = errors.New("no space")
	// ErrStale marks a read whose snapshot had to move on, past a change to something that was read from it earlier.
	ErrStale = errors.New("the transaction conflicts with another, and must be run again")
)

// ErrTooOld is the cause of an ErrUnknownOutcome that no further sending can settle.
var ErrTooOld = errors.New("first_sent is over ten minutes ago, or in the future, so the shard cannot tell whether this request id " +
	"was applied; this sending was not, so read the keys to find out, and see that the caller's clock is right")

// Failure is an error in parts, so that whoever passes it on can change its kind or its advice.
type Failure struct {
	// Kind is one of the errors above.
	Kind   error
	Reason string
	// Cause and Advice are optional. The reason has the cause's words already.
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

// fail ends a call that has no result. No reason is definite once an earlier sending may have taken effect.
func (d *Dispatcher) fail(call *Call, kind, cause error) {
	failure := &Failure{Kind: kind, Reason: cause.Error(), Cause: cause}
	if call.uncertain {
		failure.Kind, failure.Advice = ErrUnknownOutcome, "the change may have been made, so check before you repeat it"
	}
	call.Err = failure
	d.finish(call)
}

// silence explains what a call was waiting for when it was given up.
func (d *Dispatcher) silence(call *Call, cause error) error {
	r := d.routes.find(call.position())
	if h := call.hindrance; h != nil && h.reason != "" && (r == nil || len(r.down)+len(d.suspects(r.nodes())) == 0) {
		return fmt.Errorf("%w, while it waited: %s", cause, h.reason)
	}
	if r == nil {
		return fmt.Errorf("no node that holds the shard has answered (%w); %s", cause, d.advice(d.suspects(d.nodes)))
	}
	if r.busy != "" {
		return fmt.Errorf("%s (%w); %s", r.busy, cause, d.advice(r.down))
	}
	down := append(d.suspects(r.nodes()), r.down...)
	return fmt.Errorf("shard %d has not answered (%w); %s", r.shard.ID, cause, d.advice(down))
}

func (d *Dispatcher) advice(down []meta.NodeID) string {
	slices.Sort(down)
	var names []string
	for _, node := range slices.Compact(down) {
		if l := d.links[node]; l != nil && l.refusal != nil {
			return l.refusal.Error()
		}
		names = append(names, node.String())
	}
	switch len(names) {
	case 0:
		return "allow more time, or see shardctl status"
	case 1:
		return names[0] + " is down: restart it, or see shardctl status"
	default:
		return strings.Join(names, ", ") + " are down: restart them, or see shardctl status"
	}
}
