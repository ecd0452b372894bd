package placement

import (
	"cmp"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// nextPass dates what happens between passes, when there is no clock to ask. The next pass lowers it to its own time.
const nextPass = meta.Newest

// The backoff after a refused order doubles from the first to the longest.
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
func (s *shardInfo) Bounds() meta.Range { return s.Range }

// update takes a report of the same keys, unless it is older. Within a term the one to arrive last wins.
func (s *shardInfo) update(report Shard) {
	newer := cmp.Or(cmp.Compare(report.Generation, s.Generation), cmp.Compare(report.Term, s.Term))
	if newer < 0 {
		return
	}
	if newer > 0 {
		s.refused, s.backoff = nil, 0
	}
	// Any order but a transfer may be in the log, for a new leader to finish.
	if o := s.outstanding; o != nil && (report.Generation > o.Generation || report.Changing() || o.Kind == Transfer && newer > 0) {
		s.outstanding = nil
	}
	if report.Leader != s.Leader || s.Merging() {
		s.changed = nextPass
		s.formerLoad = s.Load
	}
	if heatOf(report.Load) != heatOf(s.Load) {
		s.heatSince = nextPass
	}
	s.Shard = report
}

// refuse notes that the leader has refused the outstanding order, and lengthens the backoff.
func (s *shardInfo) refuse(order Order) {
	if s.outstanding != nil && s.outstanding.Order == order {
		s.outstanding = nil
		s.refused = &datedOrder{order, nextPass}
		s.backoff = min(max(2*s.backoff, firstBackoff), maxBackoff)
	}
}

// stampEvents gives the time of this pass to what has happened since the last one.
func (s *shardInfo) stampEvents(now meta.Revision) {
	s.changed, s.heatSince = min(s.changed, now), min(s.heatSince, now)
	if s.refused != nil {
		s.refused.at = min(s.refused.at, now)
	}
}
