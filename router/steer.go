package router

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const (
	// stallAfter is the wait after which a shard's other replicas are asked who leads.
	stallAfter = 100 * time.Millisecond
	// askAllAfter is the wait after which every node is asked, as the shard may have left all the replicas that are known.
	askAllAfter = time.Second
)

// backoff is the pause after some setbacks in a row. It stays short through an election, and grows only over an outage.
func backoff(setbacks int, waited time.Duration) time.Duration {
	brief := min(2*time.Millisecond<<min(setbacks, 4), 25*time.Millisecond)
	return max(brief, min(waited/100, 250*time.Millisecond))
}

// probeInterval keeps the delay in noticing a new leader small beside the time already waited.
func probeInterval(waited time.Duration) time.Duration {
	return min(max(waited/16, 20*time.Millisecond), 500*time.Millisecond)
}

// learn takes in one node's view of a shard.
func (d *Dispatcher) learn(report *api.Route) {
	r := d.learnShard(meta.DescriptorFrom(report.Shard))
	if r == nil {
		return
	}
	// A term without a leader is ignored: its candidate may have died unheard, with the old leader still in office.
	if report.Leader != 0 && report.Term >= r.term {
		r.leader, r.term = meta.NodeID(report.Leader), report.Term
		if !d.suspect(r.leader) {
			d.follow(r)
		}
	}
	d.schedule(r)
}

// learnShard returns the shard's route, or nil if the descriptor is too old to have one.
func (d *Dispatcher) learnShard(shard meta.Descriptor) *route {
	if len(shard.Voters) == 0 || shard.Range.Empty() {
		return nil
	}
	var before meta.Descriptor
	if known := d.routes.find(startOf(shard)); known != nil {
		before = known.shard
	}
	r, evicted := d.routes.insert(shard)
	for _, old := range evicted {
		old.evicted = true
		d.vacate(old)
	}
	if r != nil && (r.shard.ID != before.ID || r.shard.Range != before.Range) {
		d.search.mapGrew = true
		d.displaceQueued(r)
	}
	return r
}

// follow turns a route to its leader. Requests elsewhere are with a deposed leader or a wrong guess, which may be frozen.
func (d *Dispatcher) follow(r *route) {
	if r.target != r.leader {
		r.target, r.pausedUntil = r.leader, 0
	}
	for _, f := range slices.Clone(r.flights) {
		if f.node != r.leader {
			d.abandon(f)
		}
	}
}

// schedule lists a route with its target's link, if it has something to send now.
func (d *Dispatcher) schedule(r *route) {
	if _, ok := r.sendable(); !ok {
		return
	}
	if r.pausedUntil > d.now {
		d.alarms.setBy(r, r.pausedUntil)
		return
	}
	if r.target == 0 || d.suspect(r.target) {
		d.guess(r)
	}
	if r.listed != r.target {
		r.listed = r.target
		l := d.link(r.target)
		l.ready = append(l.ready, r)
		d.wake(l)
	}
}

// guess turns a route to the next replica in rotation, and to a suspect one only if all are.
func (d *Dispatcher) guess(r *route) {
	nodes := r.nodes()
	if r.guesses == 0 {
		r.guesses = d.rand.IntN(len(nodes))
	}
	others := slices.DeleteFunc(slices.Clone(nodes), func(node meta.NodeID) bool { return node == r.target || d.suspect(node) })
	switch {
	case len(others) > 0:
		r.target = nextAfter(nodes, others, &r.guesses)
	case r.target == 0 || d.suspect(r.target):
		r.target = nextAfter(nodes, nodes, &r.guesses)
	}
}

// nextAfter advances a cursor over nodes to the next of the eligible ones, of which there must be one.
func nextAfter(nodes, eligible []meta.NodeID, cursor *int) meta.NodeID {
	for {
		*cursor++
		if node := nodes[*cursor%len(nodes)]; slices.Contains(eligible, node) {
			return node
		}
	}
}

func (d *Dispatcher) pause(r *route, since time.Duration) {
	if r.pausedUntil <= d.now {
		r.pausedUntil = d.now + backoff(r.setbacks, d.now-since)
		r.setbacks++
	}
}

func (r *route) served() { r.setbacks, r.down, r.busy = 0, nil, "" }

// outdated reports whether a request would go differently if it were sent now.
func (f *flight) outdated() bool {
	return f.route.evicted || f.route.target != f.node || f.route.shard.Generation != f.generation
}

// setback handles a request that went to a node that does not lead. Without news, another replica is tried after a pause.
func (d *Dispatcher) setback(f *flight) {
	if f.outdated() {
		return
	}
	r := f.route
	d.pause(r, f.since)
	d.guess(r)
	if r.leader != 0 && d.suspect(r.leader) {
		// A question finds out whether it is back, and no call has to wait for the dial.
		d.ask([]meta.NodeID{r.leader}, startOf(r.shard), 1)
	}
}

// misrouted handles a request that went to a node without the shard, or to a shard without the key.
func (d *Dispatcher) misrouted(f *flight) {
	if i := slices.IndexFunc(f.calls, func(call *Call) bool { return call != nil }); i >= 0 && !f.outdated() {
		d.ask(d.nodes, f.calls[i].position(), 1)
	}
	d.setback(f)
}

// leave handles a route whose link went down. It goes on at once if any replica is left.
func (d *Dispatcher) leave(r *route) {
	if nodes := r.nodes(); len(d.suspects(nodes)) == len(nodes) {
		since, _ := r.waitingSince()
		d.pause(r, min(since, d.now))
		d.ask(d.nodes, startOf(r.shard), 1)
	}
	d.schedule(r)
}

// attend answers a route's alarm: a pause may be over, or a wait may have grown long.
func (d *Dispatcher) attend(r *route) {
	since, busy := r.waitingSince()
	if !busy {
		return
	}
	d.schedule(r)
	if waited := d.now - since; waited >= stallAfter && d.now >= r.nextProbe {
		nodes := r.nodes()
		if waited >= askAllAfter {
			nodes = slices.Clone(d.nodes)
		}
		// The node with the oldest request need not be the target, which can then say that it leads.
		silent := r.target
		if len(r.flights) > 0 {
			silent = r.flights[0].node
		}
		d.ask(slices.DeleteFunc(nodes, func(node meta.NodeID) bool { return node == silent }), startOf(r.shard), 1)
		r.nextProbe = d.now + probeInterval(waited)
	}
	d.alarms.setBy(r, max(since+stallAfter, r.nextProbe))
}
