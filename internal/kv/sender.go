package kv

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

const (
	// The pause before a node is dialled again doubles from minRedialPause to maxRedialPause.
	minRedialPause = 2 * time.Millisecond
	maxRedialPause = 200 * time.Millisecond
	// fullRedialPause is the pause after a node had no room for another connection.
	fullRedialPause = 500 * time.Millisecond
	// silenceTimeout is how long a node may be silent, while replies are due, before it is pinged.
	silenceTimeout = 500 * time.Millisecond
	// maxDirectPause is the longest time between two tries to replace a relayed stream by a direct one.
	maxDirectPause = 30 * time.Second
)

var errTurnedAway = errors.New("the client was turned away")

// senders moves frames between the dispatcher and the nodes. Each node has a goroutine, its sender, which keeps one
// stream to the node open for as long as the stream works, and dials again when there is something more to send.
type senders struct {
	life   *lifetime
	dialer *dialer
	driver *driver
	// unreachable is raised when a node's own address fails or is slow.
	unreachable flow.Signal

	// served says that some stream has been opened.
	served atomic.Bool
	// batched says that the last frame received answered several calls.
	batched atomic.Bool
}

func (ss *senders) start(node meta.NodeID, wake flow.Signal) {
	ss.life.workers.Go(func() { ss.run(node, wake) })
}

// run is a node's sender. It dials the node whenever there is a request for it and no stream.
func (ss *senders) run(node meta.NodeID, wake <-chan struct{}) {
	life := ss.life.ctx
	linkDown := func() {
		ss.driver.lock()
		defer ss.driver.unlock()
		ss.driver.dispatcher.LinkDown(node)
	}
	for pause := minRedialPause; ; pause = min(2*pause, maxRedialPause) {
		select {
		case <-wake:
		case <-life.Done():
			return
		}
		opened := ss.dialer.open(life, life, node, func() {
			linkDown()
			ss.unreachable.Raise()
		})
		ss.handleRefusal(node, wake, opened.refusal)
		if errors.Is(opened.refusal, rpc.ErrFull) {
			pause = fullRedialPause
		}
		if opened.stream == nil {
			linkDown()
		}
		for s := opened.stream; s != nil; pause = minRedialPause {
			replacement := ss.exchange(node, s, wake)
			linkDown() // The calls in flight are sent again, on the replacement if there is one.
			s.close()
			s = replacement
		}
		flow.Sleep(life, pause)
	}
}

// handleRefusal acts on the refusal, if any, with which a dial has ended. If the cluster does not accept this client, all
// its calls and watches fail. A client that is already at work waits for room, though, as it would through an outage.
func (ss *senders) handleRefusal(node meta.NodeID, wake <-chan struct{}, refusal error) {
	ss.driver.lock()
	defer ss.driver.unlock()
	dispatcher := ss.driver.dispatcher
	dispatcher.Refused(node, nil)
	switch {
	case errors.Is(refusal, rpc.ErrFull):
		dispatcher.Refused(node, refusal)
		if !ss.served.Load() && ss.dialer.home.Node == 0 {
			dispatcher.CancelAll(errTurnedAway)
		}
	case refusal == nil:
	case ss.dialer.home.Node != 0: // To a node's own callers, a refusal is an outage like any other.
	case errors.Is(refusal, rpc.ErrProtocol):
		dispatcher.CancelAll(refusal)
	default:
		dispatcher.ShutOut(refusal)
		// The calls that have just failed may have asked for another dial. Its refusal would fail the next call, by which
		// time the certificate files may have been replaced.
		select {
		case <-wake:
		default:
		}
	}
}

// exchange sends and receives until the stream ends. If it ends because a better stream has been opened, that is returned.
func (ss *senders) exchange(node meta.NodeID, s *stream, wake <-chan struct{}) (replacement *stream) {
	var helpers sync.WaitGroup
	ss.served.Store(true)
	ss.receive(node, s.first)
	helpers.Go(func() {
		defer s.end()
		for frame, err := s.Recv(); err == nil; frame, err = s.Recv() {
			s.unanswered.Add(-int64(len(frame.Replies)))
			ss.receive(node, frame)
		}
	})
	helpers.Go(func() {
		replacement = ss.awaitReplacement(node, s)
		if replacement != nil {
			s.end()
		}
	})
	ss.sendUntilEnd(node, s, wake)
	s.end()
	helpers.Wait()
	return replacement
}

// sendUntilEnd sends the frames that the dispatcher has for a node, as they come, until the stream ends or fails.
func (ss *senders) sendUntilEnd(node meta.NodeID, s *stream, wake <-chan struct{}) {
	for s.ctx.Err() == nil {
		ss.driver.lock()
		frame := ss.driver.dispatcher.Take(node)
		ss.driver.unlock()
		if frame != nil {
			s.unanswered.Add(int64(len(frame.Requests)))
			if err := s.Send(frame); err != nil {
				return
			}
			continue
		}
		select {
		case <-wake:
		case <-s.ctx.Done():
			return
		}
		if ss.batched.Load() {
			// One reply has woken many callers. Without a yield, the first to call again would get a request to itself.
			runtime.Gosched()
		}
	}
}

// receive passes a frame on to the dispatcher, and any addresses in the frame to the dialer.
func (ss *senders) receive(node meta.NodeID, frame *api.ReplyFrame) {
	if len(frame.Nodes) > 0 {
		ss.dialer.learn(frame.Nodes)
	}
	ss.batched.Store(len(frame.Replies) > 1 || len(frame.Replies) == 1 && len(frame.Replies[0].Results) > 1)
	ss.driver.lock()
	defer ss.driver.unlock()
	ss.driver.dispatcher.Receive(node, frame)
}

// awaitReplacement returns a better stream than s to the same node as soon as there is one, or nil once s has ended.
func (ss *senders) awaitReplacement(node meta.NodeID, s *stream) *stream {
	r := newDialRace(s.ctx)
	if s.socket != nil {
		r.enter(func(ctx context.Context) dialResult { return dialResult{stream: ss.awaitDrop(ctx, node, s)} })
	}
	if s.relayed {
		r.enter(func(ctx context.Context) dialResult { return dialResult{stream: ss.awaitDirect(ctx, node)} })
	}
	return r.finish(1).stream
}

// awaitDrop returns a new stream once the network is found to have dropped s without notice, or nil when ctx ends.
func (ss *senders) awaitDrop(ctx context.Context, node meta.NodeID, s *stream) *stream {
	var fresh *stream
	dropped := s.socket.watchdog.AwaitDrop(ctx, rpc.Watch{
		Conn: s.socket.ClientConn, Quiet: silenceTimeout,
		Expecting: func() bool { return s.unanswered.Load() > 0 },
		Redial: func(ctx context.Context) bool {
			fresh.close()
			fresh = ss.dialer.open(ctx, ss.life.ctx, node, ss.unreachable.Raise).stream
			return fresh != nil
		},
	})
	if !dropped {
		fresh.close()
		return nil
	}
	fresh.socket.watchdog.Inherit(s.socket.watchdog)
	return fresh
}

// awaitDirect returns a stream once a node can be reached at its own address, or nil when ctx ends.
func (ss *senders) awaitDirect(ctx context.Context, node meta.NodeID) *stream {
	direct := func(ctx context.Context) dialResult {
		address, _ := ss.dialer.address(node)
		return ss.dialer.connect(ctx, ss.life.ctx, node, address, false)
	}
	for pause := directTimeout; flow.Sleep(ctx, pause); pause = min(2*pause, maxDirectPause) {
		if s := dialInRounds(ctx, direct).stream; s != nil {
			return s
		}
	}
	return nil
}
