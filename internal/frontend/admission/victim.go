package admission

import "time"

// grace is the least time that a connection has to make its first call, and then to hear that it is refused.
// Newer ones wait in the kernel's queue.
const grace = 50 * time.Millisecond

// priority is how likely a pending connection is to be a peer's. A distant peer needs many times the grace for its
// handshakes, so age alone cannot decide which connection to close.
type priority int

const (
	// refused is a connection that has made a call for which there was no room.
	refused priority = iota
	unknown
	// fromPeerHost is a connection from a host that this node has dialled.
	fromPeerHost
)

// chooseVictim gives the index of the pending connection to close: the oldest of the lowest priority whose grace is
// over. Otherwise it says how long to wait for one.
//
// A higher priority is spared only while the lower ones hold at least half of the room. With less, the kernel's queue
// would move too slowly for a peer that is still in it.
func chooseVictim(pending []*connection, now time.Time) (at int, wait time.Duration) {
	wait = grace
	for lowest, seen := refused, 0; 2*seen < len(pending); lowest++ {
		for i, c := range pending {
			if c.priority != lowest {
				continue
			}
			left := grace - now.Sub(c.since)
			if left <= 0 {
				return i, 0
			}
			wait = min(wait, left)
			seen++
		}
	}
	return 0, wait
}
