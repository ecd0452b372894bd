package node

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// An outage is any time in which a shard could not have acknowledged a write. Keys get a grace after one, and retry
// records do not age during one. A commit is the proof that a shard serves, so an outage runs from one commit to the
// next. The leader measures it, and its next command logs it, after which it is replicated state.

// service is a leader's account of its shard's outages, for one term. The zero value is that of a new term.
type service struct {
	// through is the last time at which the shard is known to have served. It is 0 until the term's first commit.
	through meta.Time
	// steady says that the shard has served without a break since the machine's elapsed time was steadySince.
	steady      bool
	steadySince time.Duration
	// waiting says that the log has had unapplied entries, and applied none, since waitingSince.
	waiting      bool
	waitingSince time.Duration
	// choresLate says that the last chores took too long.
	choresLate bool
	// outage is the last one that the leader has measured.
	outage shard.Outage
}

// slowCommit is how long a shard may commit nothing that it is given before that counts as an outage.
// It is also the longest that a node may be paused.
func (n *Node) slowCommit() time.Duration { return 500*time.Millisecond + 2*n.TickInterval() }

// interrupt begins an outage, which counts from the last commit.
func (s *service) interrupt() { s.steady = false }

// check begins an outage if the log is stuck, or if the node has been paused or its time has stepped.
func (s *service) check(c *clock, slow time.Duration) {
	if s.steadySince < c.disruptedAt || s.waiting && c.machine.Elapsed-s.waitingSince > slow {
		s.interrupt()
	}
}

// noteChores begins an outage if the chores were held up, as a write would have been. Chores that are slow time after time
// count only once, or no key would ever be removed.
func (s *service) noteChores(late bool) {
	if late && !s.choresLate {
		s.interrupt()
	}
	s.choresLate = late
}

func (s *service) proposed(c *clock) {
	if !s.waiting {
		s.waiting = true
		s.waitingSince = c.machine.Elapsed
	}
}

// committed follows the applying of entries of the leader's own term, and ends any outage.
func (s *service) committed(c *clock, state *shard.State, more bool) {
	s.waiting = more
	s.waitingSince = c.machine.Elapsed
	if state.Descriptor.Frozen != nil {
		s.interrupt()
		return
	}
	if s.steady {
		s.through = max(s.through, min(state.Timeline.Time, c.time())) // The commit came after its stamp, and perhaps well before now.
	} else {
		s.endOutage(c, state.Timeline.Served)
	}
}

// endOutage takes the time through which the log says that the shard served. A new leader knows no more than that.
func (s *service) endOutage(c *clock, logged meta.Time) {
	// An outage is logged only if it ends after that time, which another leader's clock, or this one's before a restart, may
	// have put a little ahead.
	now := max(c.time(), min(logged+1, c.time().Add(shard.FallTolerance)))
	ended := shard.Outage{Ended: now, Length: now.Sub(max(s.through, logged))}
	// After a restart, clients have to find the node again. One that is not yet sure of the time cannot tell how long it was down.
	if s.through == 0 && (ended.Length > c.machine.Elapsed-c.openedAt || !c.wall.confirmed) {
		ended.Length = shard.LongOutage
	}
	s.record(ended, logged)
	s.through = now
	s.steady = true
	s.steadySince = c.machine.Elapsed
}

// absorbed ends the outage of a shard that a merge has taken in, and that last served at frozen. The log ends it at the
// next command's stamp, but that command may have been proposed well before the merge was applied.
func (s *service) absorbed(now, frozen, logged meta.Time) {
	s.record(shard.Outage{Ended: now, Length: now.Sub(frozen)}, logged)
}

// record keeps an outage for the next command to log, together with any that is not logged yet.
func (s *service) record(ended shard.Outage, logged meta.Time) {
	if s.outage.Ended > logged {
		ended = ended.Join(s.outage)
	}
	s.outage = ended
}

// unlogged is the last outage, unless the shard's state has it already.
func (s *service) unlogged(state *shard.State) shard.Outage {
	if s.outage.Ended > state.Timeline.Served {
		return s.outage
	}
	return shard.Outage{}
}

// putBack follows a fall of the cluster's time.
func (s *service) putBack(now meta.Time) {
	s.through = min(s.through, now)
	s.outage.Ended = min(s.outage.Ended, now)
}

// watchService begins an outage in a led shard that could not commit a write now, whether or not anybody has sent one.
func (n *Node) watchService(r *replica) {
	slow := n.slowCommit()
	keepsUp := func(id raft.ID) bool { return !n.peers.down(nodeOf(id)) && !r.raft.NeedsSnapshot(id) }
	queued := r.calls != nil && len(r.calls.writes) > 0 && time.Duration(n.ticks-r.calls.writes[0].arrived)*n.TickInterval() > slow
	if !r.raft.Members().Majority(keepsUp) || queued && n.clock.time().Sub(r.service.through) > slow {
		r.service.interrupt()
	}
}

// noteCommits follows a job that has applied entries, of which the last had the given term.
func (n *Node) noteCommits(r *replica, term raft.Term) {
	if term != r.ledTerm {
		return
	}
	s, slow := &r.service, n.slowCommit()
	s.check(&n.clock, slow)
	// A commit that is late for its probe leaves a gap that an outage could hide in. Once a key is due, lateness is not
	// counted, or a node that is too busy to probe in time would never remove it.
	if s.through < r.state.NextExpiry && n.clock.time() > n.nextProbe(r).Add(slow) {
		s.interrupt()
	}
	s.committed(&n.clock, &r.state, r.raft.UnappliedBytes() > 0)
}

// stampFor gives the times that a leader's next command carries. Its first write has the given revision, or 0 if it has none.
func (n *Node) stampFor(r *replica, first meta.Revision) shard.Stamp {
	c, s := &n.clock, &r.service
	s.check(c, n.slowCommit())
	stamp := shard.Stamp{
		Time: c.time(), Uptime: c.uptime(), Provisional: c.wall.provisional(), Unconfirmed: !c.wall.confirmed,
		HistoryStart: n.historyStart(), Retention: n.cfg.Limits.Retention, Outage: s.unlogged(&r.state),
	}
	if s.steady {
		stamp.ServingFor = c.machine.Elapsed - s.steadySince
		if !r.state.MayExpireBy(stamp.Time.Add(unprobedLead)) {
			s.through = max(s.through, stamp.Time) // No key's grace depends on the time since the last commit.
		}
	}
	stamp.Served = s.through
	if first != 0 && stamp.Time.Near(meta.Time(first), wallTolerance) {
		stamp.Time = meta.Time(first) // So a key expires at its revision plus its time to live, whenever the two clocks agree.
	}
	return stamp
}
