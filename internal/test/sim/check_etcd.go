package sim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/serial"
)

// checkEtcdHistory holds the calls of an etcdWorkload to the model of package serial, with the ledger as its log.
func checkEtcdHistory(h *history, seen *observer, lone bool, stats Stats) {
	var log []serial.Change
	for _, key := range slices.Sorted(maps.Keys(seen.versions)) {
		for _, v := range seen.versions[key] {
			log = append(log, serial.Change{Key: key, Value: v.value, Revision: v.revision, Deleted: v.deleted})
		}
	}
	tally, err := h.etcd.Check(log, serial.Promises{FullTerms: seen.clocks.sound, Dense: lone})
	if err != nil {
		failf("%v", err)
	}
	stats[RevisionsReplayed] += tally.Writes
	stats[UnansweredCommits] += tally.Unanswered
	stats[LeasesEnded] += tally.LeaseEnds
	stats[EtcdRefusals] += tally.Refused
	stats[WatchEvents] += tally.Events
}

// checkOneOrder holds the usual calls to what an etcd cluster adds to their promises: that its revisions agree with real
// time over all keys and all clients.
func checkOneOrder(h *history) {
	var timeline serial.Timeline
	add := func(call fmt.Stringer, began, ended moment, revision meta.Revision, role serial.Role) {
		if began == 0 {
			role = serial.Past
		}
		timeline = append(timeline, serial.Sighting{Call: call, Began: int(began), Ended: int(ended), Revision: revision, Role: role})
	}
	roleOf := func(written *api.Result) serial.Role {
		if written.Unnumbered {
			return serial.Header
		}
		return serial.Own
	}
	for _, call := range h.calls {
		switch {
		case call.result == nil:
		case call.change == nil:
			add(call, call.began, call.ended, meta.Revision(call.result.AsOf), serial.Header)
		case call.writes() && call.result.Outcome == api.Outcome_OK:
			add(call, call.began, call.ended, call.revision(), roleOf(call.result))
		default:
			add(call, call.began, call.ended, call.revision(), serial.Past)
		}
	}
	for _, t := range h.transactions {
		if t.result != nil && meta.Commits(t.result.Outcome, t.Transaction) {
			add(t, t.began, t.ended, meta.Revision(t.result.Revision), roleOf(t.result))
		}
	}
	for _, scan := range h.scans {
		if scan.err == nil && !scan.query.Range.Empty() {
			add(scan, scan.began, scan.ended, scan.revision, serial.Header)
		}
	}
	for _, view := range h.views {
		if len(view.rows) > 0 { // Otherwise it has only covered a range, whose scan speaks for it.
			add(view, view.began, view.ended, view.revision, serial.Header)
		}
	}
	for _, w := range h.watches {
		if len(w.news) > 0 {
			add(w, 0, w.lastHeard, w.reached(), serial.Past)
		}
	}
	if err := timeline.Check(); err != nil {
		failf("%v", err)
	}
}
