package meta

import (
	"strings"
	"testing"
)

func popAllDue(q *TimerQueue[Time, string], now Time) (fired string) {
	for value, ok := q.PopDue(now); ok; value, ok = q.PopDue(now) {
		fired += value
	}
	return fired
}

func TestTimersFireByTimeAndThenInTheOrderSet(t *testing.T) {
	q := NewTimerQueue[Time, string](nil)
	q.Set(2, "z")
	stopped := q.Set(2, "x")
	q.Set(2, "y")
	q.Set(3, "l")
	fired := q.Set(0, "a")
	q.Stop(stopped)
	q.Stop(Timer[Time, string]{})
	if got := popAllDue(q, 2); got != "azy" {
		t.Errorf("fired %q", got)
	}
	q.Stop(fired)
	if at, ok := q.Next(); !ok || at != 3 || len(q.Timers()) != 1 {
		t.Errorf("left %v", q.Timers())
	}
	q.Clear()
	if _, ok := q.Next(); ok {
		t.Error("a timer outlived Clear")
	}
}

func TestATieBreakOrdersAndIdentifiesTimers(t *testing.T) {
	q := NewTimerQueue[Time](strings.Compare)
	for _, value := range []string{"c", "a", "b", "a"} {
		q.Set(1, value)
	}
	q.Stop(Timer[Time, string]{At: 1, Value: "b"})
	if got := popAllDue(q, 1); got != "ac" {
		t.Errorf("fired %q", got)
	}
}
