package raft

import (
	"fmt"
	"slices"
	"sort"
)

// entryOverhead is counted for every entry, so that bounds in bytes also bound the number of empty ones.
const entryOverhead = 64

// log is the entries above a cut, and how far they have got.
//
//	cut <= released <= applied <= commit <= last
//	                   applied <= synced <= written <= last
type log struct {
	cut      Position
	cutBytes int64
	slots    []slot

	// released is the last entry whose data is only on disk.
	released Index
	applied  Index
	commit   Index
	synced   Index
	// written is the last entry that the host has been told to write, and onDisk the last it has ever written:
	// higher, once a conflict has shortened the log.
	written, onDisk Index

	// members is in force since membersIndex, and appliedMembers is what to fall back to if that entry is overwritten.
	members, appliedMembers Membership
	membersIndex            Index
}

type slot struct {
	Entry
	// total is the size of the log through this entry, which makes the size of any stretch a subtraction.
	total int64
}

func newLog(saved Saved) log {
	l := log{
		cut: saved.Cut, released: saved.Cut.Index, applied: saved.Applied, commit: saved.Applied,
		members: saved.Members, appliedMembers: saved.Members,
	}
	for _, e := range saved.Entries {
		l.append(e)
	}
	last := l.last().Index
	if l.applied < l.cut.Index || l.applied > last {
		panic(fmt.Sprintf("raft: applied %d lies outside the saved log (%d, %d]", l.applied, l.cut.Index, last))
	}
	l.synced, l.written, l.onDisk = last, last, last
	return l
}

func (l *log) slot(i Index) *slot { return &l.slots[i-l.cut.Index-1] }

func (l *log) last() Position { return l.position(l.cut.Index + Index(len(l.slots))) }

// position is for any index from the cut to the last.
func (l *log) position(i Index) Position {
	if i == l.cut.Index {
		return l.cut
	}
	return Position{Index: i, Term: l.slot(i).Term}
}

func (l *log) holds(p Position) bool {
	return p.Index >= l.cut.Index && p.Index <= l.last().Index && l.position(p.Index) == p
}

// contradicts reports whether a log that holds p must differ from this one in a committed entry.
func (l *log) contradicts(p Position) bool {
	if p.Index < l.cut.Index {
		return p.Term > l.cut.Term // Terms never fall along a log.
	}
	return p.Index <= l.commit && !l.holds(p)
}

// bytes is the size of the entries above one index and through another.
func (l *log) bytes(above, through Index) int { return int(l.total(through) - l.total(above)) }

func (l *log) total(i Index) int64 {
	if i <= l.cut.Index {
		return l.cutBytes
	}
	return l.slot(i).total
}

// keeping is the lowest index above which the log, through the given entry, takes at most limit bytes.
func (l *log) keeping(limit int, through Index) Index {
	return l.search(through, func(i Index) bool { return l.bytes(i, through) <= limit })
}

// search finds the lowest index from the cut through last that satisfies found, or else last+1.
func (l *log) search(last Index, found func(Index) bool) Index {
	count := int(last-l.cut.Index) + 1
	return l.cut.Index + Index(sort.Search(count, func(i int) bool { return found(l.cut.Index + Index(i)) }))
}

// couldMatch finds the last entry at or below p whose term is not above p's. Only there can a log that holds p agree
// with this one, so backtracking skips whole terms (§5.3). It gives index 0 if the place lies below the cut.
func (l *log) couldMatch(p Position) Position {
	if p.Index < l.cut.Index || p.Term < l.cut.Term {
		return Position{}
	}
	later := l.search(min(p.Index, l.last().Index), func(i Index) bool { return l.position(i).Term > p.Term })
	return l.position(later - 1)
}

// entries copies those above one index and through another, stopping once it has limit bytes.
func (l *log) entries(above, through Index, limit int) []Entry {
	var entries []Entry
	for i := above + 1; i <= through && l.bytes(above, i-1) < limit; i++ {
		entries = append(entries, l.slot(i).Entry)
	}
	return entries
}

func (l *log) append(e Entry) {
	last := l.last()
	if e.Index != last.Index+1 || e.Term < last.Term {
		panic(fmt.Sprintf("raft: entry %d of term %d cannot follow %+v", e.Index, e.Term, last))
	}
	l.slots = append(l.slots, slot{Entry: e, total: l.total(last.Index) + int64(len(e.Data)) + entryOverhead})
	if e.Members != nil && e.Index > l.applied {
		l.members, l.membersIndex = *e.Members, e.Index
	}
}

// dropAbove removes a conflicting tail, and with it any change of membership that it held.
func (l *log) dropAbove(keep Index) {
	if keep < l.commit {
		panic(fmt.Sprintf("raft: dropping entries above %d, but %d is committed", keep, l.commit))
	}
	l.slots = slices.Delete(l.slots, int(keep-l.cut.Index), len(l.slots))
	l.written, l.synced = min(l.written, keep), min(l.synced, keep)
	if l.membersIndex > keep {
		l.members, l.membersIndex = l.membersAt(keep)
	}
}

// membersAt is the membership in force at an index that is not below applied, and where it began if that is above applied.
func (l *log) membersAt(index Index) (Membership, Index) {
	for i := index; i > l.applied; i-- {
		if members := l.slot(i).Members; members != nil {
			return *members, i
		}
	}
	return l.appliedMembers, 0
}

func (l *log) release(through Index) {
	for l.released < through {
		l.released++
		l.slot(l.released).Data = nil
	}
}

func (l *log) cutThrough(index Index) {
	cut, total := l.position(index), l.total(index)
	// A fresh slice, so that a group that goes idle keeps no large array.
	l.slots = append([]slot(nil), l.slots[index-l.cut.Index:]...)
	l.cut, l.cutBytes, l.released = cut, total, max(l.released, index)
}
