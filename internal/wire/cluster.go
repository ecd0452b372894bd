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
