package router

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// A watch begins in a feed of its own. Once it has caught up it joins its neighbours, so that ten thousand watches cost
// a hundred polls. Only watches that need the same shards share a feed, so that none waits for a shard that is not its own.

const (
	maxFeedWatches = 128
	regroupEvery   = 250 * time.Millisecond
	// maxFeedLag is how far behind the cluster's HLC a feed may be, on top of its polls' wait, and count as caught up.
	maxFeedLag = time.Second
)

// addCandidate has a feed considered at the next regrouping.
func (ws *watchSet) addCandidate(f *feed) {
	if !f.candidate {
		f.candidate = true
		ws.candidates = append(ws.candidates, f)
	}
	ws.regroupSoon()
}

func (ws *watchSet) regroupSoon() {
	if !ws.regroupSet {
		ws.regroupSet = true
		ws.clock.after(regroupEvery, ws.regroup)
	}
}

// caughtUp reports whether a feed's watches can share a feed with others without holding those back.
// An etcd cluster's revisions tell no time, so there it is enough that every shard has lately given all that it had.
func (f *feed) caughtUp(c *clock) bool {
	lags := func(s *segment) bool {
		return !s.heard || c.etcd && (s.nextBytes > 0 || c.now-s.answeredAt > pollWait+maxFeedLag)
	}
	return !f.blocked && (c.etcd || f.cursor.Add(pollWait+maxFeedLag) >= c.hlc) && !slices.ContainsFunc(f.segments, lags)
}

// movableWatch is a watch that has caught up, with the keys of the shards that it needs.
type movableWatch struct {
	*Watch
	shards meta.Range
}

// compareNeeds orders watches so that those which can share a feed are equal.
func (w movableWatch) compareNeeds(other movableWatch) int {
	order := cmp.Or(cmp.Compare(w.shards.Start, other.shards.Start), cmp.Compare(w.shards.End, other.shards.End))
	switch {
	case order != 0 || w.options.Previous == other.options.Previous:
		return order
	case w.options.Previous:
		return 1
	}
	return -1
}

// regroup puts the watches of the candidates that have caught up into as few feeds as it can.
func (ws *watchSet) regroup() {
	var movable []movableWatch
	lagging := false
	ws.candidates = slices.DeleteFunc(ws.candidates, func(f *feed) bool { return f.members == 0 })
	for _, f := range ws.candidates {
		if !f.caughtUp(ws.clock) {
			lagging = true
			continue
		}
		for w := range f.eachMember {
			movable = append(movable, movableWatch{w, ws.routes.around(w.keys)})
		}
	}
	slices.SortStableFunc(movable, func(a, b movableWatch) int { return cmp.Or(a.compareNeeds(b), cmp.Compare(a.keys.Start, b.keys.Start)) })
	var group []*Watch
	for i, w := range movable {
		group = append(group, w.Watch)
		if len(group) == maxFeedWatches || i+1 == len(movable) || w.compareNeeds(movable[i+1]) != 0 {
			ws.shareFeed(group)
			group = nil
		}
	}
	ws.candidates = slices.DeleteFunc(ws.candidates, func(f *feed) bool { return f.members == 0 || !f.candidate })
	// The flag is cleared only now, because the candidates that this pass has added need no other pass.
	ws.regroupSet = false
	if lagging {
		ws.regroupSoon()
	}
}

// shareFeed gives a group of watches one feed to themselves, unless they have one.
func (ws *watchSet) shareFeed(group []*Watch) {
	if f := group[0].feed; len(f.watches) == len(group) && !slices.ContainsFunc(group, func(w *Watch) bool { return w.feed != f }) {
		f.candidate = len(group) < maxFeedWatches/2
		return
	}
	for _, w := range group {
		ws.leaveFeed(w)
	}
	ws.openFeed(group...)
}
