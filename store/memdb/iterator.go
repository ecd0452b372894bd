package memdb

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/store"
)

// The model has no tombstones. So that what the store does about them is tested too, an iterator claims to have passed
// so much litter on its way to one key in litteredShare, and to either end.
const (
	litter        = 1000
	litteredShare = 4
)

type position uint8

const (
	needsSeek position = iota
	beforeFirst
	atKey
	afterLast
)

type iterator struct {
	engine   *Engine // nil once closed
	cursor   btree.MapIter[string, string]
	bounds   bounds
	position position
	found    bool
	passed   int
	// Each move spoils these, so that a caller who keeps them too long reads nonsense, as it might from a disk.
	key, value []byte
}

func (it *iterator) SeekGE(key []byte) bool { return it.seekGE(string(key)) }

func (it *iterator) SeekVersion(key []byte) bool {
	target, length := string(key), store.PrefixLength(key)
	if !it.bounds.contains(target) {
		panic(fmt.Sprintf("memdb: SeekVersion(%q) outside the span %q", target, it.bounds))
	}
	it.found = it.seekGE(target) && it.hasPrefix(target[:length])
	it.position = needsSeek
	return it.found
}

func (it *iterator) SeekLT(key []byte) bool { return it.seekLT(string(key)) }

func (it *iterator) Next() bool {
	switch it.positioned() {
	case beforeFirst:
		return it.seekGE(it.bounds.start)
	case atKey:
		return it.land(it.cursor.Next(), afterLast)
	}
	return false
}

func (it *iterator) NextKey() bool {
	prefix := string(it.Key()[:store.PrefixLength(it.key)])
	for it.Next() {
		if !it.hasPrefix(prefix) {
			return true
		}
	}
	return false
}

func (it *iterator) Prev() bool {
	switch it.positioned() {
	case afterLast:
		return it.seekLT(it.bounds.end)
	case atKey:
		return it.land(it.cursor.Prev(), beforeFirst)
	}
	return false
}

func (it *iterator) Key() []byte {
	it.mustBeAtKey()
	return slices.Clip(it.key)
}

func (it *iterator) Value() []byte {
	it.mustBeAtKey()
	it.value = append(it.value[:0], it.cursor.Value()...)
	return slices.Clip(it.value)
}

func (it *iterator) Close() {
	it.land(false, needsSeek)
	it.engine.mu.Lock()
	defer it.engine.mu.Unlock()
	it.engine.iterators--
	it.engine = nil
}

func (it *iterator) seekGE(key string) bool {
	return it.land(it.cursor.Seek(max(key, it.bounds.start)), afterLast)
}

func (it *iterator) seekLT(key string) bool {
	if it.cursor.Seek(min(key, it.bounds.end)) {
		return it.land(it.cursor.Prev(), beforeFirst)
	}
	return it.land(it.cursor.Last(), beforeFirst)
}

// land ends a move of the cursor.
func (it *iterator) land(found bool, otherwise position) bool {
	if it.engine == nil {
		panic("memdb: an iterator is used after Close")
	}
	clear(it.key)
	clear(it.value)
	it.position = otherwise
	it.found = found && it.bounds.contains(it.cursor.Key())
	if it.found {
		it.position = atKey
		it.key = append(it.key[:0], it.cursor.Key()...)
	}
	it.passed++
	if !it.found || crc32.ChecksumIEEE(it.key)%litteredShare == 0 {
		it.passed += litter
	}
	return it.found
}

func (it *iterator) hasPrefix(prefix string) bool {
	return store.PrefixLength(it.key) == len(prefix) && strings.HasPrefix(it.cursor.Key(), prefix)
}

func (it *iterator) positioned() position {
	if it.position == needsSeek {
		panic("memdb: only a seek may come first, or follow SeekVersion")
	}
	return it.position
}

func (it *iterator) mustBeAtKey() {
	if !it.found {
		panic("memdb: the iterator is at no key")
	}
}

func (it *iterator) ValueLength() int {
	it.mustBeAtKey()
	return len(it.cursor.Value())
}

func (it *iterator) Passed() int { return it.passed }
