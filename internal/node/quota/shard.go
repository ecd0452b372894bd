package quota

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/shard"
)

// Shard is what the disks of one shard's replicas have room for.
//
// A shard takes only what the fullest of them has room for. Going on with a majority would leave that replica behind,
// where the deletes that could free its disk never reach it.
type Shard struct {
	disks []*Disk
	// state is that of the fullest disk, which is on the node named by fullest.
	state   wire.DiskState
	fullest meta.NodeID
	// system says that only the grants of leases can be refused.
	system bool
}

// NewShard starts with no disks. It keeps them in the caller's buffer, so that proposing a write allocates nothing here.
func NewShard(buffer []*Disk) Shard { return Shard{disks: buffer} }

// With adds a node's disk, unless it has been added before.
func (s Shard) With(id meta.NodeID, disk *Disk) Shard {
	if !slices.Contains(s.disks, disk) {
		s.disks = append(s.disks, disk)
	}
	if disk.state > s.state {
		s.state = disk.state
		s.fullest = id
	}
	return s
}

// ForSystemShard is the room of the system shard. It takes every write at once, since they are small and may be what frees a
// disk. Only new leases are refused, of which users could make any number.
func (s Shard) ForSystemShard() Shard { return Shard{state: s.state, fullest: s.fullest, system: true} }

func (s Shard) refuses(w *api.Write) bool {
	return (!s.system || w.Kind == api.Write_LEASE_GRANT) && shard.RefusedForSpace(w, s.state)
}

// Exhausted reports whether some disk's quota for this tick is spent, so that writes must wait for the next.
func (s Shard) Exhausted() bool {
	return slices.ContainsFunc(s.disks, func(d *Disk) bool { return d.perTick != 0 && d.spent >= d.perTick })
}

// Spend counts proposed bytes against every disk.
func (s Shard) Spend(bytes int) {
	for _, d := range s.disks {
		d.spent += int64(bytes)
	}
}

// Shortage says in words which disk is full, or is empty if none is.
func (s Shard) Shortage() string {
	if s.state == wire.DiskState_DISK_OK {
		return ""
	}
	return Shortage(s.fullest, s.state)
}

// RefusesAll reports whether a batch can be refused without touching the disk: there is no room for any of its writes,
// and none of them can have a dedup record or a transaction's decision to look up.
func (s Shard) RefusesAll(batch *api.Writes) bool {
	needsLog := func(w *api.Write) bool {
		return w.Resent || w.Kind == api.Write_DECIDE || !s.refuses(w)
	}
	return s.state != wire.DiskState_DISK_OK && !slices.ContainsFunc(batch.Writes, needsLog)
}

// Trim returns what goes into the log for a batch. Of a refused write, that is only what finds its dedup record.
func (s Shard) Trim(batch *api.Writes) *api.Writes {
	if s.state == wire.DiskState_DISK_OK {
		return batch
	}
	kept := &api.Writes{
		Session: batch.Session, LowestAwaited: batch.LowestAwaited, Fingerprint: batch.Fingerprint, Writes: slices.Clone(batch.Writes),
	}
	for i, w := range kept.Writes {
		if s.refuses(w) {
			kept.Writes[i] = &api.Write{
				Sequence: w.Sequence, FirstSentUptime: w.FirstSentUptime, FirstSent: w.FirstSent,
				Kind: w.Kind, Key: w.Key, Attempt: w.Attempt, NoSpace: true,
			}
		}
	}
	return kept
}
