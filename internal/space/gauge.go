// Package space keeps a node told how full its disk is, and gives unused space back when an operator asks.
package space

import (
	"context"
	"time"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/loop"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/store/pebbledb"
)

// A disk is read again before anything that writes at fastestFill could have reached its reserve.
const (
	fastestFill   = 4 << 20 // bytes a millisecond
	shortestPause = 50 * time.Millisecond
	longestPause  = 3 * time.Second
)

// Gauge passes readings of the engine's disk to a node, until ctx ends.
func Gauge(ctx context.Context, engine *pebbledb.Engine, inbox *loop.Inbox) {
	for {
		reading := engine.Space()
		if loop.Do(ctx, inbox, func(n *node.Node) { n.SetSpace(reading) }) != nil || !flow.Sleep(ctx, pauseAfter(reading)) {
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
