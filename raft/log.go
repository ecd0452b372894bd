package raft

import (
	"fmt"
	"slices"
	"sort"
)

// entryOverhead is counted for every entry, so that bounds in bytes also bound the number of empty ones.
const entryOverhead = 64

// log is the entries above the truncated index, and how far they have been written, committed and applied.
//
//	truncated <= released <= applied <= commit <= last
//	                         applied <= synced <= written <= last
type log struct {
	// truncated is the entry just before slots, and truncatedBytes the running total of sizes through that entry.
	truncated      Position
	truncatedBytes int64
	slots          []slot

	// released is the last entry whose data is only on disk.
	released Index
	applied  Index
	commit   Index
	synced   Index
	// written is the last entry that the host has been told to write. onDisk is the last entry that the host has stored,
	// which is higher from when a conflict shortens the log until the next Ready.
	written, onDisk Index

	// members is in force since membersIndex, and appliedMembers is what to fall back to if that entry is overwritten.
	members, appliedMembers Membership
	membersIndex            Index
}

// slot is an entry in the log.
type slot struct {
	Entry
	// total is the size of the log through this entry, which makes the size of any stretch a subtraction.
	total int64
}

func newLog(saved Saved) log {
	l := log{
		truncated: saved.Cut, released: saved.Cut.Index, applied: saved.Applied, commit: saved.Applied,
		members: saved.Members, appliedMembers: saved.Members,
	}
	for _, e := range saved.Entries {
		l.append(e)
	}
	last := l.last().Index
	if l.applied < l.truncated.Index || l.applied > last {
		panic(fmt.Sprintf("raft: applied %d lies outside the saved log (%d, %d]", l.applied, l.truncated.Index, last))
	}
	l.synced, l.written, l.onDisk = last, last, last
	return l
}

func (l *log) slot(i Index) *slot { return &l.slots[i-l.truncated.Index-1] }

func (l *log) last() Position { return l.position(l.truncated.Index + Index(len(l.slots))) }

// position returns the index and term of an entry, from the truncated index through the last.
func (l *log) position(i Index) Position {
	if i == l.truncated.Index {
		return l.truncated
	}
	return Position{Index: i, Term: l.slot(i).Term}
}

// holds reports whether the log has an entry with p's index and term (etcd's matchTerm).
func (l *log) holds(p Position) bool {
	return p.Index >= l.truncated.Index && p.Index <= l.last().Index && l.position(p.Index) == p
}

// contradicts reports whether a log that holds p must differ from this one in a committed entry.
func (l *log) contradicts(p Position) bool {
	if p.Index < l.truncated.Index {
		return p.Term > l.truncated.Term // Terms never fall along a log.
	}
	return p.Index <= l.commit && !l.holds(p)
}

// bytes is the size of the entries above one index and through another.
func (l *log) bytes(above, through Index) int { return int(l.total(through) - l.total(above)) }

func (l *log) total(i Index) int64 {
	if i <= l.truncated.Index {
		return l.truncatedBytes
	}
	return l.slot(i).total
}

// tailStart is the lowest index above which the log, through the given entry, takes at most limit bytes.
func (l *log) tailStart(limit int, through Index) Index {
	return l.search(through, func(i Index) bool { return l.bytes(i, through) <= limit })
}

// search finds the lowest index from the truncated index through last that satisfies found, or else last+1.
func (l *log) search(last Index, found func(Index) bool) Index {
	count := int(last-l.truncated.Index) + 1
	return l.truncated.Index + Index(sort.Search(count, func(i int) bool { return found(l.truncated.Index + Index(i)) }))
}

// couldMatch finds the last entry at or below p whose term is not above p's (etcd's findConflictByTerm). Only there can a
// log that holds p agree with this one, so backtracking skips whole terms (§5.3). It gives index 0 if the place lies below
// the truncated index.
func (l *log) couldMatch(p Position) Position {
	if p.Index < l.truncated.Index || p.Term < l.truncated.Term {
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

// loadable returns the released entries that one read from disk should fetch. A last entry that would pass the window by
// more than slack waits for a read of its own. Otherwise the message could be as large as the window and the largest entry
// together, which is more than a host's transport expects.
func (l *log) loadable(above Index, window, slack int) []Entry {
	entries := l.entries(above, l.released, window)
	last := above + Index(len(entries))
	if len(entries) > 1 && l.bytes(above, last) > window+slack {
		return entries[:len(entries)-1]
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

// dropAbove removes a conflicting tail, and undoes any conf change in that tail.
func (l *log) dropAbove(keep Index) {
	if keep < l.commit {
		panic(fmt.Sprintf("raft: dropping entries above %d, but %d is committed", keep, l.commit))
	}
	l.slots = slices.Delete(l.slots, int(keep-l.truncated.Index), len(l.slots))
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

// inferCommit advances a new leader's commit index to the last conf change but one. That is safe because a leader appends a
// change only once the one before is committed. It is needed because a new voter may need a snapshot that lists it before
// this leader can commit anything itself.
func (l *log) inferCommit() {
	if l.membersIndex > l.commit {
		_, previous := l.membersAt(l.membersIndex - 1)
		l.commit = max(l.commit, previous)
	}
}

// release drops the data of entries from memory, through an index.
func (l *log) release(through Index) {
	for l.released < through {
		l.released++
		l.slot(l.released).Data = nil
	}
}

// truncate forgets the entries through an index, which becomes the truncated index.
func (l *log) truncate(index Index) {
	last, total := l.position(index), l.total(index)
	// A fresh slice, so that a group that goes idle keeps no large array.
	l.slots = append([]slot(nil), l.slots[index-l.truncated.Index:]...)
	l.truncated, l.truncatedBytes = last, total
	l.released = max(l.released, index)
}
