package meta

import (
	"iter"

	"github.com/tidwall/btree"
)

// Bounded is a value that stands for a range of keys, such as a shard's route or replica.
type Bounded interface{ Bounds() Range }

// Bounds returns the range itself, so that a RangeMap can hold bare ranges.
func (r Range) Bounds() Range { return r }

// RangeMap finds values by the keys that they hold. The values' ranges do not overlap, and may leave gaps.
// The zero RangeMap is empty and ready to use.
//
// The map asks a value for its bounds at each lookup. So the end of a value's range may change while the value is in the
// map, as in a split or a merge, but the start may not.
type RangeMap[T Bounded] struct{ byStart btree.Map[string, T] }

// Len is the number of values.
func (m *RangeMap[T]) Len() int { return m.byStart.Len() }

// Set adds a value, in place of any with the same start. The caller sees to other overlaps, usually with Evict.
func (m *RangeMap[T]) Set(value T) { m.byStart.Set(value.Bounds().Start, value) }

// Delete removes the value whose range begins at start, if there is one.
func (m *RangeMap[T]) Delete(start string) { m.byStart.Delete(start) }

// Evict makes room for a newer value by removing and returning all the values that overlap keys. If any of them is not
// outdated, which for shards means of a lower generation, Evict removes nothing and reports false.
func (m *RangeMap[T]) Evict(keys Range, outdated func(T) bool) (evicted []T, ok bool) {
	evicted = m.Overlapping(keys)
	for _, value := range evicted {
		if !outdated(value) {
			return nil, false
		}
	}
	for _, value := range evicted {
		m.Delete(value.Bounds().Start)
	}
	return evicted, true
}

// StartingAt returns the value whose range begins exactly at start, or the zero T.
func (m *RangeMap[T]) StartingAt(start string) T {
	value, _ := m.byStart.Get(start)
	return value
}

// Find returns the value that holds key, or the zero T if the key lies in a gap.
func (m *RangeMap[T]) Find(key string) (found T) {
	m.byStart.Descend(key, func(_ string, value T) bool {
		if value.Bounds().Contains(key) {
			found = value
		}
		return false
	})
	return found
}

// FindBelow returns the value that holds the keys just below end, or the zero T. An empty end is the end of the key space.
func (m *RangeMap[T]) FindBelow(end string) (found T) {
	for value := range m.Below(end) {
		if value.Bounds().ContainsBelow(end) {
			found = value
		}
		break
	}
	return found
}

// Overlapping lists, in key order, the values that share a key with a range that is not empty.
func (m *RangeMap[T]) Overlapping(keys Range) (found []T) {
	for value := range m.From(keys.Start) {
		if !value.Bounds().Overlaps(keys) {
			break
		}
		found = append(found, value)
	}
	return found
}

// All yields every value in key order. The map must not change during this or any other iteration.
func (m *RangeMap[T]) All() iter.Seq[T] { return m.From("") }

// From yields values in key order, from the one that holds key, or else the first one after key.
func (m *RangeMap[T]) From(key string) iter.Seq[T] {
	return func(yield func(T) bool) {
		first := key
		m.byStart.Descend(key, func(start string, value T) bool {
			if value.Bounds().Contains(key) {
				first = start
			}
			return false
		})
		m.byStart.Ascend(first, func(_ string, value T) bool { return yield(value) })
	}
}

// Below yields, in descending order, the values that begin below end. An empty end is the end of the key space.
func (m *RangeMap[T]) Below(end string) iter.Seq[T] {
	return func(yield func(T) bool) {
		if end == "" {
			m.byStart.Reverse(func(_ string, value T) bool { return yield(value) })
			return
		}
		m.byStart.Descend(end, func(start string, value T) bool { return start == end || yield(value) })
	}
}

// Complete reports whether the values leave no gap in the key space.
func (m *RangeMap[T]) Complete() bool {
	next := ""
	for value := range m.All() {
		if value.Bounds().Start != next {
			return false
		}
		next = value.Bounds().End
	}
	return m.Len() > 0 && next == ""
}
