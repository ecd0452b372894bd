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

// pins keeps the snapshots of long scans readable. One Pin stands for all of them, and it goes to every node,
// as any may come to lead a shard of the range. It is never withdrawn: it lapses.
type pins struct {
	// scans is oldest first. Those that are done are dropped when a pin is due.
	scans []watchedScan
	dueAt time.Duration
}

type watchedScan struct {
	*Scan
	since time.Duration
}

func (p *pins) watch(scan *Scan, now time.Duration) {
	if len(p.scans) == 0 {
		p.dueAt = now + pinAfter
	}
	p.scans = append(p.scans, watchedScan{Scan: scan, since: now})
}

// due returns the pin to send now, or nil.
func (p *pins) due(now time.Duration) *api.Pin {
	if now < p.dueAt {
		return nil
	}
	if p.scans = slices.DeleteFunc(p.scans, watchedScan.Done); len(p.scans) == 0 {
		return nil
	}
	if p.dueAt = p.scans[0].since + pinAfter; now < p.dueAt {
		return nil
	}
	p.dueAt = now + pinRenewal
	keys, revision := p.scans[0].rest.Range, meta.Newest
	for _, scan := range p.scans {
		keys, revision = hull(keys, scan.rest.Range), min(revision, scan.revision)
	}
	return &api.Pin{Start: []byte(keys.Start), End: []byte(keys.End), Revision: int64(revision)}
}

// hull is the smallest range that covers both.
func hull(a, b meta.Range) meta.Range {
	both := meta.Range{Start: min(a.Start, b.Start)}
	if a.End != "" && b.End != "" {
		both.End = max(a.End, b.End)
	}
	return both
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
