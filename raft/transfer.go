package raft

import "slices"

// transferTimeouts is how many times Config.ElectionTicks a transfer may keep proposals waiting.
const transferTimeouts = 3

// Transfer hands the leadership to another voter (thesis §3.10). Proposals are refused while that one catches up.
// If it does not take over soon the attempt is dropped, and this replica leads on.
func (r *Raft) Transfer(to ID) error {
	switch {
	case r.role != Leader:
		return ErrNotLeader
	case !slices.Contains(r.log.members.Voters, to):
		return ErrNotVoter
	case to == r.id || to == r.lead.transferee:
		return nil
	case r.lead.transferee != 0:
		return ErrBusy
	}
	r.Wake()
	r.lead.transferee, r.lead.transferTicks = to, transferTimeouts*r.cfg.ElectionTicks
	r.offerLeadership(r.lead.follower(to))
	return nil
}

// Transferee is the replica that a transfer is under way to, or 0.
func (r *Raft) Transferee() ID {
	if r.role != Leader {
		return 0
	}
	return r.lead.transferee
}

// offerLeadership sends TakeOver to a follower that is the transferee, has the whole log and is not in doubt.
func (r *Raft) offerLeadership(f *progress) {
	if f.id == r.lead.transferee && f.match == r.log.last().Index && f.doubt.nonce == 0 {
		r.send(Message{Kind: TakeOver, To: f.id})
	}
}
