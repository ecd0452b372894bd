package router

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"
)

type timer struct {
	alarm
	action func()
}

// timers holds what is to be done at a time, for as long as somebody waits for it.
type timers struct {
	tree   *btree.BTreeG[*timer]
	serial uint64
}

func newTimers() timers {
	earlier := func(a, b *timer) bool { return a.before(b.alarm) }
	return timers{tree: btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})}
}

func (a alarm) before(b alarm) bool {
	return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.serial, b.serial)) < 0
}

func (ts *timers) set(at time.Duration, action func()) *timer {
	ts.serial++
	t := &timer{alarm: alarm{at: at, serial: ts.serial}, action: action}
	ts.tree.Set(t)
	return t
}

// stop takes nil, and a timer that has fired.
func (ts *timers) stop(t *timer) {
	if t != nil {
		ts.tree.Delete(t)
	}
}

func (ts *timers) next() (at time.Duration, set bool) {
	t, set := ts.tree.Min()
	if !set {
		return 0, false
	}
	return t.at, true
}

func (ts *timers) runDue(now time.Duration) (ran bool) {
	for at, set := ts.next(); set && at <= now; at, set = ts.next() {
		t, _ := ts.tree.PopMin()
		t.action()
		ran = true
	}
	return ran
}
