package sim

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/router"
)

const (
	// The bounds of a grace.
	minGrace, maxGrace = 2 * time.Second, 10 * time.Second
	// longTTL outlasts any run.
	longTTL = time.Hour
)

// expiryChecker gathers what the disks and the logs show of keys that expire.
type expiryChecker struct {
	// leases has each expiry that a version has been stored with.
	leases map[versionName][]lease
	// removals is named by the deletion that each would make.
	removals map[versionName]removal
	// outages has an entry for each key that has been given a time to live.
	outages map[string][]outage
	// inOutage says that the last look found some key in an outage, and committed has the keys that have served since that look.
	inOutage  bool
	committed []meta.Range
}

func newExpiryChecker() *expiryChecker {
	return &expiryChecker{leases: map[versionName][]lease{}, removals: map[versionName]removal{}, outages: map[string][]outage{}}
}

type lease struct {
	version          versionName
	renewed, expires meta.Time
	ttl              time.Duration
}

// removal is a leader's proposal to remove a key that has a certain expiry.
type removal struct {
	expires meta.Time
	// at is the true time, believed the leader's time of day then, and stamped the command's.
	at                time.Duration
	believed, stamped meta.Time
}

// trueTime converts a time of day by the leader's clock.
func (r removal) trueTime(t meta.Time) time.Duration { return r.at + t.Sub(r.believed) }

func (c *expiryChecker) stored(l lease) {
	if !slices.Contains(c.leases[l.version], l) {
		c.leases[l.version] = append(c.leases[l.version], l)
	}
}

func (c *expiryChecker) logged(write *wire.Write) {
	if _, known := c.outages[string(write.Key)]; !known && write.Ttl != 0 {
		c.outages[string(write.Key)] = nil
	}
	for _, op := range slices.Concat(write.Transaction.GetThen(), write.Transaction.GetOtherwise()) {
		c.logged(op)
	}
}

// addRemovals puts the removals that took effect into the history, as deletes that may have come at any time.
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

// check holds each removal to the time that its key's holder was promised. That is always so by the cluster's time,
// and also in true time if the clocks were sound.
func (c *expiryChecker) check(h *history, versions ledger, made map[*callRecord]version, clocks *clockChecker, stats Stats) {
	added := map[versionName]bool{}
	for call, v := range made {
		added[v.name()] = call.change.Kind == api.Write_ADD
	}
	for _, call := range h.calls {
		if call.client == "expiry" {
			c.checkRemoval(made[call], versions.asOf(call.key, call.revision()-1), clocks, stats)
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
		if r, expired := c.removals[later[0].name()]; expired && clocks.endsEarly(call, r) {
			failf("%v\n  expired early, at %.6f: %v", call, r.at.Seconds(), later[0])
		}
	}
}

// endsEarly reports whether a removal broke what an acknowledged put or renewal had promised. Clocks that are not sound
// may have been put back since, and then the answer's expiry no longer holds either.
func (c *clockChecker) endsEarly(call *callRecord, r removal) bool {
	if c.sound && r.at < call.at+call.change.TTL {
		return true
	}
	return (c.sound && !c.fell || r.at == 0) && r.stamped < meta.Time(call.result.Expires)
}

func (c *expiryChecker) checkRemoval(deletion, before version, clocks *clockChecker, stats Stats) {
	r := c.removals[deletion.name()]
	// Of renewals that left the expiry as it was, the last counts.
	var l lease
	for _, stored := range c.leases[before.name()] {
		if stored.expires == r.expires && (l.expires == 0 || stored.renewed > l.renewed) {
			l = stored
		}
	}
	if !before.expiring || l.expires == 0 || r.stamped < l.expires {
		failf("%v, with the expiries %v, was removed at %d", before, c.leases[before.name()], r.stamped)
	}
	if !clocks.sound || clocks.fell {
		return
	}
	due := r.trueTime(l.expires)
	for _, o := range c.outages[before.key] {
		if grace := o.grace(l.ttl); grace != 0 && o.began < due-clockSlack && r.trueTime(l.renewed) < o.ended-clockSlack {
			stats[Graces]++
			due = max(due, o.ended+grace)
			if r.at < due-clockSlack {
				failf("%v was removed at %.6f, too soon after an outage from %.6f to %.6f", before, r.at.Seconds(), o.began.Seconds(), o.ended.Seconds())
			}
		}
	}
}

// checkExpiriesAtRest wants no key to be about to expire, and none to have more time left than it was last given.
// It goes by each leader's time, since nodes can differ for an hour when most clocks have jumped in different ways.
func checkExpiriesAtRest(c *cluster) error {
	const leapTolerance = 3 * time.Second
	for _, m := range c.staying() {
		for view := range m.views() {
			if view.Raft.Role != raft.Leader || view.Address.Shard == meta.SystemShard && !c.scenario.Etcd {
				continue
			}
			now := m.process.node.Time()
			for _, l := range m.newestLeases(view.Descriptor) {
				if l.expires < now.Add(2*maxGrace) || l.renewed > now.Add(leapTolerance) {
					return fmt.Errorf("%v holds %v at %d, which was renewed at %d and expires at %d", m.id, l.version, now, l.renewed, l.expires)
				}
			}
		}
	}
	return nil
}

// newestLeases lists the expiries that the keys of a shard have now.
func (m *machine) newestLeases(d meta.Descriptor) (leases []lease) {
	var last string
	for key, value := range stored(m.disk, versionSpan(d)) {
		key, value := plain(key, value)
		v := parseVersion(key, value)
		if v.key != last && v.expiring {
			leases = append(leases, parseLease(v.name(), value))
		}
		last = v.key
	}
	return leases
}
