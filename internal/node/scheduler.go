package node

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/shard"
)

// scheduler decides which replicas are advanced at the end of a turn, and which are ticked. A replica is in one of three
// conditions:
//
//	awake     it is ticked
//	quiesced  its group agreed that there is nothing to do; node heartbeats keep watch for it
//	parked    it has no leader and no caller, and waits its turn to campaign
//
// A node's failure or return can concern a hundred thousand groups. Those with callers act at once; the rest pass
// through the wake queue, which drains at a bounded rate.
type scheduler struct {
	limits *Limits
	peers  *peers.Table
	index  *replicaIndex

	// touched is advanced at the end of the turn, and awake at every tick.
	touched, awake []*replica
	// wakeQueue holds parked replicas, and quiesced leaders that have something to see to.
	wakeQueue []*replica
	// woken counts the replicas that were taken from the wake queue in this tick.
	woken int
}

// scheduleState is the scheduler's part of a replica.
type scheduleState struct {
	// These say which of the scheduler's lists the replica is in, so that it is in none twice.
	touched, awake, queued bool
	parked                 bool
	// firstLeader marks the child of a split that was proposed here, until it is woken and leads without an election.
	firstLeader bool
}

// touch has a replica advanced at the end of this turn.
func (s *scheduler) touch(r *replica) {
	if !r.schedule.touched {
		r.schedule.touched = true
		s.touched = append(s.touched, r)
	}
}

func (s *scheduler) touchAwake() {
	for _, r := range s.awake {
		s.touch(r)
	}
}

// takeTouched yields the touched replicas, including those that the loop's body touches. The loop must run to its end.
func (s *scheduler) takeTouched(yield func(*replica) bool) {
	for i := 0; i < len(s.touched); i++ { //nolint:intrange // The list grows as it is walked.
		r := s.touched[i]
		r.schedule.touched = false
		yield(r)
	}
	s.touched = turn.Emptied(s.touched)
}

func (r *replica) needsTicks() bool {
	if r.removed() {
		return false
	}
	return r.calls != nil || !r.schedule.parked && (!r.raft.Quiet() || r.frozen() || r.leads() && r.state.Descriptor.Changing())
}

// keepAwake has a replica ticked from now on, if it needs that.
func (s *scheduler) keepAwake(r *replica) {
	if !r.schedule.awake && r.needsTicks() {
		r.schedule.awake = true
		s.awake = append(s.awake, r)
	}
}

// tickAwake touches and yields the replicas that still need ticks, and forgets the others. It then wakes this tick's share
// of the wake queue. The loop must run to its end.
func (s *scheduler) tickAwake(yield func(*replica) bool) {
	still := s.awake[:0]
	for _, r := range s.awake {
		r.schedule.awake = r.needsTicks()
		if r.schedule.awake {
			still = append(still, r)
			s.touch(r)
			yield(r)
		}
	}
	clear(s.awake[len(still):])
	s.awake = still
	s.woken = 0
	s.wakeQueued()
}

func (s *scheduler) enqueue(r *replica) {
	if !r.schedule.queued {
		r.schedule.queued = true
		s.wakeQueue = append(s.wakeQueue, r)
	}
}

func (s *scheduler) enqueueLeaders() {
	for r := range s.index.all {
		if r.leads() {
			s.enqueue(r)
		}
	}
}

// park stops a replica's ticks until a caller or a message comes, or the wake queue reaches it.
func (s *scheduler) park(r *replica) {
	r.schedule.parked = true
	s.enqueue(r)
}

// unpark is for a replica that has heard from its group, and so has no need to campaign.
func (s *scheduler) unpark(r *replica) {
	r.schedule.parked = false
	s.touch(r)
}

// wakeQueued wakes as many queued replicas as this tick still allows.
func (s *scheduler) wakeQueued() {
	for len(s.wakeQueue) > 0 && s.woken < s.limits.WakesPerTick {
		r := pop(&s.wakeQueue)
		r.schedule.queued = false
		if !r.removed() && (r.schedule.parked || r.leads()) {
			s.woken++
			s.wake(r)
		}
	}
	if len(s.wakeQueue) == 0 {
		s.wakeQueue = nil
	}
}

// wakeIfParked lets a replica that somebody waits for go ahead of the wake queue.
func (s *scheduler) wakeIfParked(r *replica) {
	if r.schedule.parked {
		s.wake(r)
	}
}

// wake has a leader check on its followers, and a replica without a leader campaign.
func (s *scheduler) wake(r *replica) {
	r.schedule.parked = false
	r.follow.leaderlessTicks = 0
	r.raft.Wake()
	if r.installing() || r.raft.Leader() != 0 {
		r.raft.Heartbeat()
	} else if appointed := r.schedule.firstLeader && r.raft.Appoint(shard.InitialPosition); !appointed {
		r.raft.Campaign()
	}
	r.schedule.firstLeader = false
	s.touch(r)
}

// peerLost ends the leaderships of a node that went down or restarted, and those here that depended on it for a majority.
func (s *scheduler) peerLost(id meta.NodeID) {
	for r := range s.index.all {
		switch leader := r.raft.Leader(); {
		case leader != 0 && nodeOf(leader) == id:
			r.raft.ForgetLeader()
			if r.schedule.awake {
				s.wake(r)
			} else {
				s.park(r)
			}
		case r.leads() && !s.peers.MajorityLive(r.raft.Members()):
			if r.leader != nil {
				r.leader.outages.begin()
			}
			if r.raft.Quiet() {
				s.enqueue(r)
			}
		}
	}
	s.wakeQueued()
}

// peerReturned has the quiesced leaders here catch a node up. Those that are awake see to it by themselves.
func (s *scheduler) peerReturned(id meta.NodeID) {
	for r := range s.index.all {
		if _, member := r.state.Descriptor.ReplicaOn(id); member && r.leads() {
			s.enqueue(r)
		}
	}
	s.wakeQueued()
}
