package survey

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/placement"
)

// hasRoom judges a disk as placement does.
func hasRoom(n *api.NodeStatus, bytes int64) bool {
	return !n.Full && placement.Node{Free: n.FreeBytes - n.ReserveBytes, Capacity: n.CapacityBytes}.CanTake(bytes)
}
