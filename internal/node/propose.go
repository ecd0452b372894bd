package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// proposer puts commands in the logs of the shards that this node leads, with the revisions and times that they need.
type proposer struct {
	limits   *Limits
	clock    *hlc.Clock
	peers    *peers.Table
	budget   *budget
	replies  *responder
	gcPolicy *gcPolicy
}

// proposeWrites puts a leader's waiting writes, of any number of clients, into as few entries as their size allows.
// Those for which the log, the disks or the node's memory have no room yet go on waiting.
func (p *proposer) proposeWrites(r *replica) {
	c := r.calls
	if r.frozen() {
		for _, op := range c.writes {
			p.replies.refuse(op, r, api.Refusal_BUSY, fmt.Sprintf("shard %d is being merged", r.Shard))
		}
		c.writes = nil
	}
	if len(c.writes) == 0 {
		return
	}
	room := p.diskQuota(r, make([]*quota.Disk, 0, 8))
	shortage := room.Shortage()
	c.writes = slices.DeleteFunc(c.writes, func(op *writeOp) bool {
		if room.RefusesAll(op.GetWrites()) {
			p.replies.refuse(op, nil, api.Refusal_NO_SPACE, shortage)
		}
		return op.answered
	})
	for len(c.writes) > 0 && r.raft.HasRoom() && !room.Exhausted() && p.budget.admits(r) {
		var batches []*api.Writes
		size := 0
		for _, op := range c.writes {
			op.shortage = shortage
			batches = append(batches, room.Trim(op.GetWrites()))
			size += op.size
			if size >= p.limits.EntryBytes {
				break
			}
		}
		taken := len(batches)
		room.Spend(size)
		entry := p.propose(r, p.writeCommand(r, shard.Logged(batches)))
		c.proposed = append(c.proposed, proposal{entry: entry, writes: c.writes[:taken:taken]})
		c.writes = c.writes[taken:]
	}
}

// diskQuota is what the disks of a shard's voters have room for. A voter that is left behind anyway, because it is down
// or waits for a snapshot, does not count.
func (p *proposer) diskQuota(r *replica, buffer []*quota.Disk) quota.Shard {
	room, d := quota.NewShard(buffer), &r.state.Descriptor
	for _, voters := range [...][]meta.ReplicaID{d.Voters, d.Outgoing} {
		for _, id := range voters {
			if !p.peers.ReplicaDown(id) && !r.raft.NeedsSnapshot(raft.ID(id)) {
				room = room.With(id.Node(), p.peers.Disk(id.Node()))
			}
		}
	}
	if r.Shard == meta.SystemShard {
		return room.ForSystemShard()
	}
	return room
}

// writeCommand reserves a revision for each write. The command also moves the shard's GC threshold, as far as pins allow.
func (p *proposer) writeCommand(r *replica, batches []*wire.Writes) *wire.Command {
	writes := 0
	for _, batch := range batches {
		writes += len(batch.Writes)
	}
	return &wire.Command{Writes: batches, Revision: int64(p.clock.Stamp(writes)), GcThreshold: int64(p.gcPolicy.thresholdLimit(r))}
}

// propose appends a command to the log of a leader that has room. It adds the stamp to a command that lacks one, and makes
// the command the upgrade entry if the shard has yet to apply that.
func (p *proposer) propose(r *replica, command *wire.Command) raft.Position {
	if !command.Absorb { // That entry is known by its exact bytes.
		if command.Stamp == nil {
			command.Stamp = p.stampFor(r, meta.Revision(command.Revision)).Proto()
		}
		// No node of an earlier version can run beside this one, so the upgrade need not wait for the cluster's version.
		if r.state.Version < meta.RulesVersion {
			command.Version = uint32(meta.RulesVersion)
		}
	}
	r.leader.outages.proposed(p.clock)
	index, err := r.raft.Propose(wire.Encode(command))
	if err != nil {
		panic(fmt.Sprintf("node: shard %d had room and refused a proposal: %v", r.Shard, err))
	}
	p.budget.setUnapplied(r, r.raft.UnappliedBytes())
	return raft.Position{Index: index, Term: r.leader.term}
}

