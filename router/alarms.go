package router

import (
	"time"

	"github.com/tidwall/btree"
)

// alarm is when a route next needs attention. The zero value is not set.
type alarm struct {
	at time.Duration
	// serial orders alarms that are due together.
	serial uint64
}

// alarms orders the busy routes by their alarms, so that a tick costs nothing for idle shards.
// An alarm stays when its route becomes idle, which is cheaper than setting it again for the next call.
type alarms struct {
	tree   *btree.BTreeG[*route]
	serial uint64
}

func newAlarms() alarms {
	earlier := func(a, b *route) bool { return a.alarm.before(b.alarm) }
	return alarms{tree: btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})}
}

// setBy makes sure that a route's alarm rings no later than at.
func (a *alarms) setBy(r *route, at time.Duration) {
	if r.alarm != (alarm{}) {
		if r.alarm.at <= at {
			return
		}
		a.tree.Delete(r)
	}
	a.serial++
	r.alarm = alarm{at: at, serial: a.serial}
	a.tree.Set(r)
}

func (a *alarms) next() (time.Duration, bool) {
	r, ok := a.tree.Min()
	if !ok {
		return 0, false
	}
	return r.alarm.at, true
}

// popDue returns nil if no alarm is due.
func (a *alarms) popDue(now time.Duration) *route {
	if at, ok := a.next(); !ok || at > now {
		return nil
	}
	r, _ := a.tree.PopMin()
	r.alarm = alarm{}
	return r
}

func (a *alarms) routes() []*route { return a.tree.Items() }
