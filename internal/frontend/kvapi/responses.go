package kvapi

import "iter"

const (
	// responseBytes is well within the 4 MiB that gRPC's clients take unless told otherwise.
	responseBytes = 1 << 20
	// itemFraming is the most that a list adds to an item: its tag and its length.
	itemFraming = 5
)

// responses cuts a list into runs for one response each, and says of each whether more follow.
// An item that is too large goes alone, and an empty list is one run.
func responses[T interface{ SizeVT() int }](items []T) iter.Seq2[[]T, bool] {
	return func(yield func([]T, bool) bool) {
		start, room := 0, responseBytes
		for i, item := range items {
			size := item.SizeVT() + itemFraming
			if size > room && i > start {
				if !yield(items[start:i], true) {
					return
				}
				start = i
				room = responseBytes
			}
			room -= size
		}
		yield(items[start:], false)
	}
}
