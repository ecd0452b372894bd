package shard

import (
	"cmp"
	"math"
	"sort"
	"strings"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// manyPastReads is how many replaced versions a page reads from the write buffer before it is cheaper to flush that.
const manyPastReads = 64

// bookmark is a place in a shard's changes, which go by revision and then by key. Without a key it is the start of its revision.
type bookmark struct {
	revision meta.Revision
	key      string
}

func bookmarkOf(c store.Change) bookmark { return bookmark{c.Revision, c.Key} }

func bookmarkAfter(revision meta.Revision) bookmark { return bookmark{revision: revision + 1} }

func (m bookmark) compare(other bookmark) int {
	return cmp.Or(cmp.Compare(m.revision, other.revision), strings.Compare(m.key, other.key))
}

// index counts those of some sorted changes that lie before the bookmark, and onwards gives the others.
func (m bookmark) index(changes []store.Change) int {
	return sort.Search(len(changes), func(i int) bool { return bookmarkOf(changes[i]).compare(m) >= 0 })
}

func (m bookmark) onwards(changes []store.Change) []store.Change { return changes[m.index(changes):] }

// answer is that of a poll which has had all before the bookmark, and needs so many bytes for what comes next.
func (m bookmark) answer(nextBytes int) *api.Changes {
	return &api.Changes{ResolvedTimestamp: int64(m.revision - 1), Resume: []byte(m.key), NextBytes: uint32(nextBytes)}
}

// pager makes the answer to a poll from a list of changes.
type pager struct {
	data *store.ReplicaData
	// An answer may have first bytes in its first revision, and all bytes if it has more than one. With parts, a revision
	// is cut after each partBytes, and a part is then treated as a revision is.
	first, all, partBytes int
	parts, previous       bool
}

func newPager(data *store.ReplicaData, request *api.Poll, limits PollLimits) pager {
	asked := cmp.Or(int(request.Bytes), math.MaxInt)
	return pager{
		data: data, first: asked, all: min(asked, limits.Bytes), partBytes: limits.Bytes, parts: request.TakesParts, previous: request.Previous,
	}
}

// page answers with those that fit of some changes, which are all that there are between two bookmarks.
func (p pager) page(changes []store.Change, from, end bookmark, read func(*store.ReplicaData, []store.Change) []*api.Event) *api.Changes {
	var replaced []*api.KeyValue
	taken, answer := p.cut(changes, from, end, func(i int) int {
		size := rowCost + len(changes[i].Key) + changes[i].ValueBytes
		if !p.previous {
			return size
		}
		if i == manyPastReads {
			p.data.ExpectPastReads()
		}
		replaced = append(replaced, p.replacedBy(changes[i]))
		return size + replaced[i].SizeVT()
	})
	answer.Events = read(p.data, changes[:taken])
	for i := range min(taken, len(replaced)) {
		answer.Events[i].Previous = replaced[i]
	}
	return answer
}

// cut counts the changes that fit, and gives their answer without its events. It asks for each size once, in order.
func (p pager) cut(changes []store.Change, from, end bookmark, sizeOf func(i int) int) (taken int, answer *api.Changes) {
	for total := 0; taken < len(changes); {
		first, next, size, whole := changes[taken], taken, 0, true
		for ; next < len(changes) && changes[next].Revision == first.Revision; next++ {
			more := sizeOf(next)
			if p.parts && next > taken && size+more > p.partBytes {
				whole = false
				break
			}
			size += more
		}
		total += size
		switch {
		case size > p.first && first.Revision == from.revision:
			return 0, from.answer(size)
		case size > p.first || taken > 0 && total > p.all:
			return taken, bookmark{revision: first.Revision}.answer(size)
		case !whole:
			return next, bookmarkOf(changes[next]).answer(size)
		}
		taken = next
	}
	if end.key != "" {
		return taken, end.answer(rowCost)
	}
	return taken, end.answer(0)
}

// replacedBy reads the version that a change replaced, or gives nil if the key was absent.
func (p pager) replacedBy(c store.Change) *api.KeyValue {
	v := p.data.Past([]byte(c.Key), c.Revision-1)
	if v.Deleted {
		return nil
	}
	return &api.KeyValue{
		Value: v.Value, Revision: int64(v.Revision), Expires: int64(v.Expires),
		CreateRevision: int64(v.Created), Version: v.Puts, Lease: int64(v.Lease),
	}
}

// readRecent reads the versions of changes that were listed in memory. Most are in the cache.
func readRecent(data *store.ReplicaData, changes []store.Change) []*api.Event {
	events := make([]*api.Event, len(changes))
	for i, c := range changes {
		v := store.Version{Key: []byte(c.Key), Revision: c.Revision, Deleted: true, Place: c.Place}
		if !c.Deleted {
			v = data.At(v.Key, c.Revision)
		}
		events[i] = eventOf(v)
	}
	return events
}

// readStored reads the versions of a backlog's changes.
func readStored(data *store.ReplicaData, changes []store.Change) []*api.Event {
	events := make([]*api.Event, len(changes))
	data.ReadChanges(changes, func(i int, v store.Version) { events[i] = eventOf(v) })
	return events
}

func eventOf(v store.Version) *api.Event {
	return &api.Event{
		Key: v.Key, Value: v.Value, Revision: int64(v.Revision), Expires: int64(v.Expires), Deleted: v.Deleted,
		CreateRevision: int64(v.Created), Version: v.Puts, Lease: int64(v.Lease), Place: uint32(v.Place),
	}
}
