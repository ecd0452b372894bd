package shard

import (
	"cmp"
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
	maxBacklogs = 4
	// recentShare leaves most of a shard's room to backlogs: the longer they are, the fewer walks it takes to catch up.
	recentShare = 4
)

func memoryOf(c store.Change) int { return changeBytes + len(c.Key) }

func inOrder(a, b store.Change) int {
	return cmp.Or(cmp.Compare(a.Revision, b.Revision), strings.Compare(a.Key, b.Key))
}

// recentChanges lists a watched shard's last changes, which spares the polls that keep up a search of its versions. Nothing
// in it is stored or replicated.
type recentChanges struct {
	// runs hold every change above from, in the order of their applying. All but the last are sorted by key.
	from        meta.Revision
	runs        []run
	bytes, room int
	// backlogs are for the polls that are further behind.
	backlogs []*backlog
}

// run is some changes that were applied one after another.
type run struct {
	changes []store.Change
	// A transaction's changes are applied after later ones, so runs overlap. highest counts the earlier runs too.
	lowest, highest meta.Revision
	bytes           int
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
		r.runs = append(r.runs, run{lowest: meta.Newest, highest: open.highest})
		r.trim(c.Revision)
	}
}

// trim drops the oldest runs while they are too old, or take too much room.
func (r *recentChanges) trim(now meta.Revision) {
	for len(r.runs) > 1 && (r.bytes > r.room || r.runs[0].highest < now.Add(-recentAge)) {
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
	return found, through
}

// backlog is the changes in some ranges from one revision through another, as a walk over their versions finds them.
// It serves many polls, or catching up would cost a walk for each page.
type backlog struct {
	store.ChangeSearch
	changes []store.Change
	// bytes is their size, of which kept were left by the last halving.
	bytes, kept int
}

// add takes a change that the search has found. When there are too many it keeps the earlier half, and lowers Through to
// match.
func (b *backlog) add(c store.Change, room int) {
	if c.Revision > b.Through {
		return
	}
	b.changes = append(b.changes, c)
	b.bytes += memoryOf(c)
	if b.bytes <= max(room, 2*b.kept) {
		return
	}
	slices.SortFunc(b.changes, inOrder)
	kept := len(b.changes) / 2
	b.Through = b.changes[kept].Revision
	for kept < len(b.changes) && b.changes[kept].Revision == b.Through {
		kept++
	}
	clear(b.changes[kept:])
	b.changes = b.changes[:kept]
	b.bytes = 0
	for _, c := range b.changes {
		b.bytes += memoryOf(c)
	}
	b.kept = b.bytes
}

// takeBacklog gives the changes above a revision, if a backlog has them, and drops that backlog.
func (r *recentChanges) takeBacklog(ranges []meta.Range, after meta.Revision) *backlog {
	for i, b := range r.backlogs {
		if b.After <= after && after < b.Through && slices.Equal(b.Ranges, ranges) {
			r.backlogs = slices.Delete(r.backlogs, i, i+1)
			b.After = after
			b.changes = b.changes[sort.Search(len(b.changes), func(i int) bool { return b.changes[i].Revision > after }):]
			return b
		}
	}
	return nil
}

// keepBacklog keeps a backlog for the next poll, in place of the oldest if there are too many.
func (r *recentChanges) keepBacklog(b *backlog) {
	r.backlogs = append(r.backlogs, b)
	if len(r.backlogs) > maxBacklogs {
		r.backlogs = slices.Delete(r.backlogs, 0, 1)
	}
}
