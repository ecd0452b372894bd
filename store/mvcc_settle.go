package store

import (
	"bytes"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// Settling is the walk that makes up for blind writes. It moves the versions that lie under a key's top slot to the history,
// and removes the slots of deleted keys. It goes in stretches short enough to fit between a replica's other jobs.

// Cursor is the place at which a walk goes on. It is empty before the first stretch, and nil after the last.
// Its bytes mean nothing to a caller or to another node.
type Cursor []byte

// Stretch is one part of a walk.
type Stretch struct {
	Keys meta.Range
	// From is what the last stretch returned.
	From Cursor
	// Steps is about how many versions to look at.
	Steps int
}

// span is the stored keys that the walk has yet to pass.
func (s Stretch) span(space keySpace) Span {
	span := space.span(s.Keys)
	span.Start = later(span.Start, s.From)
	return span
}

// settler is one stretch of settling.
type settler struct {
	data      *ReplicaData
	slots     Iterator
	batch     Batch
	moved     segmentWriter
	threshold meta.Revision
	// steps is what is left of the stretch's allowance.
	steps, allowance int
	freed            int64
	indexed          func(meta.Time)
	// top is the stored key of the top slot of the key that is being settled, and key is the user's key.
	top, key []byte
	// under is the slots to move out from under it, which lie in arena.
	under []extent
	arena []byte
	// sparing says that there is no budget to copy the key's readable slots. Their values are then left out of arena.
	sparing bool
}

// Settle takes about this many steps of the walk that Usage says is running. It drops the versions that no read at or above
// the threshold can see, and leaves in place those that the copy budget does not let it move. It calls indexed with each
// expiry that it adds to the index. Call it between entries.
func (d *ReplicaData) Settle(keys meta.Range, threshold meta.Revision, steps int, indexed func(meta.Time)) {
	d.flushForIterators()
	walk := &d.usage.walk
	span := Stretch{Keys: keys, From: walk.from}.span(d.space)
	s := settler{
		data: d, slots: d.store.engine.NewIterator(span), batch: d.store.engine.NewBatch(0),
		moved: d.store.newSegmentWriter(settledEntries), threshold: threshold, steps: steps, allowance: steps, indexed: indexed,
	}
	more := s.slots.SeekGE(span.Start)
	for more && s.steps > 0 {
		more = s.settleKey()
	}
	if more {
		prefix, _ := parseVersionKey(s.slots.Key())
		walk.from = bytes.Clone(prefix)
	} else {
		*walk = settling{}
	}
	s.slots.Close()
	if s.freed > 0 {
		d.store.engine.Freed(d.space.span(keys), s.freed)
	}
	d.history.add(s.batch, s.moved.finish(s.batch)...)
	d.takeState(s.batch)
	d.commit(s.batch, false)
}

// settleKey settles the key whose top slot the iterator is on, and reports whether it has found another. If the key has too
// many slots for one stretch, it settles the lowest of them, ends the stretch and stays on the key.
func (s *settler) settleKey() (more bool) {
	it, walk := s.slots, &s.data.usage.walk
	s.top = append(s.top[:0], it.Key()...)
	prefix, _ := parseVersionKey(s.top)
	s.steps--
	var top Version
	var size Size
	if walk.indexes || it.ValueLength() <= maxMarkerBytes {
		top = s.version(s.top, it.Value())
		top.Value, top.Link = nil, nil
	}
	if walk.counts || top.Deleted {
		size = s.data.usage.slotSize(it)
	}
	s.sparing = !s.data.store.mayCopy()
	more, whole := s.gather(prefix)
	above := s.top
	if !whole {
		above = s.gatherLowest(prefix)
	}
	lowestSpared := s.moveUnder(above)
	if !whole && lowestSpared == nil {
		return it.SeekGE(prefix)
	}
	s.data.settledFrom = nil // The key may be made anew in onlySlot, which lies below all that was removed.
	if lowestSpared != nil {
		more = s.spare(lowestSpared)
	}
	switch {
	case top.Deleted && lowestSpared == nil:
		s.remove(s.top, size)
		s.data.cache.drop(top.Key) // The next put must not take the slot for one that is still there.
	case walk.counts:
		s.data.usage.Size = s.data.usage.Size.Plus(size)
	}
	if walk.indexes && top.Expires != 0 {
		s.data.putExpiry(top.Expiry())
		s.indexed(top.Expires)
	}
	if walk.indexes && top.Lease != 0 {
		s.data.putLeased(top.Lease, top.Key)
	}
	return more
}

func (s *settler) version(storedKey, stored []byte) Version {
	prefix, slot := parseVersionKey(storedKey)
	s.key = appendUserKey(s.key[:0], prefix)
	return parseVersion(s.key, slot, stored)
}

// gather copies the key's slots under the one that the iterator is on, unless they take more than a stretch's allowance.
// It reports whether the iterator is then on anything, and whether it got them all.
func (s *settler) gather(prefix []byte) (more, whole bool) {
	s.under, s.arena = s.under[:0], s.arena[:0]
	steps, above := 0, s.top
	for more = s.slots.Next(); more && bytes.HasPrefix(s.slots.Key(), prefix); more = s.slots.Next() {
		if steps >= s.allowance {
			return true, false
		}
		steps += s.copySlot(s.readableUnder(above))
		above = s.keyOf(s.under[len(s.under)-1])
	}
	s.steps -= steps
	return more, true
}

func (s *settler) keyOf(e extent) []byte { return s.arena[e.key:e.value] }

// copySlot adds the slot that the iterator is on to those gathered. The argument says that it is known to be readable.
func (s *settler) copySlot(readable bool) (steps int) {
	e := extent{key: uint32(len(s.arena))}
	s.arena = append(s.arena, s.slots.Key()...)
	e.value = uint32(len(s.arena))
	if !readable || !s.sparing {
		s.arena = append(s.arena, s.slots.Value()...)
	}
	e.end = uint32(len(s.arena))
	s.under = append(s.under, e)
	return 1 + int(e.end-e.value)/bytesPerStep
}

// gatherLowest copies a stretch's worth of a key's lowest slots, and gives the stored key of the slot above them. A slot says
// when it was replaced only by the slot above it, so they must go from the bottom up.
func (s *settler) gatherLowest(prefix []byte) (above []byte) {
	it, d := s.slots, s.data
	if !bytes.HasPrefix(d.settledFrom, prefix) {
		d.settledFrom = pastPrefix(prefix)
	}
	s.under, s.arena = s.under[:0], s.arena[:0]
	it.SeekLT(d.settledFrom)
	for steps := 0; steps < s.allowance && !bytes.Equal(it.Key(), s.top); it.Prev() {
		steps += s.copySlot(s.readableUnder(it.Key())) // A slot is replaced after it is made.
	}
	slices.Reverse(s.under)
	d.settledFrom = nil
	if len(s.under) > 0 {
		d.settledFrom = bytes.Clone(s.keyOf(s.under[0]))
	}
	s.steps = 0
	return it.Key()
}

// moveUnder moves the gathered slots to the history. It takes the stored key of the slot above them. Without the budget to
// copy those that can still be read, it removes only the rest, and gives the stored key of the lowest slot that it has left.
func (s *settler) moveUnder(above []byte) (lowestSpared []byte) {
	for _, e := range s.under {
		key, body := s.keyOf(e), s.arena[e.value-revisionBytes:e.end]
		readable := s.readableUnder(above)
		if readable && s.sparing {
			above, lowestSpared = key, key
			continue
		}
		prefix, slot := parseVersionKey(key)
		v := parseVersion(appendUserKey(nil, prefix), slot, body[revisionBytes:])
		if readable && !v.Deleted {
			s.moved.add(s.batch, entry{name: above, replaced: body})
			s.data.store.chargeCopy(len(body))
		}
		if v.Expires != 0 {
			s.data.DropExpiry(v.Expiry())
		}
		if v.Lease != 0 && v.Lease != s.data.Fields(v.Key).Lease {
			s.data.dropLeased(v.Lease, v.Key)
		}
		s.remove(key, v.Size())
		above = key
	}
	return lowestSpared
}

// readableUnder reports whether a read at the threshold or later can see the slot that lies under the one with this stored key.
func (s *settler) readableUnder(above []byte) bool {
	_, replacedAt := parseVersionKey(above)
	return replacedAt > s.threshold
}

// spare leaves to a later walk the slots under the top one, down to the one with this stored key. It reports whether it has
// found another key.
func (s *settler) spare(lowest []byte) (more bool) {
	it, u := s.slots, s.data.usage
	for it.SeekGE(s.top); !bytes.Equal(it.Key(), lowest); s.steps-- {
		_, replacedAt := parseVersionKey(it.Key())
		it.Next()
		u.spare(u.slotSize(it), replacedAt)
	}
	prefix, _ := parseVersionKey(lowest)
	return it.SeekGE(pastPrefix(prefix))
}

func (s *settler) remove(storedKey []byte, size Size) {
	s.batch.Delete(storedKey)
	s.freed += size.Bytes
	if u := s.data.usage; !u.walk.counts {
		u.Size = u.Size.Minus(size)
	}
}

// slotSize is the size of the version that an iterator is on. It seldom reads a large value.
func (u *Usage) slotSize(it Iterator) Size {
	prefix, _ := parseVersionKey(it.Key())
	size := Size{Bytes: int64(userKeyLength(prefix) + it.ValueLength() - 1), Versions: 1}
	if u.mayBeRevised(it.ValueLength()) && it.Value()[0]&kindRevised != 0 {
		size.Bytes -= revisionBytes
	}
	return size
}

// Sizes calls visit with each key of a stretch and the size of its top slot. The key lasts until the next call of visit.
// It may miss keys that were put after the walk began. Call it between entries.
func (d *ReplicaData) Sizes(s Stretch, visit func(key []byte, size Size)) Cursor {
	if len(s.From) == 0 {
		d.flushForIterators()
	}
	span := s.span(d.space)
	it := versionIterator{Iterator: d.store.engine.NewIterator(span)}
	defer it.Close()
	for ok := it.SeekGE(span.Start); ok; ok = it.NextKey() {
		if s.Steps <= 0 {
			prefix, _ := parseVersionKey(it.Key())
			return bytes.Clone(prefix)
		}
		s.Steps--
		key, _ := it.name()
		visit(key, d.usage.slotSize(it.Iterator))
	}
	return nil
}
