package node

import (
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// proposal is the requests in one entry.
type proposal struct {
	entry    raft.Position
	requests []*request
}

// proposeWrites puts all the waiting writes, of any number of clients, into as few entries as their size allows.
func (n *Node) proposeWrites(r *replica) {
	c := r.calls
	if r.state.Descriptor.Frozen != nil {
		for _, req := range c.writes {
			n.refuse(req, r, api.Refusal_BUSY, fmt.Sprintf("shard %d is being merged", r.Shard))
		}
		c.writes = nil
	}
	if len(c.writes) == 0 {
		return
	}
	ration := n.rationOf(r, make([]*room, 0, 8))
	c.writes = slices.DeleteFunc(c.writes, func(req *request) bool { return n.refuseOutright(req, ration, req.GetWrites()) })
	for len(c.writes) > 0 && r.raft.HasRoom() && !ration.overdrawn() && n.budget.admits(r) {
		var batches []*api.Writes
		size := 0
		for _, req := range c.writes {
			batches = append(batches, ration.writesOf(req))
			if size += req.size; size >= n.cfg.Limits.EntryBytes {
				break
			}
		}
		taken := len(batches)
		ration.spend(size)
		n.propose(r, n.stamp(r, shard.Logged(batches)), c.writes[:taken:taken])
		c.writes = c.writes[taken:]
	}
}

// stamp gives writes their revisions.
func (n *Node) stamp(r *replica, batches []*wire.Writes) *wire.Command {
	writes := 0
	for _, batch := range batches {
		writes += len(batch.Writes)
	}
	return &wire.Command{Writes: batches, Revision: int64(n.clock.stamp(writes)), GcThreshold: int64(n.horizon(r))}
}

// propose is for a leader that has room. It adds the stamp to a command that lacks one, and makes it the upgrade entry
// if the shard has yet to apply that.
func (n *Node) propose(r *replica, command *wire.Command, requests []*request) raft.Index {
	if !command.Absorb { // That entry is known by its exact bytes.
		if command.Stamp == nil {
			command.Stamp = n.stampFor(r, meta.Revision(command.Revision)).Proto()
		}
		// No node of an earlier version can run beside this one, so the upgrade need not wait for the cluster's version.
		if r.state.Version < meta.RulesVersion {
			command.Version = uint32(meta.RulesVersion)
		}
	}
	r.service.proposed(&n.clock)
	index, err := r.raft.Propose(store.Encode(command))
	if err != nil {
		panic(fmt.Sprintf("node: shard %d had room and refused a proposal: %v", r.Shard, err))
	}
	if len(requests) > 0 {
		r.calls.proposed = append(r.calls.proposed, proposal{entry: raft.Position{Index: index, Term: r.ledTerm}, requests: requests})
	}
	n.setUnapplied(r, r.raft.UnappliedBytes())
	return index
}

// answerProposal answers the requests in an applied entry, if this replica proposed it and has led ever since.
func (n *Node) answerProposal(r *replica, entry raft.Entry, effect shard.Effect) {
	c := r.calls
	if c == nil || len(c.proposed) == 0 || c.proposed[0].entry != (raft.Position{Index: entry.Index, Term: entry.Term}) {
		return
	}
	requests := c.proposed[0].requests
	c.proposed[0], c.proposed = proposal{}, c.proposed[1:]
	for i, req := range requests {
		if req.GetSplit() != nil {
			n.answerSplit(r, req, effect.Children)
			continue
		}
		writes := req.GetWrites().Writes
		req.explainRefusals(effect.Results[i])
		n.answerResults(r, req, &api.Reply{Results: effect.Results[i]}, func(i int) []byte { return writes[i].Key })
	}
}
