package router

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// pinAfter is how long a scan has its snapshot before that is pinned, far less than the shortest history.
	pinAfter = 500 * time.Millisecond
	// pinRenewal is well within both a pin's life and the time that a restarted node waits for pins.
	pinRenewal = time.Second
)

// hold is a scan's or a transaction's need for some keys at a revision.
type hold struct {
	// keys is what a scan has yet to read. A transaction has its snapshot in their place.
	keys     meta.Range
	snapshot *Snapshot
	revision meta.Revision
	since    time.Duration
	// listed says that the pins have it. They drop it once it is released.
	listed, released bool
}

// pins keeps the snapshots of long scans and transactions readable, each in its own keys. Its pins go to every node,
// as any may come to lead a shard of their ranges. They are never withdrawn: they lapse.
type pins struct {
	// held is oldest first.
	held  []*hold
	dueAt time.Duration
}

func (p *pins) keep(h *hold, revision meta.Revision, now time.Duration) {
	if h.revision = revision; h.listed || h.released || revision == 0 {
		return
	}
	if len(p.held) == 0 {
		p.dueAt = now + pinAfter
	}
	h.listed, h.since, p.held = true, now, append(p.held, h)
}

// due reports whether to send pins now.
func (p *pins) due(now time.Duration) bool {
	if now < p.dueAt {
		return false
	}
	if p.held = slices.DeleteFunc(p.held, func(h *hold) bool { return h.released }); len(p.held) == 0 {
		return false
	}
	if p.dueAt = p.held[0].since + pinAfter; now < p.dueAt {
		return false
	}
	p.dueAt = now + pinRenewal
	return true
}

// pin is an api.Pin without its slot.
type pin struct {
	keys     meta.Range
	revision meta.Revision
	folded   bool
}

// wantedPins gives each range of each slow hold a pin, as far as the slots go. One more stands for all the rest.
// Those are the latest revisions, which keep the least history.
func (d *Dispatcher) wantedPins() []pin {
	var own, rest []pin
	for _, h := range d.pins.held {
		// The many short calls of a busy client are over before the next renewal.
		brief := d.now-h.since < pinAfter && h.revision.Add(pinRenewal) > d.observed
		ranges := []meta.Range{h.keys}
		if h.snapshot != nil && !brief {
			ranges = h.snapshot.needs(&d.routes)
		}
		for _, keys := range ranges {
			if brief {
				rest = append(rest, pin{keys: keys, revision: h.revision})
			} else {
				own = append(own, pin{keys: keys, revision: h.revision})
			}
		}
	}
	slices.SortStableFunc(own, func(a, b pin) int { return cmp.Compare(a.revision, b.revision) })
	if room := meta.PinSlots - 1; len(own) > room {
		own, rest = own[:room], append(rest, own[room:]...)
	}
	if len(rest) == 0 {
		return own
	}
	return append(own, fold(rest))
}

func fold(pins []pin) pin {
	all := pin{keys: pins[0].keys, revision: pins[0].revision, folded: true}
	for _, p := range pins[1:] {
		all.keys, all.revision = all.keys.Hull(p.keys), min(all.revision, p.revision)
	}
	return all
}

// renewPins awaits no replies: a pin that is lost is made good by the next.
func (d *Dispatcher) renewPins() {
	if !d.pins.due(d.now) {
		return
	}
	var requests []*api.Request
	for slot, p := range d.wantedPins() {
		d.lastRequest++
		asked := &api.GCPin{Start: []byte(p.keys.Start), End: []byte(p.keys.End), Revision: int64(p.revision), Slot: uint32(slot), Folded: p.folded}
		requests = append(requests, &api.Request{Id: d.lastRequest, Op: &api.Request_Pin{Pin: asked}})
	}
	for _, node := range d.nodes {
		l := d.link(node)
		l.pins = requests
		d.wake(l)
	}
}
