package shard

import (
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

const (
	// recentAge is how far back a watched shard lists its changes, and watchedFor how long after a poll it does so.
	recentAge  = 3 * time.Second
	watchedFor = 10 * time.Second
	// runLength is the changes that are sorted together, so that a poll finds its own without looking at the others.
	runLength = 128
	// changeBytes is what a change takes in memory besides its key.
	changeBytes = 40
	// recentShare leaves most of a shard's room to backlogs: the longer they are, the fewer walks it takes to catch up.
	recentShare = 4
)

func memoryOf(c store.Change) int { return changeBytes + len(c.Key) }

func inOrder(a, b store.Change) int { return bookmarkOf(a).compare(bookmarkOf(b)) }

// recentChanges lists a watched shard's last changes, which spares the polls that keep up a search of its versions. Nothing
// in it is stored or replicated.
type recentChanges struct {
	// runs hold every change above from, in the order of their applying. All but the last are sorted by key.
	from        meta.Revision
	runs        []run
	bytes, room int
	// now is the node's HLC at the last poll. Runs age by that, since the revisions of an etcd cluster are not times.
	now meta.Revision
	// backlogs are for the polls that are further behind.
	backlogs []*backlog
}

// run is some changes that were applied one after another.
type run struct {
	changes []store.Change
	// A transaction's changes are applied after later ones, so runs overlap. highest counts the earlier runs too.
	lowest, highest meta.Revision
	bytes           int
	// aged is the time at which the run is too old.
	aged meta.Revision
}

// add lists a change that has just been applied.
func (r *recentChanges) add(c store.Change) {
	if len(r.runs) == 0 {
		r.runs = append(r.runs, run{lowest: meta.Newest})
	}
	open := &r.runs[len(r.runs)-1]
	open.changes = append(open.changes, c)
	open.lowest, open.highest = min(open.lowest, c.Revision), max(open.highest, c.Revision)
	open.bytes += memoryOf(c)
	r.bytes += memoryOf(c)
	if len(open.changes) == runLength || open.bytes > r.room/2 {
		slices.SortFunc(open.changes, func(a, b store.Change) int { return strings.Compare(a.Key, b.Key) })
		open.aged = r.now.Add(recentAge)
		r.runs = append(r.runs, run{lowest: meta.Newest, highest: open.highest})
		r.trim()
	}
}

// trim drops the oldest runs while they are too old, or take too much room.
func (r *recentChanges) trim() {
	for len(r.runs) > 1 && (r.bytes > r.room || r.runs[0].aged < r.now) {
		r.from = max(r.from, r.runs[0].highest)
		r.bytes -= r.runs[0].bytes
		r.runs[0] = run{}
		r.runs = r.runs[1:]
	}
}

// find lists the changes in some ranges from one revision through another, in order. It may stop at a lower one once it
// has enough.
func (r *recentChanges) find(ranges []meta.Range, after, through meta.Revision, enough int) ([]store.Change, meta.Revision) {
	var found []store.Change
	hull := ranges[0].Hull(ranges[len(ranges)-1])
	for i := sort.Search(len(r.runs), func(i int) bool { return r.runs[i].highest > after }); i < len(r.runs); i++ {
		changes, sorted := r.runs[i].changes, i < len(r.runs)-1
		if r.runs[i].lowest > through {
			continue
		}
		if sorted {
			changes = changes[sort.Search(len(changes), func(j int) bool { return changes[j].Key >= hull.Start }):]
		}
		for _, c := range changes {
			if sorted && !hull.Contains(c.Key) {
				break
			}
			if c.Revision > after && c.Revision <= through && hull.Contains(c.Key) && meta.AnyContains(ranges, c.Key) {
				found = append(found, c)
			}
		}
		if len(found) >= enough {
			through = min(through, r.runs[i].highest)
		}
	}
	slices.SortFunc(found, inOrder)
	return found[:bookmarkAfter(through).index(found)], through
}
