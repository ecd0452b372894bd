package wire

import (
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// FindBar gives a certificate's place among those that are barred, or the place that it would take. The record may be nil.
func (x *Cluster) FindBar(key meta.Fingerprint) (at int, barred bool) {
	return slices.BinarySearchFunc(x.GetBarred(), key, func(c *api.Certificate, key meta.Fingerprint) int {
		return cmp.Compare(meta.Fingerprint(c.Fingerprint), key)
	})
}

// Bars reports whether a certificate is barred.
func (x *Cluster) Bars(key meta.Fingerprint) bool {
	_, barred := x.FindBar(key)
	return barred
}

// A revoke or a bar is settled once the members that lack it cannot make a quorum, in any copy of the record that one of
// them may hold. So the newest copy in any quorum has every settled change.

// isQuorum reports whether some members are at least half of them all, and more than one. A node alone would otherwise be a
// quorum of the record that it had as the first or second member, and nothing could be settled while it is down.
func isQuorum(some, members int) bool { return some >= 2 && 2*some >= members }

// KnownTo reports whether every settled change is known to at least one of any this many members.
func (x *Cluster) KnownTo(members int) bool { return isQuorum(members, x.Serving()) }

// Settles reports whether a change is settled once these members have it.
//
// A member that lacks it may have been cut off ever since it joined. Members are only appended, so its copy lists some
// prefix of them that includes itself. In that copy those that have since been retired may still serve, and be cut off with it.
func (x *Cluster) Settles(confirmed []meta.NodeID) bool {
	lacking, anyServes := 0, false
	for i, member := range x.Members {
		if !slices.Contains(confirmed, meta.NodeID(member.Id)) {
			lacking++
			anyServes = anyServes || member.State != Member_RETIRED
		}
		if anyServes && isQuorum(lacking, i+1) {
			return false
		}
	}
	return true
}
