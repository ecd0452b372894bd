package node

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// pinLife is how long a pin holds unless it is renewed.
	pinLife = 10 * time.Second
	// maxPins is where further pins are folded together, which protects more than it must.
	maxPins = 256
)

// pins is what running scans and transactions still read. No horizon passes them.
type pins struct{ held []pin }

// pin keeps a range readable at a revision.
type pin struct {
	conn     ConnID
	keys     meta.Range
	revision meta.Revision
	expires  time.Duration
}

// set replaces a connection's pin.
func (ps *pins) set(conn ConnID, asked *api.Pin, now time.Duration) {
	added := pin{
		conn: conn, keys: meta.Range{Start: string(asked.GetStart()), End: string(asked.GetEnd())},
		revision: meta.Revision(asked.GetRevision()), expires: now + pinLife,
	}
	ps.held = slices.DeleteFunc(ps.held, func(p pin) bool { return p.conn == conn })
	if len(ps.held) >= maxPins {
		// Folding never puts an expiry off again, or the oldest revision would be handed on for ever.
		added = pin{revision: added.revision, expires: added.expires.Truncate(pinLife) + pinLife}
		if i := slices.IndexFunc(ps.held, func(p pin) bool { return p.conn == 0 && p.expires == added.expires }); i >= 0 {
			ps.held[i].revision = min(ps.held[i].revision, added.revision)
			return
		}
	}
	ps.held = append(ps.held, added)
}

// oldest is the lowest revision that some of these keys must stay readable at.
func (ps *pins) oldest(keys meta.Range) meta.Revision {
	oldest := meta.Newest
	for _, p := range ps.held {
		if p.revision < oldest && p.keys.Overlaps(keys) {
			oldest = p.revision
		}
	}
	return oldest
}

func (ps *pins) expire(now time.Duration) {
	ps.held = slices.DeleteFunc(ps.held, func(p pin) bool { return p.expires < now })
}
