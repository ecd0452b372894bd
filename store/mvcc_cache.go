package store

import "encoding/binary"

const (
	// maxCachedBytes keeps large values from pushing many small ones out of the cache.
	maxCachedBytes = 16 << 10
	// maxUnread is how many puts in a row a follower caches though it reads nothing. Plain puts never do.
	maxUnread = 32
)

// cache is one replica's share of the store's cache of newest versions.
type cache struct {
	store *Store
	// epoch tags the replica's entries. Taking a new epoch disowns them all.
	epoch       uint64
	expectReads bool
	// unread counts the puts since a read. Past maxUnread the cache is empty, and stays so.
	unread int
	// key is the buffer for a tagged key.
	key []byte
}

func (s *Store) newCache() cache { return cache{store: s, epoch: s.epochs.Add(1)} }

func (c *cache) clear() { c.epoch = c.store.epochs.Add(1) }

func (c *cache) tagged(key []byte) []byte {
	c.key = append(binary.AppendUvarint(c.key[:0], c.epoch), key...)
	return c.key
}

// get appends the body of a key's newest version to dst, if the cache has it.
func (c *cache) get(dst, key []byte) (extended []byte, found bool) {
	c.unread = 0
	return c.store.newest.Get(dst, c.tagged(key))
}

// write caches a version that has just been put, unless the replica is a follower that never reads.
func (c *cache) write(key, body []byte) {
	c.unread++
	if c.expectReads {
		c.unread = 0
	}
	switch {
	case c.unread <= maxUnread:
		c.set(key, body)
	case c.unread == maxUnread+1:
		c.clear()
	}
}

// set caches the body of a key's newest version, unless it is too large.
func (c *cache) set(key, body []byte) {
	if len(body) > maxCachedBytes {
		c.drop(key)
	} else {
		c.store.newest.Set(c.tagged(key), body)
	}
}

func (c *cache) drop(key []byte) { c.store.newest.Delete(c.tagged(key)) }
