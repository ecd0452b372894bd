package store

import "encoding/binary"

const (
	// maxCachedBytes keeps large values from pushing many small ones out of the cache.
	maxCachedBytes = 16 << 10
	// maxUnread is how many puts in a row a follower caches though it reads nothing. Plain puts never do.
	maxUnread = 32
)

// cache is one table's share of the store's cache of newest versions.
type cache struct {
	store *Store
	// epoch tags its entries. A new one disowns them all.
	epoch       uint64
	expectReads bool
	// unread counts the puts since a read. Past maxUnread the cache is empty, and stays so.
	unread int
	key    []byte
}

func (s *Store) newCache() cache { return cache{store: s, epoch: s.epochs.Add(1)} }

func (c *cache) clear() { c.epoch = c.store.epochs.Add(1) }

func (c *cache) tagged(key []byte) []byte {
	c.key = append(binary.AppendUvarint(c.key[:0], c.epoch), key...)
	return c.key
}

func (c *cache) get(dst, key []byte) (extended []byte, found bool) {
	c.unread = 0
	return c.store.newest.Get(dst, c.tagged(key))
}

// write is for a new version, and set for one that a get has just missed.
func (c *cache) write(key, body []byte) {
	if c.unread++; c.expectReads {
		c.unread = 0
	}
	switch {
	case c.unread <= maxUnread:
		c.set(key, body)
	case c.unread == maxUnread+1:
		c.clear()
	}
}

func (c *cache) set(key, body []byte) {
	if len(body) > maxCachedBytes {
		c.drop(key)
	} else {
		c.store.newest.Set(c.tagged(key), body)
	}
}

func (c *cache) drop(key []byte) { c.store.newest.Delete(c.tagged(key)) }
