// Package bytecache is a cache of byte strings whose entries and index together stay within a given size,
// however small the entries are. It stands in for a library because fastcache, the nearest, takes at least 32 MiB
// and lets its index grow outside the size that it is given.
//
// It is divided into stripes of one size, each with its own lock. A stripe appends entries to a ring, where the newest
// overwrite the oldest, and finds them through a set-associative index. Neither holds pointers for the collector to follow.
package bytecache

import "github.com/cespare/xxhash/v2"

// Cache is safe for concurrent use. What it forgets depends only on the calls made to it.
type Cache struct{ stripes []stripe }

// New makes a cache that grows up to a size, or to half a mebibyte if that is more.
func New(bytes int) *Cache { return &Cache{stripes: make([]stripe, max(1, bytes/stripeBytes))} }

// locate picks a key's stripe by one half of its hash, and gives the other half as its tag there.
func (c *Cache) locate(key []byte) (*stripe, tag) {
	hash := xxhash.Sum64(key)
	return &c.stripes[(hash>>32)*uint64(len(c.stripes))>>32], tag(hash) | 1
}

// Get appends to dst the value that was last set for a key, unless that has been deleted or forgotten.
func (c *Cache) Get(dst, key []byte) (extended []byte, found bool) {
	s, tag := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	value, found := s.get(tag, key)
	return append(dst, value...), found
}

// Set replaces a key's value. If the entry is too large to keep, the key is left with none.
func (c *Cache) Set(key, value []byte) {
	if len(key)+len(value) > maxEntryBytes {
		c.Delete(key)
		return
	}
	s, tag := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(tag, key, value)
}

// Delete forgets a key.
func (c *Cache) Delete(key []byte) {
	s, tag := c.locate(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot := s.find(tag); slot != nil {
		slot.clear()
	}
}

// Reset forgets everything, and frees the memory.
func (c *Cache) Reset() {
	for i := range c.stripes {
		s := &c.stripes[i]
		s.mu.Lock()
		s.reset()
		s.mu.Unlock()
	}
}
