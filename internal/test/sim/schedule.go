package sim

import (
	"fmt"
	"slices"
	"time"
)

// schedule says when callers and operators may begin calls, and knows which have yet to end.
type schedule struct {
	*world
	idleUntil  time.Duration
	stopped    bool
	unfinished []fmt.Stringer
}

// repeat does an action again and again, with a rest before each time.
func (s *schedule) repeat(rest func() time.Duration, action func(done func())) {
	s.after(max(s.idleUntil-s.now, 0)+rest(), func() {
		switch {
		case s.stopped:
		case s.now < s.idleUntil:
			s.repeat(rest, action)
		default:
			action(func() { s.repeat(rest, action) })
		}
	})
}

// task is work that must end before the run does, and that is not a single call.
type task struct{ text string }

func (t *task) String() string { return t.text }

// begin notes that a call is unfinished, and returns the function that notes its end.
func (s *schedule) begin(call fmt.Stringer) (end func()) {
	s.logf("begins %v", call)
	s.unfinished = append(s.unfinished, call)
	return func() {
		s.logf("ends %v", call)
		s.unfinished = slices.DeleteFunc(s.unfinished, func(other fmt.Stringer) bool { return other == call })
	}
}
