package admission

import (
	"container/heap"
	"slices"
)

// lagFactor is by how many times its own work a caller may have fallen behind, and still catch up. A stream is not waiting
// while its next frame is read, and must not lose its turn for that.
const lagFactor = 4

// account is a place in a tree of start-time fair queues: the node at the root, then its users, then their clients. Of the
// children that wait, an account always serves the one that has had the least.
type account struct {
	parent   *account
	name     string
	children map[string]*account

	// served is the work that the account has been given, and level what its most favoured child had when it was served.
	served, level int64
	// waiting is the children that have a waiter, as a heap. index is this account's place in its parent's.
	waiting byService
	index   int
	// waiters is a client's, oldest first.
	waiters []*waiter
}

// waiter is some requests that wait for room in the window.
type waiter struct {
	client *Share
	cost   Cost
	// admitted gets the ticket.
	admitted chan Ticket
}

// child finds or adds the child of a name.
func (a *account) child(name string) *account {
	found := a.children[name]
	if found == nil {
		found = &account{parent: a, name: name, served: a.level}
		if a.children == nil {
			a.children = map[string]*account{}
		}
		a.children[name] = found
	}
	return found
}

// remove takes an account out of the tree, and with it a user that has no other client.
func (a *account) remove() {
	for ; a.parent != nil && len(a.children) == 0; a = a.parent {
		delete(a.parent.children, a.name)
	}
}

// share is an account's part of an amount, if each level is divided evenly.
func (a *account) share(amount int64) int64 {
	for ; a.parent != nil; a = a.parent {
		amount /= int64(max(len(a.parent.children), 1)) // A stream that is closing may have left already.
	}
	return amount
}

func (a *account) waits() bool { return len(a.waiters)+len(a.waiting) > 0 }

// catchUp comes before an account asks for some work. Time in which it asked for nothing earns it no credit.
func (a *account) catchUp(work int64) {
	for ; a.parent != nil && !a.waits(); a = a.parent {
		a.served = max(a.served, a.parent.level-lagFactor*work)
	}
}

// charge counts work as given to a client, and so to its user.
func (a *account) charge(work int64) {
	for ; a.parent != nil; a = a.parent {
		a.parent.level = max(a.parent.level, a.served)
		a.served += work
		if a.waits() {
			heap.Fix(&a.parent.waiting, a.index)
		}
	}
}

// push adds a waiter to a client's account.
func (a *account) push(w *waiter) {
	listed := a.waits()
	a.waiters = append(a.waiters, w)
	for ; !listed && a.parent != nil; a = a.parent {
		listed = a.parent.waits()
		heap.Push(&a.parent.waiting, a)
	}
}

// drop takes a waiter from a client's account, and reports whether it was there.
func (a *account) drop(w *waiter) bool {
	switch i := slices.Index(a.waiters, w); i {
	case -1:
		return false
	case 0:
		a.waiters[0] = nil
		a.waiters = a.waiters[1:]
	default:
		a.waiters = slices.Delete(a.waiters, i, i+1)
	}
	for ; !a.waits() && a.parent != nil; a = a.parent {
		heap.Remove(&a.parent.waiting, a.index)
	}
	return true
}

// next is the waiter whose turn it is, in an account that waits.
func (a *account) next() *waiter {
	for len(a.waiting) > 0 {
		a = a.waiting[0]
	}
	return a.waiters[0]
}

// byService implements heap.Interface.
type byService []*account

func (h byService) Len() int { return len(h) }

func (h byService) Less(i, j int) bool { return h[i].served < h[j].served }

func (h byService) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *byService) Push(added any) {
	a := added.(*account)
	a.index = len(*h)
	*h = append(*h, a)
}

func (h *byService) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return a
}
