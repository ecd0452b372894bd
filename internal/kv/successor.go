package kv

import (
	"context"
	"time"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// quietPatience is how long a node may be silent, while replies are due, before it is pinged.
	quietPatience = 500 * time.Millisecond
	// maxDirectPause is the longest that a relayed stream goes without a look for the direct way.
	maxDirectPause = 30 * time.Second
)

// awaitSuccessor returns a better stream than s to its node as soon as there is one, or nil once s has ended.
func (c *Conn) awaitSuccessor(node meta.NodeID, s *stream) *stream {
	r := newRace(s.ctx)
	if s.socket != nil {
		r.enter(func(ctx context.Context) attempt { return attempt{stream: c.awaitDrop(ctx, node, s)} })
	}
	if s.relayed {
		r.enter(func(ctx context.Context) attempt { return attempt{stream: c.awaitDirect(ctx, node)} })
	}
	return r.finish(1).stream
}

// awaitDrop returns a new stream once s is found to have been dropped without notice, or nil when ctx ends.
func (c *Conn) awaitDrop(ctx context.Context, node meta.NodeID, s *stream) *stream {
	var fresh *stream
	dropped := s.socket.watchdog.AwaitDrop(ctx, rpc.Watch{
		Conn: s.socket.ClientConn, Quiet: quietPatience,
		Expecting: func() bool { return s.unanswered.Load() > 0 },
		Redial: func(ctx context.Context) bool {
			fresh.close()
			fresh = c.dialer.open(ctx, c.life, node, c.lost.Raise).stream
			return fresh != nil
		},
	})
	if !dropped {
		fresh.close()
		return nil
	}
	fresh.socket.watchdog.Succeed(s.socket.watchdog)
	return fresh
}

// awaitDirect returns a stream once a node can be reached at its own address, or nil when ctx ends.
func (c *Conn) awaitDirect(ctx context.Context, node meta.NodeID) *stream {
	direct := func(ctx context.Context) attempt {
		return c.dialer.connect(ctx, c.life, node, c.dialer.address(node), false)
	}
	for pause := directPatience; flow.Sleep(ctx, pause); pause = min(2*pause, maxDirectPause) {
		if s := inRounds(ctx, direct).stream; s != nil {
			return s
		}
	}
	return nil
}
