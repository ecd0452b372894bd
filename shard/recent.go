package shard

import (
	"cmp"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/shardd/shardd/internal/meta"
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

// change names a version.
type change struct {
	revision   meta.Revision
	key        string
	valueBytes int
}

func (c change) bytes() int { return changeBytes + len(c.key) }

func inOrder(a, b change) int {
	return cmp.Or(cmp.Compare(a.revision, b.revision), strings.Compare(a.key, b.key))
}

// recent spares the polls that keep up with a shard a walk over its versions. Nothing in it is stored or replicated.
type recent struct {
	// runs hold every change above from, in the order of their applying. All but the last are sorted by key.
	from        meta.Revision
	runs        []run
	bytes, room int
	// backlogs are for the polls that are further behind.
	backlogs []*backlog
}

type run struct {
	changes []change
	// A transaction's changes are applied after later ones, so runs overlap. Highest counts the earlier runs too.
	lowest, highest meta.Revision
	bytes           int
}

func (r *recent) add(c change) {
	if len(r.runs) == 0 {
		r.runs = append(r.runs, run{lowest: meta.Newest})
	}
	open := &r.runs[len(r.runs)-1]
	open.changes, open.lowest, open.highest = append(open.changes, c), min(open.lowest, c.revision), max(open.highest, c.revision)
	open.bytes, r.bytes = open.bytes+c.bytes(), r.bytes+c.bytes()
	if len(open.changes) == runLength || open.bytes > r.room/2 {
		slices.SortFunc(open.changes, func(a, b change) int { return strings.Compare(a.key, b.key) })
		r.runs = append(r.runs, run{lowest: meta.Newest, highest: open.highest})
		r.trim(c.revision)
	}
}

func (r *recent) trim(now meta.Revision) {
	for len(r.runs) > 1 && (r.bytes > r.room || r.runs[0].highest < now.Add(-recentAge)) {
		r.from, r.bytes = max(r.from, r.runs[0].highest), r.bytes-r.runs[0].bytes
		r.runs[0], r.runs = run{}, r.runs[1:]
	}
}

// find lists the changes in some ranges from one revision through another, in order. It may stop at a lower one once it
// has enough.
func (r *recent) find(ranges []meta.Range, after, through meta.Revision, enough int) (found []change, reached meta.Revision) {
	hull := ranges[0].Hull(ranges[len(ranges)-1])
	for i := sort.Search(len(r.runs), func(i int) bool { return r.runs[i].highest > after }); i < len(r.runs); i++ {
		changes, sorted := r.runs[i].changes, i < len(r.runs)-1
		if r.runs[i].lowest > through {
			continue
		}
		if sorted {
			changes = changes[sort.Search(len(changes), func(j int) bool { return changes[j].key >= hull.Start }):]
		}
		for _, c := range changes {
			if sorted && !hull.Contains(c.key) {
				break
			}
			if c.revision > after && c.revision <= through && hull.Contains(c.key) && meta.AnyContains(ranges, c.key) {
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
	ranges         []meta.Range
	after, through meta.Revision
	changes        []change
	// bytes is their size, of which kept were left by the last halving.
	bytes, kept int
	// next is the stored key at which the walk goes on.
	next []byte
}

// add keeps the earliest changes when there are too many.
func (b *backlog) add(c change, room int) {
	if c.revision > b.through {
		return
	}
	b.changes, b.bytes = append(b.changes, c), b.bytes+c.bytes()
	if b.bytes <= max(room, 2*b.kept) {
		return
	}
	slices.SortFunc(b.changes, inOrder)
	kept := len(b.changes) / 2
	b.through = b.changes[kept].revision
	for kept < len(b.changes) && b.changes[kept].revision == b.through {
		kept++
	}
	clear(b.changes[kept:])
	b.changes, b.bytes = b.changes[:kept], 0
	for _, c := range b.changes {
		b.bytes += c.bytes()
	}
	b.kept = b.bytes
}

// takeBacklog gives the changes above a revision, if a backlog has them, and drops that backlog.
func (r *recent) takeBacklog(ranges []meta.Range, after meta.Revision) *backlog {
	for i, b := range r.backlogs {
		if b.after <= after && after < b.through && slices.Equal(b.ranges, ranges) {
			r.backlogs = slices.Delete(r.backlogs, i, i+1)
			b.after, b.changes = after, b.changes[sort.Search(len(b.changes), func(i int) bool { return b.changes[i].revision > after }):]
			return b
		}
	}
	return nil
}

func (r *recent) keepBacklog(b *backlog) {
	if r.backlogs = append(r.backlogs, b); len(r.backlogs) > maxBacklogs {
		r.backlogs = slices.Delete(r.backlogs, 0, 1)
	}
}
