package node

import "slices"

// push appends an item to a list, most often a repeated field of a frame.
func push[T any](list *[]T, item T) { *list = append(*list, item) }

// pop takes the first item off a queue that is not empty, and leaves no reference to it in the queue's array.
func pop[T any](queue *[]T) T {
	first := (*queue)[0]
	clear((*queue)[:1])
	*queue = (*queue)[1:]
	return first
}

// without removes an item from a list, in place.
func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// find returns the first item that matches, or nil.
func find[T any](list []*T, matches func(*T) bool) *T {
	if i := slices.IndexFunc(list, matches); i >= 0 {
		return list[i]
	}
	return nil
}
