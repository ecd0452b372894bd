package wire

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Retiring gives a copy of the record in which some members may never take part again.
func (x *Cluster) Retiring(nodes []meta.NodeID) *Cluster {
	changed := proto.CloneOf(x)
	for _, member := range changed.Members {
		if slices.Contains(nodes, meta.NodeID(member.Id)) {
			member.State = Member_RETIRED
		}
	}
	changed.RaiseVersion()
	return changed
}

// Serving counts the members that are not retired.
func (x *Cluster) Serving() (count int) {
	for _, member := range x.Members {
		if member.State != Member_RETIRED {
			count++
		}
	}
	return count
}

// RaiseVersion takes the cluster's version up to the oldest that a member has stated. Retired members do not count.
func (x *Cluster) RaiseVersion() {
	if stated := x.statedVersions(); len(stated) > 0 {
		x.Version = max(x.Version, slices.Min(stated))
	}
}

// VersionInForce is the cluster's version. The first was not recorded.
func (x *Cluster) VersionInForce() uint32 { return max(x.Version, 1) }

// NotUpgraded lists the members that have stated an older version than some other has.
func (x *Cluster) NotUpgraded() (nodes []meta.NodeID) {
	newest := slices.Max(append(x.statedVersions(), 0))
	for _, member := range x.Members {
		if member.State != Member_RETIRED && member.Version < newest {
			nodes = append(nodes, meta.NodeID(member.Id))
		}
	}
	return nodes
}

func (x *Cluster) statedVersions() (versions []uint32) {
	for _, member := range x.Members {
		if member.State != Member_RETIRED {
			versions = append(versions, member.Version)
		}
	}
	return versions
}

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
