package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sort"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// A segment is a sorted, immutable list of entries, like an SSTable, stored as a series of the engine's values:
//
//	'x' id name      a block: whether it is the first, and then entries. The name is that of its last entry,
//	                 or for the last block the end of the segment's keys.
//	'x' id 'v' name  a large replaced version, which a search for other entries then need not read
//
// An entry is its length, a byte of flags, the length of the written value, its place unless that is 0, and then its name, its
// link and the replaced version, each after its own length. The place and all lengths are varints.
const (
	blockBytes = 4 << 10
	// apartBytes is the size from which a replaced version is stored apart from its block.
	apartBytes = 2 << 10
	apartTag   = 'v'

	entryDeleted = 1
	entryApart   = 2
	entryPlaced  = 4
)

// segmentID names a segment within one store. Ids ascend, so the engine sees history as a log: it is appended at one end
// and deleted at the other.
type segmentID uint64

func (id segmentID) key(name []byte) []byte {
	key := append(make([]byte, 0, segmentPrefixBytes+1+len(name)), segmentsTag)
	return append(binary.BigEndian.AppendUint64(key, uint64(id)), name...)
}

func (id segmentID) apartKey(name []byte) []byte { return append(id.key([]byte{apartTag}), name...) }

func (id segmentID) span() Span { return Span{Start: id.key(nil), End: (id + 1).key(nil)} }

func parseSegmentID(key []byte) segmentID { return segmentID(binary.BigEndian.Uint64(key[1:])) }

// segmentKind says what a segment's entries stand for. A reader joins the kinds that it wants with |.
type segmentKind uint32

const (
	// changeEntries list every put and deletion, with the version that it replaced unless the write was blind.
	changeEntries segmentKind = 1 << iota
	// settledEntries hold the versions that blind writes replaced.
	settledEntries
	// renewalEntries list the writes that only moved an expiry.
	renewalEntries

	versionEntries = changeEntries | settledEntries
)

// segment is the part of a stored segment that belongs to one replica.
type segment struct {
	id   segmentID
	kind segmentKind
	// keys is the prefixes of the entries in that part.
	keys           Span
	oldest, newest meta.Revision
	bytes          int64
}

func (s segment) proto() *wire.Segment {
	return &wire.Segment{
		Id: uint64(s.id), Kind: uint32(s.kind), Start: s.keys.Start, End: s.keys.End,
		Oldest: int64(s.oldest), Newest: int64(s.newest), Bytes: s.bytes,
	}
}

func segmentFrom(p *wire.Segment) segment {
	return segment{
		id: segmentID(p.Id), kind: segmentKind(p.Kind), keys: Span{Start: p.Start, End: p.End},
		oldest: meta.Revision(p.Oldest), newest: meta.Revision(p.Newest), bytes: p.Bytes,
	}
}

// entry is what happened to one key at one revision.
type entry struct {
	// name is the key's prefix and then the inverted revision.
	name []byte
	// valueBytes is the length of the value that was put. Only a deletion has its link here, since it may leave no slot.
	deleted    bool
	valueBytes int
	link       []byte
	position   meta.Place
	// replaced is the body of the version that was in force until then, or empty. If apart, it has only that version's revision.
	replaced []byte
	apart    bool
}

// changeEntry lists a write.
func changeEntry(name []byte, v Version) entry {
	if v.Deleted {
		return entry{name: name, deleted: true, link: v.Link, position: v.Place}
	}
	return entry{name: name, valueBytes: len(v.Value), position: v.Place}
}

func (e entry) revision() meta.Revision {
	_, revision := parseVersionKey(e.name)
	return revision
}

func (e entry) prefix() []byte { return e.name[:len(e.name)-revisionBytes] }

// of reports whether the entry is of the key with this prefix.
func (e entry) of(prefix []byte) bool { return bytes.HasPrefix(e.name, prefix) }

// segmentWriter makes a segment of entries that ascend. A writer that gets none stores nothing.
type segmentWriter struct {
	segment
	store *Store
	// block is what has yet to be stored, and last the name of the last entry.
	block, last, scratch []byte
}

func (s *Store) newSegmentWriter(kind segmentKind) segmentWriter {
	return segmentWriter{store: s, segment: segment{kind: kind}}
}

func (w *segmentWriter) empty() bool { return w.last == nil }

// has reports whether the last entry is of the key with this prefix.
func (w *segmentWriter) has(prefix []byte) bool { return bytes.HasPrefix(w.last, prefix) }

func (w *segmentWriter) add(batch Batch, e entry) {
	switch {
	case w.empty():
		w.id = w.store.segments.Next()
		w.keys.Start = bytes.Clone(e.prefix())
		w.oldest = meta.Newest
		w.block = []byte{1}
	case len(w.block) >= blockBytes:
		w.set(batch, w.id.key(w.last), w.block)
		w.block = append(w.block[:0], 0)
	}
	w.last = append(w.last[:0], e.name...)
	w.oldest, w.newest = min(w.oldest, e.revision()), max(w.newest, e.revision())

	var flags byte
	if e.deleted {
		flags |= entryDeleted
	}
	if len(e.replaced) >= apartBytes {
		flags |= entryApart
		w.set(batch, w.id.apartKey(e.name), e.replaced)
		e.replaced = append(appendRevision(nil, bodyRevision(e.replaced)), kindValue)
	}
	w.scratch = binary.AppendUvarint(append(w.scratch[:0], flags), uint64(e.valueBytes))
	if e.position != 0 {
		w.scratch[0] |= entryPlaced
		w.scratch = binary.AppendUvarint(w.scratch, uint64(e.position))
	}
	w.scratch = appendField(appendField(appendField(w.scratch, e.name), e.link), e.replaced)
	w.block = appendField(w.block, w.scratch)
}

