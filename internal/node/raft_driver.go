package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// A follower that is far behind is fed from the stored log. These bound the memory that takes when a node returns
// and is behind on every shard. Raft asks again for a fetch that is dropped.
const (
	maxRunningFetches = 2
	maxWaitingFetches = 1024
)

// raftDriver feeds each replica's Raft its messages and ticks, and carries out its Ready.
type raftDriver struct {
	env
	observe     func(meta.ShardID, meta.ReplicaID, raft.Ready, raft.Status)
	store       *store.Store
	scheduler   *scheduler
	disk        *diskWriter
	leaderships *leaderships
	doubts      *doubts
	queries     *membershipQuerier
	set         *replicaSet
	removals    *removals
	sender      *snapshotSender

	waitingFetches []logFetch
	runningFetches int
}

// followState is what a replica knows of its contact with a leader.
type followState struct {
	// early is an append that came before the split that creates this replica.
	early *raft.Message
	// readyAt is the leader's commit index when the leader was first heard.
	readyAt         raft.Index
	leaderlessTicks tick
}

// logFetch is an append whose entries have to be read from the stored log.
type logFetch struct {
	replica *replica
	message raft.Message
}

// receive steps the replica that a message is for, and may create it first.
func (d *raftDriver) receive(p *peers.Peer, wired *wire.RaftMessage) {
	m := wired.Message()
	from := meta.ReplicaID(m.From)
	asks := m.Kind == raft.Append || m.Kind == raft.Vote || m.Kind == raft.PreVote
	r := d.set.findOrCreate(store.Address{Shard: meta.ShardID(wired.Shard), Replica: meta.ReplicaID(m.To)}, asks)
	if r == nil || r.installing() {
		return
	}
	if r.state.Descriptor.Removed(from) {
		d.removals.notifyIfRemoved(r, from)
		return
	}
	d.peers.Need(p)
	d.scheduler.unpark(r)
	r.schedule.firstLeader = false
	if m.Kind == raft.Append {
		if !r.hasData() && m.Index == shard.InitialPosition.Index && r.follow.leaderlessTicks < failureTicks {
			// The parent here is about to apply the split. Rejecting would only start a needless snapshot.
			if r.follow.early == nil || m.Term > r.follow.early.Term {
				r.follow.early = new(m)
			}
			return
		}
		if r.follow.readyAt == 0 {
			r.follow.readyAt = m.Commit
		}
		if len(m.Entries) == 0 {
			r.applySoon() // A leader follows a split or a conf change with a heartbeat, to have it applied at once.
		}
	}
	r.follow.early = nil
	r.raft.Step(m)
	d.leaderships.follow(r)
	if m.Kind == raft.Stopped {
		d.replaceStopped(r, from)
	}
}

// tick ticks an awake replica. One that has long been without a leader asks whether it was removed, and parks.
func (d *raftDriver) tick(r *replica) {
	if r.installing() {
		return
	}
	if r.leads() && r.leader != nil {
		r.watchForOutage(d.clock, d.peers)
	}
	r.raft.Tick()
	// Frozen replicas that missed their merge may well have a leader among them.
	if r.raft.Leader() != 0 && !r.frozen() {
		r.follow.leaderlessTicks = 0
		return
	}
	r.follow.leaderlessTicks++
	if r.follow.leaderlessTicks > longTimeoutTicks {
		r.follow.leaderlessTicks = 0
		d.queries.ask(r, r.membershipQuery())
		if r.calls == nil && r.raft.Leader() == 0 {
			d.scheduler.park(r)
		}
	}
}

// takeReady puts what a replica's Raft wants stored in the turn's batch, and what it wants sent in the turn's frames.
func (d *raftDriver) takeReady(r *replica) {
	d.doubts.noteSoundLog(r)
	ready := r.raft.Ready()
	if d.observe != nil {
		d.observe(r.Shard, r.Replica, ready, r.raft.Status())
	}
	if ready.MustSync() {
		d.disk.putReady(r, ready)
	}
	for _, m := range ready.Messages {
		d.send(r, m)
	}
	for _, m := range ready.Loads {
		if len(d.waitingFetches) < maxWaitingFetches {
			d.waitingFetches = append(d.waitingFetches, logFetch{r, m})
		}
		d.startFetches()
	}
	for _, to := range ready.Snapshots {
		d.sender.queue(r, meta.ReplicaID(to))
	}
}

// send puts a message in the frame for its replica's node, unless that node is down.
func (d *raftDriver) send(r *replica, m raft.Message) {
	p := d.peers.GetOrAdd(nodeOf(m.To))
	// A learner hears nothing until its addition is applied. Were that overwritten, no descriptor would ever remove it.
	notYetAdded := m.Kind == raft.Append && meta.ReplicaID(m.To).Added() > r.generation() && !r.raft.Members().IsVoter(m.To)
	if p.Down() || notYetAdded {
		return
	}
	d.peers.Need(p)
	payload := 0
	for _, e := range m.Entries {
		payload += turn.ItemBytes + len(e.Data)
	}
	push(&d.out.Frame(p.ID(), LogTraffic, payload).Raft, wire.MessageFrom(r.Shard, m))
}

// startFetches starts jobs that fill waiting appends from the stored log. An append is sent if its term still lasts.
func (d *raftDriver) startFetches() {
	for len(d.waitingFetches) > 0 && d.runningFetches < maxRunningFetches {
		fetch := pop(&d.waitingFetches)
		r, filled := fetch.replica, false
		d.runningFetches++
		d.out.StartJob(func() { filled = d.store.FillEntries(r.Address, fetch.message.Entries) }, func() {
			d.runningFetches--
			if filled && !r.removed() && r.leads() && r.raft.Term() == fetch.message.Term {
				d.send(r, fetch.message)
			}
			d.startFetches()
		})
	}
}

// noticeStop tells the operator, once, that a replica has stopped.
//
// A replica stops when it cannot follow its leader: their committed entries conflict, or lost writes have left it unable
// to apply a merge. It serves nothing, though in the second case it still votes, and the node's other replicas go on.
// Its leader removes it, as it does a divergent replica, and placement adds another.
func (d *raftDriver) noticeStop(r *replica) {
	if cause := r.raft.Stopped(); cause != nil && !r.stopped {
		r.stopped = true
		d.out.Warn(r.Shard, fmt.Sprintf("the replica has stopped, and waits to be replaced: %v", cause))
	}
}

// replaceStopped has a leader remove a voter that says it has stopped. HasStopped is false on a follower.
func (d *raftDriver) replaceStopped(r *replica, id meta.ReplicaID) {
	if r.raft.HasStopped(raft.ID(id)) && slices.Contains(r.state.Descriptor.Voters, id) && !slices.Contains(r.leader.faulty, id) {
		r.leader.faulty = append(r.leader.faulty, id)
		d.out.Warn(r.Shard, fmt.Sprintf("the replica on %v has stopped, and is being replaced; see that node's log", id.Node()))
	}
}
