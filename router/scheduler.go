package router

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// stallAfter is the wait after which a shard's other replicas are asked who leads.
	stallAfter = 100 * time.Millisecond
	// askAllAfter is the wait after which every node is asked, as the shard may have left all the replicas that are known.
	askAllAfter = time.Second
)

// retryPause is the pause after some failures in a row. It stays short through an election, and grows only over an outage.
func retryPause(failures int, waited time.Duration) time.Duration {
	brief := min(2*time.Millisecond<<min(failures, 4), 25*time.Millisecond)
	return max(brief, min(waited/100, 250*time.Millisecond))
}

// leaderCheckInterval keeps the delay in noticing a new leader small beside the time already waited.
func leaderCheckInterval(waited time.Duration) time.Duration {
	return min(max(waited/16, 20*time.Millisecond), 500*time.Millisecond)
}

// scheduler decides which replica a route sends to, and when. It guesses while the leader is unknown, pauses a route
// after a failure, and asks who leads when a route has waited long.
type scheduler struct {
	clock *clock
	rand  *rand.Rand
	links *links
	// alarms has every route that has calls, so that a tick costs nothing for idle shards. An alarm stays when its route
	// becomes idle, which is cheaper than setting it again for the next call.
	alarms *meta.TimerQueue[time.Duration, *route]
}

// setAlarm makes sure that tick looks at a route no later than at.
func (s *scheduler) setAlarm(r *route, at time.Duration) {
	if r.alarm.Value == nil || at < r.alarm.At {
		s.alarms.Stop(r.alarm)
		r.alarm = s.alarms.Set(at, r)
	}
}

// schedule lists a route with its target's link, if the route has something to send now.
func (s *scheduler) schedule(r *route) {
	if _, ok := r.sendable(); !ok {
		return
	}
	if r.pausedUntil > s.clock.now {
		s.setAlarm(r, r.pausedUntil)
		return
	}
	if r.target == 0 || s.links.suspect(r.target) {
		s.guessLeader(r)
	}
	if r.listed != r.target {
		r.listed = r.target
		l := s.links.to(r.target)
		l.ready = append(l.ready, r)
		s.links.wake(l)
	}
}

// guessLeader turns a route to the next replica in rotation, and to a suspect one only if all are suspect.
func (s *scheduler) guessLeader(r *route) {
	nodes := r.nodes()
	if r.rotation == 0 {
		r.rotation = s.rand.IntN(len(nodes))
	}
	eligible := slices.DeleteFunc(slices.Clone(nodes), func(node meta.NodeID) bool { return node == r.target || s.links.suspect(node) })
	if len(eligible) == 0 {
		if r.target != 0 && !s.links.suspect(r.target) {
			return
		}
		eligible = nodes
	}
	r.rotation++
	for !slices.Contains(eligible, nodes[r.rotation%len(nodes)]) {
		r.rotation++
	}
	r.target = nodes[r.rotation%len(nodes)]
}

// pause holds back a route whose calls have waited since some time, unless it is paused already.
func (s *scheduler) pause(r *route, since time.Duration) {
	if now := s.clock.now; r.pausedUntil <= now {
		r.pausedUntil = now + retryPause(r.failures, now-since)
		r.failures++
	}
}

// notLeader handles a request that went to a node that does not lead. Unless the reply named a better target, another
// replica is tried after a pause.
func (s *scheduler) notLeader(f *inFlight) {
	if f.outdated() {
		return
	}
	r := f.route
	s.pause(r, f.waitingSince)
	s.guessLeader(r)
	if r.leader != 0 && s.links.suspect(r.leader) {
		// A Locate finds out whether the suspect leader is back, so that no call has to wait for the dial.
		s.links.locate([]meta.NodeID{r.leader}, startOf(r.shard), 1)
	}
}

// misrouted handles a request that went to a node without the shard, or to a shard without the key.
func (s *scheduler) misrouted(f *inFlight) {
	if i := slices.IndexFunc(f.calls, func(call *Call) bool { return call != nil }); i >= 0 && !f.outdated() {
		s.links.locate(s.links.nodes, f.calls[i].Op.position(), 1)
	}
	s.notLeader(f)
}

// linkDown handles a route whose link went down. The route goes on at once if any replica is not suspect.
func (s *scheduler) linkDown(r *route) {
	if nodes := r.nodes(); len(s.links.suspects(nodes)) == len(nodes) {
		since, _ := r.waitingSince(s.clock.now)
		s.pause(r, min(since, s.clock.now))
		s.links.locate(s.links.nodes, startOf(r.shard), 1)
	}
	s.schedule(r)
}

// tick looks at the routes whose alarms are due: a pause may be over, or a wait may have grown long.
func (s *scheduler) tick() {
	now := s.clock.now
	for r, due := s.alarms.PopDue(now); due; r, due = s.alarms.PopDue(now) {
		r.alarm.Value = nil
		since, busy := r.waitingSince(now)
		if !busy {
			continue
		}
		s.schedule(r)
		if waited := now - since; waited >= stallAfter && now >= r.nextLeaderCheck {
			s.checkLeader(r, waited)
		}
		s.setAlarm(r, max(since+stallAfter, r.nextLeaderCheck))
	}
}

// checkLeader asks other nodes than the silent one who leads a route's shard.
func (s *scheduler) checkLeader(r *route, waited time.Duration) {
	nodes := r.nodes()
	if waited >= askAllAfter {
		nodes = slices.Clone(s.links.nodes)
	}
	// The node with the oldest request need not be the target. The target is then asked too, and can say that it leads.
	silent := r.target
	if len(r.inFlight) > 0 {
		silent = r.inFlight[0].node
	}
	s.links.locate(slices.DeleteFunc(nodes, func(node meta.NodeID) bool { return node == silent }), startOf(r.shard), 1)
	r.nextLeaderCheck = s.clock.now + leaderCheckInterval(waited)
}
