// Package refcount numbers things that a store's replicas may share, and counts their owners. It is apart from the store
// because the replicas' jobs run side by side, so it needs a lock. Its answers depend only on the calls made to it.
package refcount

import "sync"

// Table is safe for concurrent use. A new id has one reference, so only the shared ones take memory. The zero value works.
type Table[ID ~uint64, Owner comparable] struct {
	mu   sync.Mutex
	last ID
	// extra counts the references to each shared id, beyond the first.
	extra map[ID]int
	// drafts has the id that each owner is still making.
	drafts map[Owner]ID
}

// Next gives an id above all earlier ones.
func (t *Table[ID, Owner]) Next() ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last++
	return t.last
}

// Share counts more references to an id. Next gives only higher ones afterwards.
func (t *Table[ID, Owner]) Share(id ID, references int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = max(t.last, id)
	if references <= 0 {
		return
	}
	if t.extra == nil {
		t.extra = make(map[ID]int)
	}
	t.extra[id] += references
}

// Release counts one reference less, and reports whether that was the last.
func (t *Table[ID, Owner]) Release(id ID) (last bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	extra := t.extra[id]
	if extra > 1 {
		t.extra[id]--
	} else {
		delete(t.extra, id)
	}
	return extra == 0
}

// SetDraft notes the id that an owner is making, so that whoever removes the owner can release it.
func (t *Table[ID, Owner]) SetDraft(owner Owner, id ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drafts == nil {
		t.drafts = make(map[Owner]ID)
	}
	t.drafts[owner] = id
}

// TakeDraft forgets an owner's draft, and gives it if there was one.
func (t *Table[ID, Owner]) TakeDraft(owner Owner) (id ID, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	id, found = t.drafts[owner]
	delete(t.drafts, owner)
	return id, found
}
