package node

import (
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/shard"
)

// Holders cannot renew their keys while a shard has no leader, is cut off or is frozen, or while its leader's process is
// paused. Each replica keeps its own account of that, since any may lead next.

// outages is a replica's account.
type outages struct {
	// began is when the present one did, or 0 if there is none.
	began meta.Revision
	grace shard.Grace
}

const (
	// longAgo begins the outage of a replica that a start has loaded.
	longAgo meta.Revision = 1
	// unseenOutage is what a replica that is moved here allows for one that ended just before.
	unseenOutage = 750 * time.Millisecond
)

// noticeOutage allows for the time that noticing takes.
func (n *Node) noticeOutage(r *replica) {
	r.outages.began = meta.Sooner(r.outages.began, n.clock.now.Add(-failureTicks*n.TickInterval()))
}

func (n *Node) noticeRecovery(r *replica) {
	if o := &r.outages; o.began != 0 && r.raft.Leader() != 0 && r.state.Descriptor.Frozen == nil && !n.cutOff(r) {
		o.end(n.clock.now)
	}
}

func (n *Node) cutOff(r *replica) bool { return r.leads() && !n.peers.majorityLive(r.raft.Members()) }

func (o *outages) end(now meta.Revision) {
	if o.began != 0 {
		o.began, o.grace = 0, o.grace.After(o.began, now)
	}
}

// absorb is for a merge, which ends the right shard's freeze.
func (o *outages) absorb(right outages, now meta.Revision) {
	right.end(now)
	o.grace = o.grace.Join(right.grace)
}
