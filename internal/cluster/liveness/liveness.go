// Package liveness finds out whether members that could not be asked a question are alive. It goes by the heartbeats
// that the other members get, so that a survey and a recovery take for down only what the cluster itself does.
package liveness

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/node/peers"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// pollPause separates two looks at a node's heartbeats.
	pollPause = 20 * time.Millisecond
	// grace allows for a listener that is busy. A listener needs a little over one failure timeout, and gets two and
	// grace.
	grace = 2 * time.Second
)

// Heard has the listeners listen for the heartbeats of the missing members, and returns the members that any of them
// hears. An error means that some listener gave no answer, so the members that were not heard are not known to be down.
func Heard(ctx context.Context, pool *peer.Pool, view *peer.View, listeners, missing []meta.NodeID) ([]meta.NodeID, error) {
	if len(missing) == 0 {
		return nil, nil
	}
	failureTimeout := time.Duration(view.Record.Settings.FailureTimeoutMs) * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, 2*failureTimeout+grace)
	defer cancel()
	var asking errgroup.Group
	answers := make([][]meta.NodeID, len(listeners))
	for i, id := range listeners {
		asking.Go(func() error {
			answer, err := pool.Peer(view.Target(id, peer.Bulk)).Listen(ctx, &wire.Nodes{Ids: meta.Convert[uint32](missing)})
			if err != nil {
				return fmt.Errorf("%v did not say which nodes it hears: %w", id, err)
			}
			answers[i] = meta.Convert[meta.NodeID](answer.Ids)
			return nil
		})
	}
	err := asking.Wait()
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(answers...)))), err
}

// Listener is a node's side of Heard.
type Listener struct{ Inbox *loop.Inbox }

// Listen implements that call of wire.PeerServer. It answers with those of the missing nodes whose heartbeats arrive.
func (l Listener) Listen(ctx context.Context, missing *wire.Nodes) (*wire.Nodes, error) {
	if peer.IntendedNode(ctx) == 0 {
		return nil, status.Error(codes.FailedPrecondition, "only a member gets heartbeats")
	}
	listening, err := loop.Ask(ctx, l.Inbox, func(n *node.Node) peers.Listening { return n.Peers().BeginListening() })
	if err != nil {
		return nil, err
	}
	heard := &wire.Nodes{}
	for _, id := range missing.Ids {
		// All are listened for from the start, so that their silences overlap.
		if err := loop.Do(ctx, l.Inbox, func(n *node.Node) { n.Peers().Listen(listening, meta.NodeID(id)) }); err != nil {
			return nil, err
		}
	}
	for _, id := range missing.Ids {
		verdict, err := l.await(ctx, listening, meta.NodeID(id))
		if err != nil {
			return nil, err
		}
		if verdict == peers.Heard {
			heard.Ids = append(heard.Ids, id)
		}
	}
	return heard, nil
}

// await polls the loop until a node has been heard, or has been silent for the failure timeout.
func (l Listener) await(ctx context.Context, listening peers.Listening, id meta.NodeID) (peers.Liveness, error) {
	for {
		verdict, err := loop.Ask(ctx, l.Inbox, func(n *node.Node) peers.Liveness { return n.Peers().Listen(listening, id) })
		if err != nil || verdict != peers.Undecided {
			return verdict, err
		}
		if !flow.Sleep(ctx, pollPause) {
			return verdict, ctx.Err()
		}
	}
}
