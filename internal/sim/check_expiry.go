package sim

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/router"
)

const (
	// outageLength is a gap in service that a node cannot fail to notice.
	outageLength = time.Second
	// After one, a holder has at least as long as it lasted or its key's time to live, whichever is less, within these bounds.
	minGrace, maxGrace = 2 * time.Second, 10 * time.Second
	// longTTL outlasts any run.
	longTTL = time.Hour
)

// expiryChecker gathers what the disks and the logs show of keys that expire.
type expiryChecker struct {
	// leases has the last expiry that each version was stored with.
	leases map[versionName]lease
	// removals is named by the deletion that each would make.
	removals map[versionName]removal
}

type lease struct {
	expires meta.Revision
	ttl     time.Duration
}

// removal is a leader's proposal to remove a key: when that was, and when its last outage had ended.
type removal struct {
	at      time.Duration
	resumed recovery
}

// instant is a true time, and what a node's clock showed then.
type instant struct {
	at    time.Duration
	clock meta.Revision
}

// recovery is the end of an outage.
type recovery struct {
	instant
	after time.Duration
}

func (c *expiryChecker) stored(name versionName, l lease) {
	// A renewal for less than is left changes only the time to live.
	if known := c.leases[name]; l.expires > known.expires || l.expires == known.expires && l.ttl < known.ttl {
		c.leases[name] = l
	}
}

// addRemovals puts those that took effect into the history, as deletes that may have come at any time.
func (c *expiryChecker) addRemovals(h *history, versions ledger, stats Stats) {
	for _, key := range slices.Sorted(maps.Keys(versions)) {
		for _, v := range versions[key] {
			if _, proposed := c.removals[v.name()]; proposed && v.deleted {
				stats[Expirations]++
				h.calls = append(h.calls, &callRecord{
					client: "expiry", key: key, change: &router.Change{Kind: api.Write_DELETE}, ended: math.MaxInt64, result: &api.Result{Revision: int64(v.revision)},
				})
			}
		}
	}
}

// check holds each removal to the time that its key's holder was promised. That is always so by the cluster's clock,
// and also in true time if the clocks were sound.
func (c *expiryChecker) check(h *history, versions ledger, made map[*callRecord]version, soundClocks bool, stats Stats) {
	added := map[versionName]bool{}
	for call, v := range made {
		added[v.name()] = call.change.Kind == api.Write_ADD
	}
	for _, call := range h.calls {
		if call.client == "expiry" {
			c.checkRemoval(made[call], versions.asOf(call.key, call.revision()-1), soundClocks, stats)
		}
		if call.change == nil || call.change.TTL == 0 || call.result == nil || call.result.Outcome != api.Outcome_OK {
			continue
		}
		// An add keeps the expiry, and any other write ends it.
		next, _ := versions.search(call.key, call.revision()+1)
		later := versions[call.key][next:]
		for len(later) > 0 && added[later[0].name()] {
			later = later[1:]
		}
		if len(later) == 0 || !later[0].deleted {
			continue
		}
		promised := max(call.revision().Add(call.change.TTL), meta.Revision(call.result.Expires))
		if r, expired := c.removals[later[0].name()]; expired && (later[0].revision < promised || soundClocks && r.at < call.at+call.change.TTL) {
			failf("%v\n  expired early, at %.6f: %v", call, r.at.Seconds(), later[0])
		}
	}
}

func (c *expiryChecker) checkRemoval(deletion, before version, soundClocks bool, stats Stats) {
	r, l := c.removals[deletion.name()], c.leases[before.name()]
	if !before.expiring || deletion.revision < l.expires {
		failf("%v, which expires at %d, was removed at %d", before, l.expires, deletion.revision)
	}
	if !soundClocks || l.expires.Add(-l.ttl) >= r.resumed.clock {
		return
	}
	stats[Graces]++
	if r.at < r.resumed.at+min(max(min(l.ttl, r.resumed.after), minGrace), maxGrace) {
		failf("%v was removed at %.6f, too soon after an outage that ended at %.6f", before, r.at.Seconds(), r.resumed.at.Seconds())
	}
}

// checkNoneDue is for a cluster at rest.
func (c *expiryChecker) checkNoneDue(versions ledger, clock meta.Revision) error {
	for _, key := range slices.Sorted(maps.Keys(versions)) {
		if v := versions.asOf(key, meta.Newest-1); v.expiring && c.leases[v.name()].expires < clock.Add(maxGrace) {
			return fmt.Errorf("%v expires at %d, and is still there at %d", v, c.leases[v.name()].expires, clock)
		}
	}
	return nil
}

// checkClock is for sound clocks. One that ran ahead would expire keys and discard history.
func (p *process) checkClock() {
	const lead = 2 * time.Second
	if clock := p.node.Clock(); p.faults.SoundClocks && !p.tampered && clock > epoch.Add(p.now+p.faults.Skew+lead) {
		failf("%v's clock, %d, is far ahead of the true time, %d", p.id, clock, epoch.Add(p.now))
	}
}

// outages is when a process last became able to serve, as a whole and for each shard.
type outages struct {
	ended      recovery
	pausedAt   time.Duration
	leaderless map[meta.ShardID]time.Duration
	led        map[meta.ShardID]recovery
}

func (o *outages) noteLeader(id meta.ShardID, known bool, now instant) {
	switch since, lacked := o.leaderless[id]; {
	case !known && !lacked:
		o.leaderless[id] = now.at
	case known && lacked:
		if delete(o.leaderless, id); now.at-since >= outageLength {
			o.led[id] = recovery{now, now.at - since}
		}
	}
}

func (o *outages) resumed(id meta.ShardID) recovery {
	if o.led[id].at > o.ended.at {
		return o.led[id]
	}
	return o.ended
}
