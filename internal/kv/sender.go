package kv

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

// The pause before a node is dialled again doubles between these.
const (
	minRedialPause = 2 * time.Millisecond
	maxRedialPause = 200 * time.Millisecond
)

// fullRedialPause is the pause after a node had no room.
const fullRedialPause = 500 * time.Millisecond

var errTurnedAway = errors.New("the client was turned away")

// wakeSender tells a node's sender that there is something to take, and starts it the first time. The lock is held.
func (c *Conn) wakeSender(node meta.NodeID) {
	wake := c.senders[node]
	if wake == nil {
		wake = flow.NewSignal()
		c.senders[node] = wake
		c.workers.Go(func() { c.runSender(node, wake) })
	}
	wake.Raise()
}

// runSender dials a node whenever there is something for it and no stream.
func (c *Conn) runSender(node meta.NodeID, wake <-chan struct{}) {
	linkDown := func() {
		c.lock()
		defer c.unlock()
		c.dispatcher.LinkDown(node)
	}
	for pause := minRedialPause; ; pause = min(2*pause, maxRedialPause) {
		select {
		case <-wake:
		case <-c.life.Done():
			return
		}
		opened := c.dialer.open(c.life, c.life, node, func() {
			linkDown()
			c.lost.Raise()
		})
		c.heed(node, opened.refusal)
		if errors.Is(opened.refusal, rpc.ErrFull) {
			pause = fullRedialPause
		}
		if opened.stream == nil {
			linkDown()
		}
		for s := opened.stream; s != nil; pause = minRedialPause {
			successor := c.exchange(node, s, wake)
			linkDown() // The calls in flight are sent again, on the successor if there is one.
			s.close()
			s = successor
		}
		flow.Sleep(c.life, pause)
	}
}

// heed acts on the refusal, if any, with which a dial has ended. It ends every call and watch of a client that the
// cluster will not have. A client that is already at work waits for room, though, as it would through an outage.
func (c *Conn) heed(node meta.NodeID, refusal error) {
	c.lock()
	defer c.unlock()
	c.dispatcher.Refused(node, nil)
	switch {
	case errors.Is(refusal, rpc.ErrFull):
		c.dispatcher.Refused(node, refusal)
		if !c.served.Load() && c.dialer.home.Node == 0 {
			c.dispatcher.CancelAll(errTurnedAway)
		}
	case refusal == nil:
	case c.dialer.home.Node != 0: // To a node's own callers, that is an outage like any other.
	case errors.Is(refusal, rpc.ErrProtocol):
		c.dispatcher.CancelAll(refusal)
	default:
		c.dispatcher.ShutOut(refusal)
		// Those calls may have asked for another dial. Its refusal would fail the next call, whose files may be newer.
		select {
		case <-c.senders[node]:
		default:
		}
	}
}

// exchange sends and receives until the stream ends. If that is because a better one has been opened, it returns that.
func (c *Conn) exchange(node meta.NodeID, s *stream, wake <-chan struct{}) (successor *stream) {
	var helpers sync.WaitGroup
	c.served.Store(true)
	c.receive(node, s.first)
	helpers.Go(func() {
		defer s.end()
		for frame, err := s.Recv(); err == nil; frame, err = s.Recv() {
			s.unanswered.Add(-int64(len(frame.Replies)))
			c.receive(node, frame)
		}
	})
	helpers.Go(func() {
		if successor = c.awaitSuccessor(node, s); successor != nil {
			s.end()
		}
	})
	c.feed(node, s, wake)
	s.end()
	helpers.Wait()
	return successor
}

// feed sends whatever there is for a node, until the stream ends.
func (c *Conn) feed(node meta.NodeID, s *stream, wake <-chan struct{}) {
	for c.sendAll(node, s) {
		select {
		case <-wake:
		case <-s.ctx.Done():
			return
		}
		if c.crowded.Load() {
			// The first of many callers that one reply woke would otherwise take a whole request for itself.
			runtime.Gosched()
		}
	}
}

// sendAll reports whether the stream still works.
func (c *Conn) sendAll(node meta.NodeID, s *stream) bool {
	for s.ctx.Err() == nil {
		c.lock()
		frame := c.dispatcher.Take(node)
		c.unlock()
		if frame == nil {
			return true
		}
		s.unanswered.Add(int64(len(frame.Requests)))
		if s.Send(frame) != nil {
			break
		}
	}
	return false
}

func (c *Conn) receive(node meta.NodeID, frame *api.ReplyFrame) {
	if len(frame.Nodes) > 0 {
		c.dialer.learn(frame.Nodes)
	}
	c.crowded.Store(len(frame.Replies) > 1 || len(frame.Replies) == 1 && len(frame.Replies[0].Results) > 1)
	c.lock()
	defer c.unlock()
	c.dispatcher.Receive(node, frame)
}
