package node

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// outageTracker is a leader's account of its shard's outages, for one term. The zero value is that of a new term.
//
// An outage is any time in which a shard could not have acknowledged a write. Keys with a time to live get a grace after
// one, and dedup records do not age during one. A commit is the proof that a shard serves, so an outage runs from one
// commit to the next. The leader measures it, and its next command logs it, after which it is replicated state.
type outageTracker struct {
	// servedThrough is the last time at which the shard is known to have served. It is 0 until the term's first commit.
	servedThrough meta.Time
	// steady says that the shard has served without a break since the machine's elapsed time was steadySince.
	steady      bool
	steadySince time.Duration
	// waiting says that the log has had unapplied entries, and applied none, since waitingSince.
	waiting      bool
	waitingSince time.Duration
	// sweepLate says that the last expiry sweep took too long.
	sweepLate bool
	// last is the last outage that the leader has measured.
	last shard.Outage
	// lastUnconfirmed says that the last outage ended before the node was sure of the time, which may then have been behind.
	lastUnconfirmed bool
}

// begin begins an outage, which counts from the last commit.
func (o *outageTracker) begin() { o.steady = false }

// check begins an outage if the log is stuck, or if the node has been paused or its time has stepped.
func (o *outageTracker) check(c *hlc.Clock) {
	// Once the time is confirmed, the last outage's end is restated in that time. Otherwise a step would use up its grace.
	if o.lastUnconfirmed && c.Confirmed() {
		o.lastUnconfirmed = false
		o.last.Ended = max(o.last.Ended, c.Time().Add(o.steadySince-c.Elapsed()))
	}
	if o.steadySince < c.DisruptedAt() || o.waiting && c.Elapsed()-o.waitingSince > c.SlowCommit() {
		o.begin()
	}
}

// noteSweep begins an outage if a sweep was held up, as a write would have been. Sweeps that are slow time after time
// count only once, or no key would ever be removed.
func (o *outageTracker) noteSweep(late bool) {
	if late && !o.sweepLate {
		o.begin()
	}
	o.sweepLate = late
}

func (o *outageTracker) proposed(c *hlc.Clock) {
	if !o.waiting {
		o.waiting = true
		o.waitingSince = c.Elapsed()
	}
}

// committed follows the applying of entries of the leader's own term, and ends any outage. More may wait to be applied.
func (o *outageTracker) committed(c *hlc.Clock, state *shard.State, more bool) {
	o.waiting = more
	o.waitingSince = c.Elapsed()
	switch {
	case state.Descriptor.Frozen != nil:
		o.begin()
	case o.steady:
		// The commit came after its stamp, and perhaps well before now.
		o.servedThrough = max(o.servedThrough, min(state.Timeline.Time, c.Time()))
	default:
		o.end(c, state.Timeline.Served)
	}
}

// end ends an outage. It takes the time through which the log says that the shard served, which is all that a new leader knows.
func (o *outageTracker) end(c *hlc.Clock, logged meta.Time) {
	// An outage is logged only if it ends after that time, which another leader's clock, or this one's before a restart, may
	// have put a little ahead.
	now := max(c.Time(), min(logged+1, c.Time().Add(shard.FallTolerance)))
	ended := shard.Outage{Ended: now, Length: now.Sub(max(o.servedThrough, logged))}
	// After a restart, clients have to find the node again. A node that is not yet sure of the time cannot tell how long it was down.
	if o.servedThrough == 0 && (ended.Length > c.SinceOpen() || !c.Confirmed()) {
		ended.Length = shard.LongOutage
	}
	o.record(ended, logged)
	o.lastUnconfirmed = !c.Confirmed()
	o.servedThrough = now
	o.steady = true
	o.steadySince = c.Elapsed()
}

// absorbed ends the outage of a shard that a merge has taken in, and that last served at frozen. The log ends it at the
// next command's stamp, but that command may have been proposed well before the merge was applied.
func (o *outageTracker) absorbed(now, frozen, logged meta.Time) {
	o.record(shard.Outage{Ended: now, Length: now.Sub(frozen)}, logged)
}

// record keeps an outage for the next command to log, together with any that is not logged yet.
func (o *outageTracker) record(ended shard.Outage, logged meta.Time) {
	if o.last.Ended > logged {
		ended = ended.Join(o.last)
	}
	o.last = ended
}

// unlogged is the last outage, unless the shard's state has it already.
func (o *outageTracker) unlogged(state *shard.State) shard.Outage {
	if o.last.Ended > state.Timeline.Served {
		return o.last
	}
	return shard.Outage{}
}

// putBack follows a fall of physical time.
func (o *outageTracker) putBack(now meta.Time) {
	o.servedThrough = min(o.servedThrough, now)
	o.last.Ended = min(o.last.Ended, now)
}

// watchForOutage begins an outage in a led shard that could not commit a write now, whether or not anybody has sent one.
func (r *replica) watchForOutage(c *hlc.Clock, table *peers.Table) {
	o, slow := &r.leader.outages, c.SlowCommit()
	keepsUp := func(id raft.ID) bool { return !table.Down(nodeOf(id)) && !r.raft.NeedsSnapshot(id) }
	queued := r.calls != nil && len(r.calls.writes) > 0 && time.Duration(c.Since(r.calls.writes[0].arrived))*c.TickInterval() > slow
	if !r.raft.Members().Majority(keepsUp) || queued && c.Time().Sub(o.servedThrough) > slow {
		o.begin()
	}
}

// noteCommits follows a job that has applied entries. Only those of a leader's own term show that the shard serves.
func (r *replica) noteCommits(c *hlc.Clock) {
	if r.leader == nil || r.state.Applied.Term != r.leader.term {
		return
	}
	o := &r.leader.outages
	o.check(c)
	// A commit that is late for its probe leaves a gap that an outage could hide in. Once a key is due, lateness is not
	// counted, or a node that is too busy to probe in time would never remove it.
	if o.servedThrough < r.state.NextExpiry && c.Time() > r.nextProbe(c).Add(c.SlowCommit()) {
		o.begin()
	}
	o.committed(c, &r.state, r.raft.UnappliedBytes() > 0)
}

// nextProbe is when a shard with keys that expire must next commit something, to show that it still serves.
//
// An outage that begins and ends between two commits goes unnoticed. So the commits are spaced such that the grace of any
// such outage would be over by the time that the next key is removed: a third of what is left each time, from the longest
// grace down. Callers' writes serve as well, so only an idle shard needs a command of its own.
func (r *replica) nextProbe(c *hlc.Clock) meta.Time {
	var last meta.Time
	if r.leader != nil {
		last = r.leader.outages.servedThrough
	}
	expiry, slow := r.state.NextExpiry, c.SlowCommit()
	gap := max(expiry.Add(expiryMargin).Sub(last)/(shard.GraceFactor+1)-slow, leaderPause)
	if last >= expiry {
		return max(last.Add(gap), expiry.Add(expiryMargin)) // Only a grace can need more.
	}
	return max(last.Add(gap), expiry.Add(-shard.MaxGrace-slow))
}
