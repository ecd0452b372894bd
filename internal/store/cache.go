package store

import "encoding/binary"

const (
	// maxCachedBytes keeps large values from pushing many small ones out of the cache.
	maxCachedBytes = 16 << 10
	// A table stops caching its puts after this many in a row with no read. On a follower, plain puts never read.
	maxUnreadFollowing = 32
	maxUnreadLeading   = 1 << 17
)

// cache is one table's share of the store's cache of newest versions.
type cache struct {
	store *Store
	// epoch tags its entries. A new one disowns them all.
	epoch       uint64
	expectReads bool
	// unread counts the puts since a read.
	unread int
	// dormant says that the cache is empty, and stays so until the next read.
	dormant bool
	key     []byte
}

func (s *Store) newCache() cache { return cache{store: s, epoch: s.epochs.Add(1)} }

func (c *cache) clear() { c.epoch = c.store.epochs.Add(1) }

func (c *cache) tagged(key []byte) []byte {
	c.key = append(binary.AppendUvarint(c.key[:0], c.epoch), key...)
	return c.key
}

func (c *cache) get(dst, key []byte) (extended []byte, found bool) {
	c.unread, c.dormant = 0, false
	return c.store.newest.HasGet(dst, c.tagged(key))
}

// write is for a new version, and set for one that a get has just missed.
func (c *cache) write(key, body []byte) {
	limit := maxUnreadFollowing
	if c.expectReads {
		limit = maxUnreadLeading
	}
	switch c.unread++; {
	case c.unread <= limit:
		c.dormant = false
		c.set(key, body)
	case !c.dormant:
		c.dormant = true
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

func (c *cache) drop(key []byte) { c.store.newest.Del(c.tagged(key)) }
