package placement

import (
	"cmp"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// nextPass dates what happens between passes, when there is no clock to ask. The next pass lowers it to its own time.
const nextPass = meta.Newest

// The pause after a refused order doubles from the first to the longest.
const (
	firstPause   = time.Second
	longestPause = 32 * time.Second
)

// record is a shard's newest report, and what the planner remembers of it. A split or a merge begins a new one.
type record struct {
	Shard
	// changed is when the shard last got new keys or a new leader, or came out of an aborted merge.
	changed meta.Revision
	// formerLoad stands in for Load while a new leader's measurement is still rising from zero.
	formerLoad int
	// heatSince is when Load last passed between idle, warm and hot.
	heatSince meta.Revision
	// relieved is the overloaded node that it was last taken from. A dip in that node's load does not bring it back.
	relieved meta.NodeID
	// partner is the right neighbour that it is being aligned with.
	partner meta.ShardID

	outstanding *attempt
	refused     *attempt
	pause       time.Duration
}

// attempt is an order, and when it was given or refused.
type attempt struct {
	Order
	at meta.Revision
}

func newRecord(report Shard) *record {
	return &record{Shard: report, changed: nextPass, heatSince: nextPass}
}

// update takes a report of the same keys, unless it is older. Within a term the one to arrive last wins.
func (r *record) update(report Shard) {
	newer := cmp.Or(cmp.Compare(report.Generation, r.Generation), cmp.Compare(report.Term, r.Term))
	if newer < 0 {
		return
	}
	if newer > 0 {
		r.refused, r.pause = nil, 0
	}
	// Any order but a transfer may be in the log, for a new leader to finish.
	if o := r.outstanding; o != nil && (report.Generation > o.Generation || report.Changing() || o.Kind == Transfer && newer > 0) {
		r.outstanding = nil
	}
	if report.Leader != r.Leader || r.Merging() {
		r.changed, r.formerLoad = nextPass, r.Load
	}
	if heatOf(report.Load) != heatOf(r.Load) {
		r.heatSince = nextPass
	}
	r.Shard = report
}

func (r *record) refuse(order Order) {
	if r.outstanding != nil && r.outstanding.Order == order {
		r.outstanding, r.refused = nil, &attempt{order, nextPass}
		r.pause = min(max(2*r.pause, firstPause), longestPause)
	}
}

// date gives a time to what has happened since the last pass.
func (r *record) date(now meta.Revision) {
	r.changed, r.heatSince = min(r.changed, now), min(r.heatSince, now)
	if r.refused != nil {
		r.refused.at = min(r.refused.at, now)
	}
}
