package router

import (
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
	keys     meta.Range
	revision meta.Revision
	since    time.Duration
	// listed says that the pins have it. They drop it once it is released.
	listed, released bool
}

// pins keeps the snapshots of long scans and transactions readable. One Pin stands for all of them, and it goes to every
// node, as any may come to lead a shard of the range. It is never withdrawn: it lapses.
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

// due returns the pin to send now, or nil.
func (p *pins) due(now time.Duration) *api.Pin {
	if now < p.dueAt {
		return nil
	}
	if p.held = slices.DeleteFunc(p.held, func(h *hold) bool { return h.released }); len(p.held) == 0 {
		return nil
	}
	if p.dueAt = p.held[0].since + pinAfter; now < p.dueAt {
		return nil
	}
	p.dueAt = now + pinRenewal
	keys, revision := p.held[0].keys, meta.Newest
	for _, h := range p.held {
		keys, revision = keys.Hull(h.keys), min(revision, h.revision)
	}
	return &api.Pin{Start: []byte(keys.Start), End: []byte(keys.End), Revision: int64(revision)}
}

// renewPins awaits no replies: a pin that is lost is made good by the next.
func (d *Dispatcher) renewPins() {
	pin := d.pins.due(d.now)
	if pin == nil {
		return
	}
	d.lastRequest++
	for _, node := range d.nodes {
		l := d.link(node)
		l.pin = &api.Request{Id: d.lastRequest, Op: &api.Request_Pin{Pin: pin}}
		d.wake(l)
	}
}
