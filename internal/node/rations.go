package node

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// A shard takes only what the fullest of its replicas has room for. Going on with a majority would leave that replica
// behind, where the deletes that could free its disk never reach it. One that is left behind anyway, because it is down
// or waits for a snapshot, does not count.

// ration is what a shard's disks have room for.
type ration struct {
	rooms []*room
	// fullness is that of the node tightest.
	fullness wire.DiskState
	tightest meta.NodeID
}

// rationOf keeps the rooms in a buffer of the caller's. The system shard's writes are few, and always taken.
func (n *Node) rationOf(r *replica, buffer []*room) ration {
	ra, d := ration{rooms: buffer}, &r.state.Descriptor
	if r.Shard == meta.SystemShard {
		return ra
	}
	for _, voters := range [...][]meta.ReplicaID{d.Voters, d.Outgoing} {
		for _, id := range voters {
			room := n.roomOf(id.Node())
			if n.peers.down(id.Node()) || r.raft.NeedsSnapshot(raft.ID(id)) || slices.Contains(ra.rooms, room) {
				continue
			}
			if ra.rooms = append(ra.rooms, room); room.fullness > ra.fullness {
				ra.fullness, ra.tightest = room.fullness, id.Node()
			}
		}
	}
	return ra
}

// overdrawn makes writes wait for the next tick.
func (ra ration) overdrawn() bool {
	return slices.ContainsFunc(ra.rooms, func(r *room) bool { return r.allowance != 0 && r.spent >= r.allowance })
}

func (ra ration) spend(bytes int) {
	for _, r := range ra.rooms {
		r.spent += int64(bytes)
	}
}

func (ra ration) refuses(w *api.Write) bool { return shard.RefusedForSpace(w, ra.fullness) }

// refuseOutright answers a request without touching the disk, if all its writes are refused and none can be on record.
func (n *Node) refuseOutright(req *request, ra ration, batch *api.Writes) bool {
	needsLog := func(w *api.Write) bool { return w.Resent || w.Kind == api.Write_DECIDE || !ra.refuses(w) }
	if ra.fullness == wire.DiskState_DISK_OK || slices.ContainsFunc(batch.Writes, needsLog) {
		return false
	}
	n.refuse(req, nil, api.Refusal_NO_SPACE, shortage(ra.tightest, ra.fullness))
	return true
}

// writesOf is what goes into the log for a request: of a refused write, only what finds its retry record.
func (ra ration) writesOf(req *request) *api.Writes {
	batch := req.GetWrites()
	if ra.fullness == wire.DiskState_DISK_OK {
		return batch
	}
	req.shortage = shortage(ra.tightest, ra.fullness)
	kept := &api.Writes{Session: batch.Session, LowestAwaited: batch.LowestAwaited, Fingerprint: batch.Fingerprint, Writes: slices.Clone(batch.Writes)}
	for i, w := range kept.Writes {
		if ra.refuses(w) {
			kept.Writes[i] = &api.Write{Sequence: w.Sequence, FirstSentUptime: w.FirstSentUptime, FirstSent: w.FirstSent, Kind: w.Kind, Key: w.Key, Attempt: w.Attempt, NoSpace: true}
		}
	}
	return kept
}

func (req *request) explainRefusals(results []*api.Result) {
	if req.shortage == "" {
		return
	}
	for _, result := range results {
		if result.Outcome == api.Outcome_NO_SPACE {
			result.Reason = req.shortage
		}
	}
}
