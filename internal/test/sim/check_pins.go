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
	// compactionGrace is the history that an etcd cluster keeps however it is compacted.
	compactionGrace = time.Minute
)

// pinChecker allows a scan to lose its snapshot only if some node saw that pass out of the history without a pin for it.
type pinChecker struct {
	history time.Duration
	holders []*pinHolder
	// writes is the commands with writes that leaders have logged.
	writes []loggedWrite
	// compacted is the highest revision at which a caller has asked for an etcd cluster to be compacted.
	compacted meta.Revision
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
	// intervals has all that each client has pinned, in order. The last still lasts.
	intervals map[string][]pinInterval
}

// pinInterval is a time in which a client's pins stayed the same.
type pinInterval struct {
	pins  [meta.PinSlots]*api.GCPin
	began time.Duration
	// reached is historyStart when it ended.
	reached meta.Revision
}

func (c *pinChecker) newHolder(w *world) *pinHolder {
	h := &pinHolder{world: w, checker: c, started: w.now, intervals: map[string][]pinInterval{}}
	c.holders = append(c.holders, h)
	return h
}

func (h *pinHolder) setTime(believed meta.Time) {
	if h.now >= h.started+pinGrace {
		h.ranUntil = h.now
		h.believed = max(h.believed, believed)
	}
}

// historyStart is how far the node may have moved a GC threshold where nothing was pinned: to the last write that is older
// than the history, truly or by clocks that have misled it.
func (h *pinHolder) historyStart() (revision meta.Revision) {
	for _, w := range h.checker.writes {
		older := func(age time.Duration) bool {
			return h.ranUntil != 0 && (w.at <= h.ranUntil-age+clockSlack || w.stamped <= h.believed.Add(clockSlack-age))
		}
		if older(h.checker.history) {
			revision = max(revision, w.revision)
		} else if older(compactionGrace) {
			revision = max(revision, min(w.revision, h.checker.compacted-1))
		}
	}
	return revision
}

func (h *pinHolder) asked(client string, frame *api.RequestFrame, believed meta.Time) {
	for _, request := range frame.Requests {
		if pin := request.GetPin(); pin != nil && pin.Slot < meta.PinSlots {
			h.setTime(believed)
			h.begin(client, pin.Slot, pin)
			h.after(pinLife, func() {
				if intervals := h.intervals[client]; intervals[len(intervals)-1].pins[pin.Slot] == pin {
					h.begin(client, pin.Slot, nil)
				}
			})
		}
	}
}

func (h *pinHolder) intervalsOf(client string) []pinInterval {
	if h.intervals[client] == nil {
		h.intervals[client] = []pinInterval{{}}
	}
	intervals := h.intervals[client]
	intervals[len(intervals)-1].reached = h.historyStart()
	return intervals
}

func (h *pinHolder) begin(client string, slot uint32, pin *api.GCPin) {
	intervals := h.intervalsOf(client)
	next := pinInterval{pins: intervals[len(intervals)-1].pins, began: h.now}
	next.pins[slot] = pin
	if last := len(intervals) - 1; last > 0 && intervals[last].began == h.now {
		intervals = intervals[:last] // It lasted no time, as between two pins of one frame, so no GC threshold moved in it.
	}
	h.intervals[client] = append(intervals, next)
}

func (s pinInterval) exposes(page *api.ScanPage) bool {
	holds := func(pin *api.GCPin) bool {
		pinned := meta.Range{Start: string(pin.GetStart()), End: string(pin.GetEnd())}
		readable := pin != nil && (pin.Revision == page.Revision || pin.Folded && pin.Revision < page.Revision)
		return readable && pinned.Covers(meta.Range{Start: string(page.Start), End: string(page.End)})
	}
	return !slices.ContainsFunc(s.pins[:], holds) && s.reached > meta.Revision(page.Revision)
}

// mayHaveLost reports whether a page may rightly be refused as compacted.
func (c *pinChecker) mayHaveLost(client string, page *api.ScanPage) bool {
	return page.Revision != 0 && slices.ContainsFunc(c.holders, func(h *pinHolder) bool {
		return slices.ContainsFunc(h.intervalsOf(client), func(s pinInterval) bool { return s.exposes(page) })
	})
}

// outlived reports whether a revision is older than the history.
func (c *pinChecker) outlived(revision meta.Revision) bool {
	return slices.ContainsFunc(c.holders, func(h *pinHolder) bool { return h.historyStart() > revision })
}
