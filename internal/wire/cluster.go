package wire

import (
	"slices"

	"google.golang.org/protobuf/proto"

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
