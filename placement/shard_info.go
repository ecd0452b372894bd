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
	firstBackoff = time.Second
	maxBackoff   = 32 * time.Second
)

// shardInfo is a shard's newest report, and what the planner remembers of the shard. A split or a merge begins a new one.
type shardInfo struct {
	Shard
	// changed is when the shard last got new keys or a new leader, or came out of an aborted merge.
	changed meta.Revision
	// formerLoad stands in for Load while a new leader's measurement is still rising from zero.
	formerLoad int
	// heatSince is when Load last passed between idle, warm and hot.
	heatSince meta.Revision
	// relieved is the overloaded node that the leadership was last taken from. A dip in that node's load does not bring it
	// back.
	relieved meta.NodeID
	// partner is the right neighbour that the shard is being aligned with, for a merge.
	partner meta.ShardID

	// outstanding is the order that has yet to show in a report.
	outstanding *datedOrder
	// refused is the last order that the leader refused. Optional work then waits for backoff to pass.
	refused *datedOrder
	backoff time.Duration
}

// datedOrder is an order, and when it was given or refused.
type datedOrder struct {
	Order
	at meta.Revision
}

// Bounds implements meta.Bounded.
func (r *shardInfo) Bounds() meta.Range { return r.Range }

// update takes a report of the same keys, unless it is older. Within a term the one to arrive last wins.
func (r *shardInfo) update(report Shard) {
	newer := cmp.Or(cmp.Compare(report.Generation, r.Generation), cmp.Compare(report.Term, r.Term))
	if newer < 0 {
		return
	}
	if newer > 0 {
		r.refused, r.backoff = nil, 0
	}
	// Any order but a transfer may be in the log, for a new leader to finish.
	if o := r.outstanding; o != nil && (report.Generation > o.Generation || report.Changing() || o.Kind == Transfer && newer > 0) {
		r.outstanding = nil
	}
	if report.Leader != r.Leader || r.Merging() {
		r.changed = nextPass
		r.formerLoad = r.Load
	}
	if heatOf(report.Load) != heatOf(r.Load) {
		r.heatSince = nextPass
	}
	r.Shard = report
}

// refuse notes that the leader has refused the outstanding order, and lengthens the backoff.
func (r *shardInfo) refuse(order Order) {
	if r.outstanding != nil && r.outstanding.Order == order {
		r.outstanding = nil
		r.refused = &datedOrder{order, nextPass}
		r.backoff = min(max(2*r.backoff, firstBackoff), maxBackoff)
	}
}

// stampEvents gives the time of this pass to what has happened since the last one.
func (r *shardInfo) stampEvents(now meta.Revision) {
	r.changed, r.heatSince = min(r.changed, now), min(r.heatSince, now)
	if r.refused != nil {
		r.refused.at = min(r.refused.at, now)
	}
}
