package survey

import (
	"context"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/loop"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/placement"
)

const gaugeInterval = 3 * time.Second

// GaugeDisk keeps a node told how full the disk of its directory is, until ctx ends.
func GaugeDisk(ctx context.Context, inbox *loop.Inbox, dir string) {
	for {
		free, capacity := MeasureDisk(dir)
		if loop.Do(ctx, inbox, func(n *node.Node) { n.SetDisk(free, capacity) }) != nil || !flow.Sleep(ctx, gaugeInterval) {
			return
		}
	}
}

// MeasureDisk gives a capacity of 0, which means unknown, for a disk that cannot say.
func MeasureDisk(dir string) (free, capacity int64) {
	usage, _ := vfs.Default.GetDiskUsage(dir)
	return int64(usage.AvailBytes), int64(usage.TotalBytes)
}

// hasRoom judges a disk as placement does.
func hasRoom(n *api.NodeStatus, bytes int64) bool {
	return placement.Node{Free: n.FreeBytes, Capacity: n.CapacityBytes}.CanTake(bytes)
}
