package bytecache

import (
	"iter"
	"runtime"
)

const (
	// prefetchGroup is about how many misses a processor can wait for at once.
	prefetchGroup = 16
	// prefetchBytes is how much of an entry is loaded, a line of the processor's cache at a time.
	prefetchBytes = 256
	lineBytes     = 64
)

// lookup is a key's place in the cache.
type lookup struct {
	stripe *stripe
	tag    tag
}

// Prefetch brings some keys' entries into the processor's cache, and changes nothing. A lookup spends most of its time
// waiting for memory, first for the index and then for the entry. Here those waits overlap.
func (c *Cache) Prefetch(keys iter.Seq[[]byte]) {
	group := make([]lookup, 0, prefetchGroup)
	for key := range keys {
		// Taking a lock waits for all earlier loads, so the group's locks come first. A key whose lock is taken is left out.
		if s, tag := c.locate(key); s.mu.TryLock() {
			group = append(group, lookup{stripe: s, tag: tag})
		}
		if len(group) == prefetchGroup {
			loadAndUnlock(group)
			group = group[:0]
		}
	}
	loadAndUnlock(group)
}

func loadAndUnlock(group []lookup) {
	var loaded byte
	for _, l := range group {
		if l.stripe.index != nil {
			loaded += byte(l.stripe.setOf(l.tag)[0].tag)
		}
	}
	for _, l := range group {
		if slot := l.stripe.find(l.tag); slot != nil {
			entry := l.stripe.ring[l.stripe.offset(slot.at):]
			for i := 0; i < min(len(entry), prefetchBytes); i += lineBytes {
				loaded += entry[i]
			}
		}
	}
	runtime.KeepAlive(loaded) // Or the compiler would drop the loads.
	for _, l := range group {
		l.stripe.mu.Unlock()
	}
}
