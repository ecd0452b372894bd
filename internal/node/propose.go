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
	room, waiting := p.screenWrites(r, make([]*quota.Disk, 0, 8))
	for waiting && len(c.writes) > 0 && p.hasRoom(r, room) {
		taken := 0
		for size := 0; taken < len(c.writes) && size < p.limits.EntryBytes; taken++ {
			size += c.writes[taken].size
		}
		ops := c.writes[:taken:taken]
		c.writes = c.writes[taken:]
		p.proposeBatches(r, ops, p.writeCommand(logWrites(ops, room)))
	}
}

// screenWrites refuses the waiting writes that a merge or a full disk rules out. It reports whether any others wait, and
// what the disks have room for.
func (p *proposer) screenWrites(r *replica, buffer []*quota.Disk) (room quota.Shard, waiting bool) {
	c := r.calls
	if r.frozen() {
		for _, op := range c.writes {
			p.replies.refuse(op, r, api.Refusal_BUSY, fmt.Sprintf("shard %d is being merged", r.Shard))
		}
		c.writes = nil
	}
	if len(c.writes) == 0 {
		return room, false
	}
	room = p.diskQuota(r, buffer)
	c.writes = slices.DeleteFunc(c.writes, func(op *writeOp) bool {
		if room.RefusesAll(op.GetWrites()) {
			p.replies.refuse(op, nil, api.Refusal_NO_SPACE, room.Shortage())
		}
		return op.answered
	})
	return room, len(c.writes) > 0
}

// hasRoom reports whether the log, the disks and the node's memory have room for one more entry of writes.
func (p *proposer) hasRoom(r *replica, room quota.Shard) bool {
	return r.raft.HasRoom() && !room.Exhausted() && p.budget.admits(r)
}

// logWrites gives some operations' writes as they are logged, and counts them against the disks' quotas.
func logWrites(ops []*writeOp, room quota.Shard) []*wire.Writes {
	batches, shortage := make([]*api.Writes, len(ops)), room.Shortage()
	for i, op := range ops {
		op.shortage = shortage
		batches[i] = room.Trim(op.GetWrites())
		room.Spend(op.size)
	}
	return shard.Logged(batches)
}

// proposeBatches proposes the command that holds some operations' writes, and keeps those to be answered. The command also
// moves the shard's GC threshold, as far as pins allow.
func (p *proposer) proposeBatches(r *replica, ops []*writeOp, command *wire.Command) {
	command.GcThreshold = int64(p.gcPolicy.thresholdLimit(r))
	r.calls.proposed = append(r.calls.proposed, proposal{entry: p.propose(r, command), writes: ops})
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

// writeCommand reserves a revision of the HLC for each write.
func (p *proposer) writeCommand(batches []*wire.Writes) *wire.Command {
	writes := 0
	for _, batch := range batches {
		writes += len(batch.Writes)
	}
	return &wire.Command{Writes: batches, Revision: int64(p.clock.Stamp(writes))}
}

// propose appends a command to the log of a leader that has room. It adds the stamp to a command that lacks one, and makes
// the command the upgrade entry if the shard has yet to apply that.
func (p *proposer) propose(r *replica, command *wire.Command) raft.Position {
	if !command.Absorb { // That entry is known by its exact bytes.
		if command.Stamp == nil {
			command.Stamp = p.stampFor(r, command).Proto()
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

// stampFor gives the times that a leader's next command carries.
func (p *proposer) stampFor(r *replica, command *wire.Command) shard.Stamp {
	c, o, first := p.clock, &r.leader.outages, command.Revision
	o.check(c)
	stamp := shard.Stamp{
		Time: c.Time(), Uptime: c.Uptime(), Provisional: c.Provisional(), Unconfirmed: !c.Confirmed(),
		Retention: p.limits.Retention, Outage: o.unlogged(&r.state),
	}
	stamp.HistoryStart, stamp.Surplus = p.gcPolicy.kept(r)
	if o.steady {
		stamp.ServingFor = c.Elapsed() - o.steadySince
		if !r.state.MayExpireBy(stamp.Time.Add(unprobedLead)) {
			o.servedThrough = max(o.servedThrough, stamp.Time) // No key's grace depends on the time since the last commit.
		}
	}
	stamp.Served = o.servedThrough
	if first != 0 && !command.Counted && stamp.Time.Near(meta.Time(first), hlc.Tolerance) {
		stamp.Time = meta.Time(first) // So a key expires at its revision plus its time to live, whenever the two clocks agree.
	}
	return stamp
}

// A shard makes one change at a time: a split, a step of a merge or of a move, a transfer of its leadership, or a
// consistency check. Each is decided on the applied descriptor, so that must be the latest. The functions below are the
// only way to make such a change, and they panic if the last one is still in flight.

// settled reports whether the log is settled, and no writes wait for revisions that they have asked the counter for.
func (r *replica) settled() bool { return r.logSettled() && !r.numbering() }

func (r *replica) numbering() bool { return r.calls != nil && len(r.calls.numbering) > 0 }

// logSettled reports whether the replica leads and its applied descriptor is the latest, with no change behind it in the log.
func (r *replica) logSettled() bool {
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
