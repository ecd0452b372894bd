package bytecache

import (
	"bytes"
	"encoding/binary"
	"math"
	"sync"
)

const (
	// A full stripe is an eighth index and the rest ring. It starts at a fraction of that size, and doubles as it fills.
	stripeBytes  = 512 << 10
	maxRingBytes = stripeBytes / 8 * 7
	minRingBytes = maxRingBytes / 64
	// ringBytesPerSet gives the index that eighth: a set takes 64 bytes.
	ringBytesPerSet = 7 * 64

	// An entry is the lengths of its key and its value in two bytes each, and then the key and the value.
	headerBytes   = 4
	maxEntryBytes = math.MaxUint16
	// lastPosition leaves room for one more entry before a position would overflow.
	lastPosition = math.MaxUint32 - 2*maxRingBytes
)

// tag is part of a key's hash, and never zero. Keys with the same tag share a slot, so each pushes the other out.
type tag uint32

// position counts the bytes that a stripe's ring has advanced by, over all its laps.
type position uint32

// slot says where the newest entry with a tag was written. The ring may have overwritten it since.
type slot struct {
	tag tag
	at  position
}

func (s *slot) clear() { *s = slot{} }

// set is the slots among which a tag has to find its place. It fills one line of a processor's cache.
type set [8]slot

type stripe struct {
	mu    sync.Mutex
	ring  []byte
	index []set
	// head is where the next entry goes.
	head position
}

func (s *stripe) reset() { s.ring, s.index, s.head = nil, nil, 0 }

func (s *stripe) setOf(t tag) *set { return &s.index[uint64(t)*uint64(len(s.index))>>32] }

// find is nil if no slot has the tag.
func (s *stripe) find(t tag) *slot {
	if s.index == nil {
		return nil
	}
	slots := s.setOf(t)
	for i := range slots {
		if slots[i].tag == t {
			return &slots[i]
		}
	}
	return nil
}

// get gives a slice of the ring.
func (s *stripe) get(t tag, key []byte) (value []byte, found bool) {
	slot := s.find(t)
	if slot == nil || int(s.head-slot.at) > len(s.ring) {
		return nil, false
	}
	entry := s.ring[s.offset(slot.at):]
	keyEnd := headerBytes + int(binary.LittleEndian.Uint16(entry))
	valueEnd := keyEnd + int(binary.LittleEndian.Uint16(entry[2:]))
	if !bytes.Equal(entry[headerBytes:keyEnd], key) {
		return nil, false
	}
	return entry[keyEnd:valueEnd], true
}

// set overwrites a value of the same length where it lies, so keys that are only overwritten push nothing out.
func (s *stripe) set(t tag, key, value []byte) {
	if old, found := s.get(t, key); found && len(old) == len(value) {
		copy(old, value)
		return
	}
	at := s.reserve(headerBytes + len(key) + len(value))
	entry := s.ring[s.offset(at):]
	binary.LittleEndian.PutUint16(entry, uint16(len(key)))
	binary.LittleEndian.PutUint16(entry[2:], uint16(len(value)))
	copy(entry[headerBytes:], key)
	copy(entry[headerBytes+len(key):], value)
	s.point(slot{tag: t, at: at})
}

func (s *stripe) offset(at position) int { return int(at % position(len(s.ring))) }

// reserve advances the head past an entry, which must not run over the ring's end.
func (s *stripe) reserve(size int) position {
	if s.head > lastPosition {
		s.reset()
	}
	for len(s.ring) < maxRingBytes && int(s.head)+size > len(s.ring) {
		s.grow()
	}
	if left := len(s.ring) - s.offset(s.head); left < size {
		s.head += position(left)
	}
	at := s.head
	s.head += position(size)
	return at
}

// grow doubles the ring and the index. It happens only in the first lap, so every position keeps its offset.
func (s *stripe) grow() {
	ring, index := s.ring, s.index
	s.ring = make([]byte, max(minRingBytes, 2*len(ring)))
	s.index = make([]set, len(s.ring)/ringBytesPerSet)
	copy(s.ring, ring)
	for i := range index {
		for _, slot := range index[i] {
			if slot.tag != 0 {
				s.point(slot)
			}
		}
	}
}

// point puts a slot in the place of the one with its tag, or else of the oldest in its set.
func (s *stripe) point(newest slot) {
	slots := s.setOf(newest.tag)
	replaced := &slots[0]
	for i := range slots {
		if slots[i].tag == newest.tag {
			replaced = &slots[i]
			break
		}
		if slots[i].at < replaced.at || slots[i].tag == 0 {
			replaced = &slots[i]
		}
	}
	*replaced = newest
}
