package router

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/internal/meta"
)

// A watch begins in a feed of its own. Once it has caught up it joins its neighbours, so that ten thousand watches cost
// a hundred polls. Only those that need the same shards share a feed: none waits for a shard that is not its own.

const (
	maxFeedWatches = 128
	regroupEvery   = 250 * time.Millisecond
	// caughtUp is how far behind the cluster's time a feed may be, on top of its polls' wait, and not hold others back.
	caughtUp = time.Second
)

type watches struct {
	open   btree.Map[uint64, *Watch]
	opened uint64
	// bytes is what their queues hold.
	bytes   int
	stirred []*feed
	// untidy holds the feeds that are small, have lost watches, or have met a split.
	untidy []*feed
	// timer is set while there is something new among them.
	timer *timer
}

func (ws *watches) add(w *Watch) {
	ws.opened++
	w.serial = ws.opened
	ws.open.Set(w.serial, w)
}

func (ws *watches) remove(w *Watch) { ws.open.Delete(w.serial) }

func (d *Dispatcher) markUntidy(f *feed) {
	if !f.untidy {
		f.untidy, d.watches.untidy = true, append(d.watches.untidy, f)
	}
	d.regroupSoon()
}

func (d *Dispatcher) regroupSoon() {
	if d.watches.timer == nil {
		d.watches.timer = d.timers.set(d.now+regroupEvery, d.regroup)
	}
}

func (f *feed) current() bool {
	return !f.held && f.cursor.Add(f.wait()+caughtUp) >= f.d.clock &&
		!slices.ContainsFunc(f.segments, func(s *segment) bool { return !s.heard })
}

// placed is a watch with the keys of the shards that it needs.
type placed struct {
	*Watch
	shards meta.Range
}

func (d *Dispatcher) regroup() {
	ws := &d.watches
	var movable []placed
	lagging := false
	ws.untidy = slices.DeleteFunc(ws.untidy, func(f *feed) bool { return f.members == 0 })
	for _, f := range ws.untidy {
		if !f.current() {
			lagging = true
			continue
		}
		for w := range f.eachWatch {
			movable = append(movable, placed{w, d.routes.around(w.keys)})
		}
	}
	slices.SortStableFunc(movable, func(a, b placed) int {
		return cmp.Or(strings.Compare(a.shards.Start, b.shards.Start), strings.Compare(a.shards.End, b.shards.End), strings.Compare(a.keys.Start, b.keys.Start))
	})
	for len(movable) > 0 {
		var group []*Watch
		for shards := movable[0].shards; len(movable) > 0 && len(group) < maxFeedWatches && movable[0].shards == shards; movable = movable[1:] {
			group = append(group, movable[0].Watch)
		}
		d.gather(group)
	}
	ws.untidy = slices.DeleteFunc(ws.untidy, func(f *feed) bool { return f.members == 0 || !f.untidy })
	// What this pass has marked needs no other.
	if ws.timer = nil; lagging {
		d.regroupSoon()
	}
}

// gather makes a group one feed, unless it is one.
func (d *Dispatcher) gather(group []*Watch) {
	if f := group[0].feed; len(f.watches) == len(group) && !slices.ContainsFunc(group, func(w *Watch) bool { return w.feed != f }) {
		f.untidy = len(group) < maxFeedWatches/2
		return
	}
	for _, w := range group {
		w.feed.release(w)
	}
	d.openFeed(group)
}