func (w *segmentWriter) set(batch Batch, key, value []byte) {
	batch.Set(key, value)
	w.bytes += int64(len(value))
}

// finish stores the last block, and gives the segment if there is one.
func (w *segmentWriter) finish(batch Batch) []segment {
	if w.empty() {
		return nil
	}
	w.keys.End = pastPrefix(entry{name: w.last}.prefix())
	w.set(batch, w.id.key(w.keys.End), w.block)
	return []segment{w.segment}
}

func appendField(dst, field []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func cutField(fields []byte) (field, rest []byte) {
	length, start := binary.Uvarint(fields)
	end := start + int(length)
	return fields[start:end:end], fields[end:]
}

func parseEntry(encoded []byte) entry {
	encoded, _ = cutField(encoded)
	valueBytes, size := binary.Uvarint(encoded[1:])
	e := entry{deleted: encoded[0]&entryDeleted != 0, apart: encoded[0]&entryApart != 0, valueBytes: int(valueBytes)}
	if encoded[0]&entryPlaced != 0 {
		position, more := binary.Uvarint(encoded[1+size:])
		e.position, size = meta.Place(position), size+more
	}
	e.name, encoded = cutField(encoded[1+size:])
	e.link, encoded = cutField(encoded)
	e.replaced, _ = cutField(encoded)
	return e
}

// segmentCursor moves among a segment's entries. It copies one block at a time, so many cursors can share an iterator.
// Each move reports whether it found an entry, which lasts until the next move.
type segmentCursor struct {
	entry
	id segmentID
	// keys is the part of the segment that the cursor sees.
	keys   Span
	blocks Iterator

	// A search for any name from lowest through highest leads to block. The entry starts at offsets[place] in it.
	block, lowest, highest []byte
	offsets                []uint32
	place                  int
}

// open points the cursor at the part of a segment that lies within a span.
func (c *segmentCursor) open(s segment, within Span, blocks Iterator) {
	c.id, c.keys, c.blocks = s.id, s.keys.intersect(within), blocks
	c.offsets = c.offsets[:0]
}

func (c *segmentCursor) seekGE(name []byte) bool {
	name = later(name, c.keys.Start)
	return bytes.Compare(name, c.keys.End) < 0 && c.land(c.search(name))
}

func (c *segmentCursor) seekLT(name []byte) bool {
	name = earlier(name, c.keys.End)
	if bytes.Compare(name, c.keys.Start) <= 0 {
		return false
	}
	place := c.search(name)
	if place == 0 && c.block[0] == 0 {
		c.load(c.blocks.SeekLT(c.id.key(c.highest)))
		place = len(c.offsets)
	}
	return c.land(place - 1)
}

func (c *segmentCursor) next() bool {
	if c.place+1 < len(c.offsets) {
		return c.land(c.place + 1)
	}
	return c.seekGE(append(c.name, 0)) // The name has no spare capacity, so this copies it.
}

// search loads the block for a name, and gives the place of its first entry at or above that name.
func (c *segmentCursor) search(name []byte) int {
	if len(c.offsets) == 0 || bytes.Compare(name, c.lowest) < 0 || bytes.Compare(name, c.highest) > 0 {
		c.load(c.blocks.SeekGE(c.id.key(name)))
		c.lowest = append(c.lowest[:0], earlier(name, c.lowest)...)
	}
	reaches := func(place int) bool { return bytes.Compare(c.entryAt(place).name, name) >= 0 }
	if next := c.place + 1; next < len(c.offsets) && reaches(next) && !reaches(c.place) {
		return next // A walk mostly seeks the very next entry.
	}
	return sort.Search(len(c.offsets), reaches)
}

// load copies the block that a seek has found.
func (c *segmentCursor) load(found bool) {
	if !found || parseSegmentID(c.blocks.Key()) != c.id {
		panic(fmt.Sprintf("store: segment %d of the history lacks a block", c.id))
	}
	c.block = append(c.block[:0], c.blocks.Value()...)
	c.offsets = c.offsets[:0]
	for rest := c.block[1:]; len(rest) > 0; _, rest = cutField(rest) {
		c.offsets = append(c.offsets, uint32(len(c.block)-len(rest)))
	}
	c.lowest = append(c.lowest[:0], c.entryAt(0).name...)
	c.highest = append(c.highest[:0], c.blocks.Key()[segmentPrefixBytes:]...)
}

func (c *segmentCursor) entryAt(place int) entry { return parseEntry(c.block[c.offsets[place]:]) }

func (c *segmentCursor) land(place int) bool {
	if place < 0 || place >= len(c.offsets) {
		return false
	}
	c.place = place
	c.entry = c.entryAt(place)
	return c.keys.contains(c.name)
}

// replacedBody gives the body of the version that the entry replaced. It lasts until any cursor of the iterator moves.
func (c *segmentCursor) replacedBody() []byte {
	if !c.apart {
		return c.replaced
	}
	if key := c.id.apartKey(c.name); !c.blocks.SeekGE(key) || !bytes.Equal(c.blocks.Key(), key) {
		panic(fmt.Sprintf("store: segment %d of the history lacks a large version", c.id))
	}
	return c.blocks.Value()
}

// seekAfter moves to the first thing that happened to a key after a revision. It takes the name of that key and revision.
func (c *segmentCursor) seekAfter(name []byte) bool {
	return c.seekLT(name) && c.of(entry{name: name}.prefix())
}

// seekInForce moves to the entry that replaced the version which a key had at a revision, if the segment has that version.
func (c *segmentCursor) seekInForce(name []byte) bool {
	return c.seekAfter(name) && len(c.replaced) > 0 && bodyRevision(c.replaced) <= entry{name: name}.revision()
}
