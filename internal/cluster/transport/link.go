package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// The pause between failed dials doubles from the first of these to the second.
	minPause = 50 * time.Millisecond
	maxPause = 250 * time.Millisecond
	// handshakeTimeout ends a dial that a frozen or unreachable peer leaves unanswered.
	handshakeTimeout = 3 * time.Second
)

var errNoAddress = errors.New("its address is not known yet")

// link sends one kind of frames to one peer.
type link struct {
	Config
	to      meta.NodeID
	purpose peer.Purpose

	queue *flow.Queue[queued]
	// unsent is the bytes in the queue, which count towards those of all links too.
	unsent *flow.Budget
	all    *backlog
	// redialNow cuts short the pause between two dials.
	redialNow flow.Signal
	// ended says that nothing drains the queue any more.
	ended atomic.Bool
}

// backlog is the frames that wait on all of a node's links together.
type backlog struct {
	unsent *flow.Budget
	// links counts those that have not ended.
	links atomic.Int64
}

// refuses reports whether a link that holds so many bytes must drop its next frame. Once the budget is spent each link may
// still fill an equal share of as much again, so slow peers cost the others nothing.
func (b *backlog) refuses(held int64) bool {
	return b.unsent.Spent() && held > b.unsent.Limit()/max(b.links.Load(), 1)
}

// queued is a frame that waits to be sent, with its size.
type queued struct {
	frame *wire.Frame
	bytes int64
}

func newLink(cfg Config, all *backlog, to meta.NodeID, purpose peer.Purpose) *link {
	all.links.Add(1)
	return &link{
		Config: cfg, to: to, purpose: purpose, all: all,
		queue: flow.NewQueue[queued](flow.NewSignal()), unsent: flow.NewBudget(cfg.QueueBytes), redialNow: flow.NewSignal(),
	}
}

// push queues a frame, or drops it if the link has ended, its queue is full, or all queues together are.
func (l *link) push(frame *wire.Frame) {
	if l.ended.Load() || l.unsent.Spent() || l.all.refuses(l.unsent.Used()) {
		return
	}
	bytes := int64(frame.SizeVT())
	l.unsent.Take(bytes)
	l.all.unsent.Take(bytes)
	l.queue.Push(queued{frame: frame, bytes: bytes})
}

// release stops counting a frame that has left the queue.
func (l *link) release(item queued) {
	l.unsent.Give(item.bytes)
	l.all.unsent.Give(item.bytes)
}

// discard drops the queued frames.
func (l *link) discard() {
	for _, item := range l.queue.Drain() {
		l.release(item)
	}
}

// end gives the link's part of the shared budget back for good.
func (l *link) end() {
	l.ended.Store(true)
	l.all.links.Add(-1)
	l.discard()
}

// run keeps a stream open until ctx ends or the peer is retired.
func (l *link) run(ctx context.Context) {
	defer l.end()
	var broke bool // the last dial opened a stream
	var opened time.Time
	pause := minPause
	for l.awaitNeed(ctx) {
		began, view := time.Now(), l.Book.View()
		if err := l.stream(ctx); err == nil {
			// Redial at once, unless streams are breaking as fast as they open.
			hasty := broke && time.Since(opened) < minPause
			broke = true
			opened = began
			pause = minPause
			if !hasty {
				continue
			}
		} else if ctx.Err() == nil {
			l.failed(err, broke)
			broke = false
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, maxPause)
		case <-l.redialNow:
		case <-view.Outdated: // The news may be that the peer has started again.
		case <-ctx.Done():
		}
	}
}

// awaitNeed reports whether to dial. Snapshots are rare, so their link first waits for a frame; the others stand ready.
func (l *link) awaitNeed(ctx context.Context) bool {
	for l.purpose == peer.Bulk && l.unsent.Used() == 0 && ctx.Err() == nil {
		select {
		case <-l.queue.Filled():
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil && !l.Book.View().Retired(l.to)
}

// failed handles a failed dial. It drops the queued frames, which would be stale by the next dial. If the control link was
// up until now, it tells the node that the peer is lost.
func (l *link) failed(err error, wasUp bool) {
	l.discard()
	if wasUp && l.purpose == peer.Control {
		l.Inbox.Refused(l.to)
		l.Log.Debug("redialling failed", zap.Stringer("peer", l.to), zap.Error(err))
	}
}

// stream opens a stream and feeds it until it breaks. It returns an error only if the stream did not open.
func (l *link) stream(ctx context.Context) error {
	address := l.Book.View().Address(l.to)
	if address == "" {
		return errNoAddress
	}
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchers.Go(func() {
		l.awaitMove(ctx, address)
		cancel()
	})

	timeout := time.AfterFunc(handshakeTimeout, cancel)
	stream, err := l.Pool.Peer(peer.Target{Address: address, Node: l.to, Purpose: l.purpose}).Carry(ctx)
	timeout.Stop()
	if err != nil {
		return err
	}
	watchers.Go(func() {
		// The peer never answers, so this returns at the moment the stream breaks, however idle it is.
		_ = stream.RecvMsg(&wire.Nothing{})
		cancel()
	})
	l.feed(ctx, stream)
	return nil
}

// feed sends the queued frames until the stream fails or ctx ends.
func (l *link) feed(ctx context.Context, stream wire.Peer_CarryClient) {
	var err error
	for err == nil {
		items := l.queue.Drain()
		for i, item := range items {
			if err == nil {
				err = stream.Send(item.frame)
			}
			items[i] = queued{} // A slow peer must not keep frames alive that are no longer counted.
			l.release(item)
		}
		select {
		case <-l.queue.Filled():
		case <-ctx.Done():
			return
		}
	}
}

// awaitMove returns when the peer has another address, or ctx ends. A stream to the old address may hang rather than break.
func (l *link) awaitMove(ctx context.Context, address string) {
	for view := range l.Book.Views(ctx) {
		if view.Address(l.to) != address {
			return
		}
	}
}
