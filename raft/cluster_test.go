package raft_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/shardd/shardd/raft"
)

// entrySize is what the package counts for an entry with no data. The tests' data is so short that their bounds can be
// given in entries.
const entrySize = 64

// cluster is one group, its hosts and the network between them. The transcripts and the random test both drive it.
type cluster struct {
	config   raft.Config
	replicas []*replica // in order of id, from 1
	inFlight []packet
	safety   safety

	// story is what has happened, a line for each event; with traced set, each packet is one.
	story  []string
	traced bool
}

// packet is anything on its way between two hosts.
type packet struct {
	from, to raft.ID
	label    string
	arrive   func(to *replica)
	// ended, if set, runs once the packet has arrived or been lost.
	ended func()
}

// local packets are a host's notes to itself, which may be late but are never lost.
func (p packet) local() bool { return p.from == p.to }

func newCluster(seed uint64) *cluster {
	return &cluster{
		safety: newSafety(),
		config: raft.Config{
			ElectionTicks: 3, PatienceTicks: 4, Rand: rand.New(rand.NewPCG(seed, 0)),
			MessageBytes: 100 * entrySize, WindowBytes: 100 * entrySize,
			UncommittedBytes: 100 * entrySize, UnappliedBytes: 100 * entrySize,
		},
	}
}

// found starts a group on its members, which are numbered from 1.
func (c *cluster) found(members raft.Membership) {
	for range members.All() {
		c.add(members)
	}
}

// add starts a replica with the next id and an empty disk.
func (c *cluster) add(members raft.Membership) *replica {
	r := &replica{id: raft.ID(len(c.replicas) + 1), members: members, stalled: map[work]bool{}, suspects: map[raft.ID]bool{}}
	c.replicas = append(c.replicas, r)
	r.start(c.config)
	return r
}

func (c *cluster) replica(id raft.ID) *replica { return c.replicas[id-1] }

func (c *cluster) running() []*replica {
	return slices.DeleteFunc(slices.Clone(c.replicas), func(r *replica) bool { return r.Raft == nil })
}

func (c *cluster) tell(r *replica, format string, args ...any) {
	c.story = append(c.story, name(r.id)+": "+fmt.Sprintf(format, args...))
}

func (c *cluster) trace(p packet, fate string) {
	if c.traced {
		c.story = append(c.story, "  "+name(p.from)+">"+name(p.to)+" "+p.label+fate)
	}
}

// take removes a packet from the network, for deliver or lose.
func (c *cluster) take(i int) packet {
	p := c.inFlight[i]
	c.inFlight = slices.Delete(c.inFlight, i, i+1)
	return p
}

// deliver leaves the receiver's turn open, so that it may take several packets before one Ready.
func (c *cluster) deliver(p packet) {
	to := c.replica(p.to)
	if to.Raft == nil {
		c.lose(p)
		return
	}
	c.trace(p, "")
	p.arrive(to)
	if p.ended != nil {
		p.ended()
	}
}

func (c *cluster) lose(p packet) {
	c.trace(p, " (lost)")
	if p.ended != nil {
		p.ended()
	}
}

// settle ends every turn, and then hands route the oldest packet that is not delayed, until there is none.
func (c *cluster) settle(delayed func(packet) bool, route func(packet)) {
	for _, r := range c.replicas {
		c.endTurn(r)
	}
	for range 10_000 {
		i := slices.IndexFunc(c.inFlight, func(p packet) bool { return !delayed(p) })
		if i < 0 {
			return
		}
		p := c.take(i)
		route(p)
		c.endTurn(c.replica(p.to))
	}
	panic("the replicas never stop talking")
}

