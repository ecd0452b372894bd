package loop

import (
	"context"
	"time"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

// A disk is read again before anything that writes at fastestFill could have reached its reserve.
const (
	fastestFill   = 4 << 20 // bytes a millisecond
	shortestPause = 50 * time.Millisecond
	longestPause  = 3 * time.Second
)

// Gauge passes readings of the engine's disk to a node, until ctx ends.
func Gauge(ctx context.Context, engine *pebbledb.Engine, inbox *Inbox) {
	for {
		reading := engine.Space()
		if Do(ctx, inbox, func(n *node.Node) { n.SetSpace(reading) }) != nil || !flow.Sleep(ctx, pauseAfter(reading)) {
			return
		}
	}
}

func pauseAfter(reading store.Space) time.Duration {
	if reading.Capacity == 0 {
		return longestPause
	}
	return min(max(time.Duration((reading.Free-reading.Reserve)/fastestFill)*time.Millisecond, shortestPause), longestPause)
}
