package shard

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// maxFenced is how many revoked leases a shard remembers by their ids.
const maxFenced = 32

// leaseFence keeps a put out of a shard once its lease has been revoked there. Such a key would never be deleted.
//
// Leases' records are in the system shard, and a put says at which of that shard's revisions its lease was open. A
// revocation says at which it was closed. The fence lists the last few revocations, and stands for all earlier ones with one
// floor. A put that it stops has its lease checked again, so the fence may be cautious, and its size is bounded.
type leaseFence struct {
	// recent is in order of closing. Copies of a State share it, so it is never changed in place.
	recent []revokedLease
	floor  meta.Revision
}

type revokedLease struct {
	lease  meta.LeaseID
	closed meta.Revision
}

// stops reports whether a write is a put whose lease may have been revoked since it was checked.
func (f leaseFence) stops(write *wire.Write) bool {
	if write.Lease == 0 {
		return false
	}
	lease, checked := meta.LeaseID(write.Lease), meta.Revision(write.LeaseChecked)
	return checked < f.floor || slices.ContainsFunc(f.recent, func(r revokedLease) bool { return r.lease == lease && checked < r.closed })
}

// after gives the fence that follows some range deletions.
func (f leaseFence) after(deletions []*api.RangeDeletion) leaseFence {
	for _, d := range deletions {
		if d.Lease != 0 {
			f = f.join(leaseFence{recent: []revokedLease{{lease: meta.LeaseID(d.Lease), closed: meta.Revision(d.LeaseClosed)}}})
		}
	}
	return f
}

// join gives a fence that stops every put that either does.
func (f leaseFence) join(other leaseFence) leaseFence {
	both := leaseFence{recent: slices.Concat(f.recent, other.recent), floor: max(f.floor, other.floor)}
	slices.SortFunc(both.recent, func(a, b revokedLease) int {
		return cmp.Or(cmp.Compare(a.closed, b.closed), cmp.Compare(a.lease, b.lease))
	})
	both.recent = slices.Compact(both.recent)
	if excess := len(both.recent) - maxFenced; excess > 0 {
		both.floor = max(both.floor, both.recent[excess-1].closed)
		both.recent = both.recent[excess:]
	}
	return both
}

func (f leaseFence) proto() *wire.LeaseFence {
	if len(f.recent) == 0 && f.floor == 0 {
		return nil
	}
	p := &wire.LeaseFence{Floor: int64(f.floor)}
	for _, r := range f.recent {
		p.Recent = append(p.Recent, &wire.LeaseFence_Revoked{Lease: int64(r.lease), Closed: int64(r.closed)})
	}
	return p
}

func fenceFrom(p *wire.LeaseFence) leaseFence {
	f := leaseFence{floor: meta.Revision(p.GetFloor())}
	for _, r := range p.GetRecent() {
		f.recent = append(f.recent, revokedLease{lease: meta.LeaseID(r.Lease), closed: meta.Revision(r.Closed)})
	}
	return f
}