// stampFor gives the times that a leader's next command carries. Its first write has the given revision, or 0 if it has none.
func (p *proposer) stampFor(r *replica, first meta.Revision) shard.Stamp {
	c, o := p.clock, &r.leader.outages
	o.check(c)
	stamp := shard.Stamp{
		Time: c.Time(), Uptime: c.Uptime(), Provisional: c.Provisional(), Unconfirmed: !c.Confirmed(),
		HistoryStart: p.gcPolicy.historyStart(), Surplus: p.gcPolicy.surplus.allowed(r),
		Retention: p.limits.Retention, Outage: o.unlogged(&r.state),
	}
	if o.steady {
		stamp.ServingFor = c.Elapsed() - o.steadySince
		if !r.state.MayExpireBy(stamp.Time.Add(unprobedLead)) {
			o.servedThrough = max(o.servedThrough, stamp.Time) // No key's grace depends on the time since the last commit.
		}
	}
	stamp.Served = o.servedThrough
	if first != 0 && stamp.Time.Near(meta.Time(first), hlc.Tolerance) {
		stamp.Time = meta.Time(first) // So a key expires at its revision plus its time to live, whenever the two clocks agree.
	}
	return stamp
}

// A shard makes one change at a time: a split, a step of a merge or of a move, a transfer of its leadership, or a
// consistency check. Each is decided on the applied descriptor, so that must be the latest. The functions below are the
// only way to make such a change, and they panic if the last one is still in flight.

// settled reports whether the replica leads and its applied descriptor is the latest, with no change behind it in the log.
func (r *replica) settled() bool {
	return r.raft.Settled() && r.leader != nil && r.state.Applied.Index >= r.leader.changeIndex
}

// canProposeChange reports whether a change, or the next step of one, may be proposed now.
func (r *replica) canProposeChange() bool { return r.settled() && r.raft.HasRoom() }

// canBeginChange also requires that no merge or move, which take several entries, is under way.
func (r *replica) canBeginChange() bool {
	return r.canProposeChange() && !r.state.Descriptor.Changing()
}

// canTransfer reports whether the leader is settled, and not already handing its leadership over.
func (r *replica) canTransfer() bool { return r.settled() && r.raft.Transferee() == 0 }

func (r *replica) mustBeSettled() {
	if !r.settled() {
		panic(fmt.Sprintf("node: shard %d began a change while another was in flight", r.Shard))
	}
}

// proposeChange proposes a command that leaves the shard unsettled until it is applied.
func (p *proposer) proposeChange(r *replica, command *wire.Command) raft.Position {
	r.mustBeSettled()
	entry := p.propose(r, command)
	r.leader.changeIndex = entry.Index
	return entry
}

// proposeDescriptor proposes the next generation of a descriptor, with the same range and replicas.
func (p *proposer) proposeDescriptor(r *replica, change func(next *meta.Descriptor)) {
	next := r.state.Descriptor
	next.Generation++
	change(&next)
	p.proposeChange(r, &wire.Command{NextDescriptor: next.Proto()})
}

// proposeConfChange proposes a descriptor with other replicas. Raft keeps the shard unsettled until that is applied.
func (r *replica) proposeConfChange(next meta.Descriptor) {
	r.mustBeSettled()
	if _, err := r.raft.ProposeMembers(shard.Members(next), wire.Encode(&wire.Command{NextDescriptor: next.Proto()})); err != nil {
		panic(fmt.Sprintf("node: shard %d was settled and refused %+v: %v", r.Shard, next, err))
	}
}

// transferLeadership begins to hand the leadership to another voter. The log has no room until that is over.
func (r *replica) transferLeadership(to meta.ReplicaID) {
	r.mustBeSettled()
	if err := r.raft.Transfer(raft.ID(to)); err != nil {
		panic(fmt.Sprintf("node: shard %d was settled and refused a transfer to %v: %v", r.Shard, to, err))
	}
}
