package sim

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// A node keeps a pin for pinLife, and waits pinGrace after a start for those that it had before.
	pinLife  = 10 * time.Second
	pinGrace = 3 * time.Second
	// pinnableHistory is the shortest that leaves a scan the time to pin its snapshot.
	pinnableHistory = 2 * time.Second
)

// pinChecker allows a scan to lose its snapshot only if some node saw that pass out of the history without a pin for it.
type pinChecker struct {
	history time.Duration
	holders []*pinHolder
	// writes is the commands with writes that leaders have logged.
	writes []loggedWrite
}

// loggedWrite is a command's last revision, its stamp's time of day, and the true time.
type loggedWrite struct {
	revision meta.Revision
	stamped  meta.Time
	at       time.Duration
}

// pinHolder is the pins that one life of a node was given.
type pinHolder struct {
	*world
	checker *pinChecker
	started time.Duration
	// ranUntil is the true time of its last turn, and believed the latest time of day that it has had reason to believe.
	ranUntil time.Duration
	believed meta.Time
	// spells has all that each client has pinned, in order. The last still lasts.
	spells map[string][]pinSpell
}

// pinSpell is a time with one pin, or with none.
type pinSpell struct {
	pin *api.Pin
	// reached is historyStart when it ended.
	reached meta.Revision
}

func (c *pinChecker) newHolder(w *world) *pinHolder {
	h := &pinHolder{world: w, checker: c, started: w.now, spells: map[string][]pinSpell{}}
	c.holders = append(c.holders, h)
	return h
}

func (h *pinHolder) setTime(believed meta.Time) {
	if h.now >= h.started+pinGrace {
		h.ranUntil, h.believed = h.now, max(h.believed, believed)
	}
}

// historyStart is how far the node may have moved a horizon where nothing was pinned: to the last write that is older
// than the history, truly or by clocks that have misled it.
func (h *pinHolder) historyStart() (revision meta.Revision) {
	history := h.checker.history - clockSlack
	for _, w := range h.checker.writes {
		if h.ranUntil != 0 && (w.at <= h.ranUntil-history || w.stamped <= h.believed.Add(-history)) {
			revision = max(revision, w.revision)
		}
	}
	return revision
}

func (h *pinHolder) asked(client string, frame *api.RequestFrame, believed meta.Time) {
	for _, request := range frame.Requests {
		if pin := request.GetPin(); pin != nil {
			h.setTime(believed)
			h.begin(client, pin)
			h.after(pinLife, func() {
				if spells := h.spells[client]; spells[len(spells)-1].pin == pin {
					h.begin(client, nil)
				}
			})
		}
	}
}

func (h *pinHolder) spellsOf(client string) []pinSpell {
	if h.spells[client] == nil {
		h.spells[client] = []pinSpell{{}}
	}
	spells := h.spells[client]
	spells[len(spells)-1].reached = h.historyStart()
	return spells
}

func (h *pinHolder) begin(client string, pin *api.Pin) {
	h.spells[client] = append(h.spellsOf(client), pinSpell{pin: pin})
}

func (s pinSpell) exposes(page *api.ScanPage) bool {
	pinned := meta.Range{Start: string(s.pin.GetStart()), End: string(s.pin.GetEnd())}
	holds := s.pin != nil && s.pin.Revision <= page.Revision && pinned.Covers(meta.Range{Start: string(page.Start), End: string(page.End)})
	return !holds && s.reached > meta.Revision(page.Revision)
}

// mayHaveLost reports whether a page may rightly be refused as compacted.
func (c *pinChecker) mayHaveLost(client string, page *api.ScanPage) bool {
	return page.Revision != 0 && slices.ContainsFunc(c.holders, func(h *pinHolder) bool {
		return slices.ContainsFunc(h.spellsOf(client), func(s pinSpell) bool { return s.exposes(page) })
	})
}

// outlived reports whether a revision is older than the history.
func (c *pinChecker) outlived(revision meta.Revision) bool {
	return slices.ContainsFunc(c.holders, func(h *pinHolder) bool { return h.historyStart() > revision })
}