// endTurn does all the work that a replica has for its host, except what is stalled.
func (c *cluster) endTurn(r *replica) {
	if r.Raft == nil {
		return
	}
	for {
		c.takeReady(r)
		switch {
		case !r.stalled[syncing] && len(r.unsynced) > 0:
			r.sync()
		case !r.stalled[applying] && len(r.Committed(1)) > 0:
			c.apply(r)
		case !r.stalled[leaving] && r.Settled() && r.Members().Joint() && r.Transferee() == 0:
			r.leaveJoint()
		default:
			return
		}
	}
}

func (c *cluster) takeReady(r *replica) {
	ready := r.Ready()
	if ready.MustSync() {
		if len(ready.Entries) > 0 && ready.Entries[0].Index <= r.written.last().Index {
			c.tell(r, "overwrites its log from %d", ready.Entries[0].Index)
		}
		r.write(ready)
		c.safety.checkWritten(r, ready.Entries)
	}
	c.tellChanges(r)
	c.safety.checkReplica(r)
	for _, m := range ready.Messages {
		checkVouched(r, m)
		c.send(m, "")
	}
	for _, m := range ready.Loads {
		c.send(r.load(m), " from-disk")
	}
	for _, id := range ready.Snapshots {
		c.sendSnapshot(r, id)
	}
}

func (c *cluster) apply(r *replica) {
	for _, e := range r.Committed(2 * entrySize) {
		c.safety.checkApplied(r, e)
		r.applied = raft.Position{Index: e.Index, Term: e.Term}
		if e.Members != nil {
			r.members = *e.Members
		}
	}
	r.Applied(r.applied.Index)
}

func (c *cluster) send(m raft.Message, note string) {
	c.inFlight = append(c.inFlight, packet{
		from: m.From, to: m.To, label: describeMessage(m) + note,
		arrive: func(to *replica) { to.Step(m) },
	})
}

func (c *cluster) sendSnapshot(leader *replica, to raft.ID) {
	term, at, members := leader.Term(), leader.applied, leader.members
	end := packet{from: leader.id, to: leader.id, label: "snapshot-ended", arrive: func(r *replica) { r.SnapshotEnded(to) }}
	c.inFlight = append(c.inFlight, packet{
		from: leader.id, to: to, label: "snapshot " + describePosition(at),
		ended: func() { c.inFlight = append(c.inFlight, end) },
		arrive: func(r *replica) {
			wanted := r.WantsSnapshot(leader.id, term, at)
			c.endTurn(r)
			if status := r.Status(); !wanted || status.Synced < status.Last.Index {
				return
			}
			c.tell(r, "installs snapshot %s", describePosition(at))
			c.safety.checkSnapshot(r, at)
			r.restore(at, members)
		},
	})
}

// read asks the other voters to vouch for a read, and tells when it is confirmed.
func (c *cluster) read(r *replica) {
	read, ok := r.BeginRead()
	if !ok {
		c.tell(r, "cannot read yet")
		return
	}
	reader, committed := r.Raft, raft.Index(len(c.safety.committed))
	vouched, confirmed := map[raft.ID]bool{}, false
	count := func(id raft.ID, vouches bool) {
		vouched[id] = vouched[id] || vouches
		if !confirmed && r.Raft == reader && r.Confirmed(read, func(id raft.ID) bool { return vouched[id] }) {
			confirmed = true
			c.tell(r, "read at %d confirmed", read.Index)
			c.safety.checkRead(r, read, committed)
		}
	}
	answer := func(voter *replica) {
		vouches := voter.Vouches(read.Term)
		c.inFlight = append(c.inFlight, packet{
			from: voter.id, to: r.id, label: fmt.Sprintf("vouches %t", vouches),
			arrive: func(*replica) { count(voter.id, vouches) },
		})
	}
	count(r.id, r.Vouches(read.Term))
	for _, id := range r.Members().All() {
		if id != r.id && r.Members().IsVoter(id) {
			c.inFlight = append(c.inFlight, packet{from: r.id, to: id, label: fmt.Sprintf("vouch? term=%d", read.Term), arrive: answer})
		}
	}
}
