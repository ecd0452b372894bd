package store

import (
	"bytes"
	"container/heap"
	"iter"

	"github.com/shardd/shardd/internal/meta"
)

// LiveKeys yields the live keys of a range in order: those that have a lease, or all if that is 0. It flushes nothing, so it
// serves in the middle of an entry. The loop's body may Delete the key that it is given, which lasts until the next is yielded.
func (d *ReplicaData) LiveKeys(keys meta.Range, lease meta.LeaseID) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if keys.Empty() {
			return
		}
		span := d.space.span(keys)
		l := liveKeys{data: d, lease: lease, yield: yield, buffered: d.buffered().puts(span, lease)}
		var wanted bool
		if lease == 0 || d.usage.Indexing() {
			wanted = d.scanSlots(span, meta.Newest, false, l.visitSlot)
		} else {
			wanted = d.flushedLeased(keys, lease, l.visitIndexed)
		}
		if wanted {
			l.yieldBuffered(span.End)
		}
	}
}

// liveKeys merges the keys that the write buffer has with those that the engine has. Its methods report whether the caller
// wants more.
type liveKeys struct {
	data  *ReplicaData
	lease meta.LeaseID
	yield func([]byte) bool
	// buffered is the buffered puts that have yet to be passed.
	buffered    *extentHeap
	key, prefix []byte
}

func (l *liveKeys) matches(v Version) bool {
	return !v.Deleted && (l.lease == 0 || v.Lease == l.lease)
}

func (l *liveKeys) visitSlot(prefix []byte, v Version, _ bool) bool {
	if !l.yieldBuffered(prefix) {
		return false
	}
	if !l.matches(v) {
		return true
	}
	_, replaced := l.data.buffer.find(prefix)
	return replaced || l.yield(v.Key)
}

func (l *liveKeys) visitIndexed(key []byte) bool {
	l.prefix = l.data.space.appendPrefix(l.prefix[:0], key)
	if !l.yieldBuffered(l.prefix) {
		return false
	}
	_, replaced := l.data.buffer.find(l.prefix)
	return replaced || l.data.Fields(key).Lease != l.lease || l.yield(key)
}

// yieldBuffered yields the keys below a prefix whose newest version is in the buffer.
func (l *liveKeys) yieldBuffered(below []byte) bool {
	for b, h := l.data.buffer, l.buffered; h.Len() > 0 && bytes.Compare(b.prefix(h.extents[0]), below) < 0; {
		put := h.extents[0]
		heap.Pop(h)
		if newest, _ := b.find(b.prefix(put)); newest.key != put.key {
			continue
		}
		l.key = appendUserKey(l.key[:0], b.prefix(put))
		if !l.yield(l.key) {
			return false
		}
	}
	return true
}

// extentHeap orders buffered versions by key. It costs less than sorting them if only the first few are wanted.
type extentHeap struct {
	buffer  *versionBuffer
	extents []extent
}

// puts gives the buffered puts of a span that have a lease, or all if that is 0.
func (b *versionBuffer) puts(span Span, lease meta.LeaseID) *extentHeap {
	h, candidates := &extentHeap{buffer: b}, b.versions
	if lease != 0 {
		candidates = b.leased[lease]
	}
	for _, e := range candidates {
		if span.contains(b.prefix(e)) && kindOf(b.arena[e.value:]) != kindDeleted {
			h.extents = append(h.extents, e)
		}
	}
	heap.Init(h)
	return h
}

func (h *extentHeap) Len() int      { return len(h.extents) }
func (h *extentHeap) Swap(i, j int) { h.extents[i], h.extents[j] = h.extents[j], h.extents[i] }
func (h *extentHeap) Push(any)      { panic("store: a heap of extents takes no more") }

func (h *extentHeap) Less(i, j int) bool {
	return bytes.Compare(h.buffer.prefix(h.extents[i]), h.buffer.prefix(h.extents[j])) < 0
}

func (h *extentHeap) Pop() any {
	h.extents = h.extents[:len(h.extents)-1]
	return nil
}
