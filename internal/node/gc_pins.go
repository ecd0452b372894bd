package node

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// pinLife is how long a pin holds unless it is renewed.
	pinLife = 10 * time.Second
	// maxPins is where further pins are folded together, which protects more than it must.
	maxPins = 1024
)

// gcPins is what running scans and transactions still read. No GC threshold passes a pin while the disks have room.
type gcPins struct {
	// held is in order of revision.
	held []pin
}

// pin keeps a range readable at a revision.
type pin struct {
	// conn and slot name the pin. One that this node has folded has no conn.
	conn     ConnID
	slot     uint32
	keys     meta.Range
	revision meta.Revision
	// folded says that the pin stands for several readers, some of them at later revisions.
	folded  bool
	expires time.Duration
}

// set replaces the pin in one of a connection's slots.
func (ps *gcPins) set(conn ConnID, asked *api.GCPin, now time.Duration) {
	added := pin{
		conn: conn, slot: asked.GetSlot(), keys: meta.Range{Start: string(asked.GetStart()), End: string(asked.GetEnd())},
		revision: meta.Revision(asked.GetRevision()), folded: asked.GetFolded(), expires: now + pinLife,
	}
	ps.held = slices.DeleteFunc(ps.held, func(p pin) bool { return p.conn == conn && p.slot == added.slot })
	if len(ps.held) >= maxPins {
		added = ps.fold(added)
	}
	at, _ := slices.BinarySearchFunc(ps.held, added, func(a, b pin) int { return cmp.Compare(a.revision, b.revision) })
	ps.held = slices.Insert(ps.held, at, added)
}

// fold takes out the folded pin that expires with a new one, if there is any, and returns one that stands for both.
// It never puts an expiry off again, or the oldest revision would be handed on for ever.
func (ps *gcPins) fold(added pin) pin {
	both := pin{keys: added.keys, revision: added.revision, folded: true, expires: added.expires.Truncate(pinLife) + pinLife}
	if i := slices.IndexFunc(ps.held, func(p pin) bool { return p.conn == 0 && p.expires == both.expires }); i >= 0 {
		both.keys = both.keys.Hull(ps.held[i].keys)
		both.revision = min(both.revision, ps.held[i].revision)
		ps.held = slices.Delete(ps.held, i, i+1)
	}
	return both
}

// limit is how far the GC threshold of some keys may move, from where it is towards where it is wanted. A pin that the
// threshold has passed already does not count: its reader has lost the snapshot, though it may not know that yet.
func (ps *gcPins) limit(keys meta.Range, threshold, wanted meta.Revision) meta.Revision {
	for i := range ps.held {
		switch p := &ps.held[i]; {
		case p.revision >= wanted:
			return wanted
		case (p.revision >= threshold || p.folded) && p.keys.Overlaps(keys):
			return p.revision
		}
	}
	return wanted
}

func (ps *gcPins) expire(now time.Duration) {
	ps.held = slices.DeleteFunc(ps.held, func(p pin) bool { return p.expires < now })
}
