// Package transport carries frames between the cores of nodes.
//
// A node has three links to each peer: for control messages, for log entries and for snapshots. Each link is a one-way
// stream on a connection of its own, fed from a bounded queue (link.go). The cores resend what matters, so a frame that
// meets a full queue or a peer that is down is dropped.
package transport

import (
	"context"
	"sync"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
)

// Config is what a transport works with.
type Config struct {
	Book       *peer.AddressBook
	Pool       *peer.Pool
	Handshaker *peer.Handshaker
	Copies     *peer.CopyDetector
	Inbox      *loop.Inbox
	// QueueBytes bounds the frames that wait to be sent on one link, and those that one stream has received and the node
	// has not yet taken. All links together hold at most four times as much, and a frame each.
	QueueBytes int64
	Log        *zap.Logger
}

// Transport sends and receives one node's frames.
type Transport struct {
	cfg     Config
	ctx     context.Context
	running sync.WaitGroup
	backlog backlog

	mu    sync.Mutex
	peers map[meta.NodeID]peerLinks
}

// peerLinks is the three links to one peer.
type peerLinks map[node.TrafficClass]*link

// New makes a transport that sends until ctx ends.
func New(ctx context.Context, cfg Config) *Transport {
	return &Transport{cfg: cfg, ctx: ctx, backlog: backlog{unsent: flow.NewBudget(2 * cfg.QueueBytes)}, peers: map[meta.NodeID]peerLinks{}}
}

// Send queues a frame or drops it. It never blocks.
func (t *Transport) Send(frame node.PeerFrame) {
	t.mu.Lock()
	if t.peers[frame.To] == nil {
		t.peers[frame.To] = t.connect(frame.To)
	}
	link := t.peers[frame.To][frame.Class]
	t.mu.Unlock()
	link.push(frame.Frame)
}

// connect starts the links to a peer.
func (t *Transport) connect(to meta.NodeID) peerLinks {
	links := peerLinks{
		node.ControlTraffic: newLink(t.cfg, &t.backlog, to, peer.Control),
		node.LogTraffic:     newLink(t.cfg, &t.backlog, to, peer.Log),
		node.BulkTraffic:    newLink(t.cfg, &t.backlog, to, peer.Bulk),
	}
	for _, link := range links {
		t.running.Go(func() { link.run(t.ctx) })
	}
	return links
}

// Wait returns once the senders have stopped. Send must no longer be called.
func (t *Transport) Wait() { t.running.Wait() }

// Carry implements that call of wire.PeerServer. It receives the frames of one link from one peer.
func (t *Transport) Carry(stream grpc.ClientStreamingServer[wire.Frame, wire.Nothing]) error {
	ctx := stream.Context()
	caller := peer.Caller(ctx)
	from := meta.NodeID(caller.Node)
	if from == 0 || peer.IntendedNode(ctx) == 0 {
		return status.Error(codes.FailedPrecondition, "frames go only from one member to another")
	}
	if err := t.cfg.Handshaker.AwaitVerified(ctx); err != nil {
		return err
	}
	t.redialNow(from)
	// A budget for each stream keeps heartbeats from waiting behind entries.
	unhandled := flow.NewBudget(t.cfg.QueueBytes)
	for unhandled.Wait(ctx) == nil {
		frame, err := stream.Recv()
		if err != nil {
			return err
		}
		if claimed := meta.NodeID(frame.From); claimed != from {
			return status.Errorf(codes.InvalidArgument, "a frame from %v came on a stream that %v opened", claimed, from)
		}
		if frame.Heartbeat != nil && t.cfg.Book.View().Retired(from) {
			return status.Errorf(codes.FailedPrecondition, "%v is retired", from) // The handshake of its redial tells it why.
		}
		if err := t.cfg.Copies.Observe(caller, frame.Syncs); err != nil {
			return status.Error(codes.FailedPrecondition, err.Error()) // The sender is a copy, and learns that likewise.
		}
		if err := t.cfg.Inbox.AwaitRoom(ctx, frame); err != nil {
			return err
		}
		t.cfg.Inbox.Receive(frame, unhandled)
	}
	return ctx.Err()
}

// redialNow cuts short the pause before redialling a peer that has shown itself to be up.
func (t *Transport) redialNow(to meta.NodeID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, link := range t.peers[to] {
		link.redialNow.Raise()
	}
}
