package router

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// pinAfter is how long a reader has its snapshot before the snapshot is pinned, far less than the shortest history.
	pinAfter = 500 * time.Millisecond
	// pinRenewal is well within both a pin's life and the time that a restarted node waits for pins.
	pinRenewal = time.Second
)

// pinHolder is a scan's or a transaction's need to read some keys at a revision.
type pinHolder struct {
	// keys is what a scan has yet to read. For a transaction, snapshot says which keys are needed.
	keys     meta.Range
	snapshot *Snapshot
	revision meta.Revision
	since    time.Duration
	// listed says that gcPins has been given the holder, which it drops once released is set.
	listed, released bool
}

// gcPins keeps MVCC GC from removing the versions that slow scans and transactions need, each in its own keys. The pins go
// to every node, as any node may come to lead a shard of their ranges. A pin is never withdrawn: it lapses unless renewed.
type gcPins struct {
	clock  *clock
	routes *routeMap
	links  *links

	// holders is oldest first.
	holders []*pinHolder
	// dueAt is when to look at the holders next.
	dueAt time.Duration
}

// pin is an api.GCPin without its slot.
type pin struct {
	keys     meta.Range
	revision meta.Revision
	// folded says that the pin stands for several readers.
	folded bool
}

// keep sets the revision that a holder needs, or 0 if it has none yet, and lists the holder if it is new.
func (p *gcPins) keep(h *pinHolder, revision meta.Revision) {
	h.revision = revision
	if h.listed || h.released || revision == 0 {
		return
	}
	if len(p.holders) == 0 {
		p.dueAt = p.clock.now + pinAfter
	}
	h.listed = true
	h.since = p.clock.now
	p.holders = append(p.holders, h)
}

// tick sends the pins to every node, if they are due. It awaits no replies: the next renewal makes up for a lost pin.
func (p *gcPins) tick() {
	now := p.clock.now
	if now < p.dueAt {
		return
	}
	p.holders = slices.DeleteFunc(p.holders, func(h *pinHolder) bool { return h.released })
	if len(p.holders) == 0 {
		return
	}
	p.dueAt = p.holders[0].since + pinAfter
	if now < p.dueAt {
		return
	}
	p.dueAt = now + pinRenewal
	var requests []*api.Request
	for slot, wanted := range p.wanted() {
		requests = append(requests, &api.Request{Id: p.links.newRequestID(), Op: &api.Request_Pin{Pin: &api.GCPin{
			Start: []byte(wanted.keys.Start), End: []byte(wanted.keys.End),
			Revision: int64(wanted.revision), Slot: uint32(slot), Folded: wanted.folded,
		}}})
	}
	for _, node := range p.links.nodes {
		l := p.links.to(node)
		l.pins = requests
		p.links.wake(l)
	}
}

// wanted gives each range of each slow holder a pin of its own, as far as the slots go. One more pin stands for all the
// rest. The rest have the latest revisions, so the shared pin keeps the least history that it can.
func (p *gcPins) wanted() []pin {
	var own, rest []pin
	for _, h := range p.holders {
		switch {
		case p.clock.now-h.since < pinAfter && h.revision.Add(pinRenewal) > p.clock.observed:
			// The many short calls of a busy client are over before the next renewal.
			rest = append(rest, pin{keys: h.keys, revision: h.revision})
		case h.snapshot == nil:
			own = append(own, pin{keys: h.keys, revision: h.revision})
		default:
			for _, keys := range h.snapshot.rangesToPin(p.routes) {
				own = append(own, pin{keys: keys, revision: h.revision})
			}
		}
	}
	slices.SortStableFunc(own, func(a, b pin) int { return cmp.Compare(a.revision, b.revision) })
	if room := meta.PinSlots - 1; len(own) > room {
		rest = append(rest, own[room:]...)
		own = own[:room]
	}
	if len(rest) == 0 {
		return own
	}
	return append(own, fold(rest))
}

// fold makes one pin that keeps all that some pins keep.
func fold(pins []pin) pin {
	all := pin{keys: pins[0].keys, revision: pins[0].revision, folded: true}
	for _, p := range pins[1:] {
		all.keys = all.keys.Hull(p.keys)
		all.revision = min(all.revision, p.revision)
	}
	return all
}
