package adminapi

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
)

// tracedAtOnce is how many replicas a node looks through at a time.
const tracedAtOnce = 8

// Trace implements that call of wire.PeerServer. It streams the locks, decisions and matching versions of some replicas.
func (h Holder) Trace(request *wire.TraceRequest, stream wire.Peer_TraceServer) error {
	if peer.IntendedNode(stream.Context()) == 0 {
		return errNoMember
	}
	var sending sync.Mutex
	send := func(found *wire.Traces) error {
		sending.Lock()
		defer sending.Unlock()
		for _, page := range pagesOf(found) {
			if err := stream.Send(page); err != nil {
				return err
			}
		}
		return nil
	}
	tracing, ctx := errgroup.WithContext(stream.Context())
	tracing.SetLimit(tracedAtOnce)
	for _, source := range request.Sources {
		tracing.Go(func() error { return h.traceReplica(ctx, request.Filter, source, send) })
	}
	return tracing.Wait()
}

// traceReplica sends what one replica knows of transactions, a batch at a time.
func (h Holder) traceReplica(ctx context.Context, filter *wire.VersionFilter, source *wire.Source, send func(*wire.Traces) error) error {
	type batch struct {
		found *wire.Traces
		next  []byte
	}
	for from := []byte(nil); ; {
		traced := make(chan batch, 1)
		err := loop.Start(ctx, h.Inbox, func(n *node.Node) {
			n.Recovery().Trace(filter, source, from, func(found *wire.Traces, next []byte) { traced <- batch{found, next} })
		})
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case b := <-traced:
			if err := send(b.found); err != nil || b.next == nil {
				return err
			}
			from = b.next
		}
	}
}

// pagesOf gives each lock a message of its own, as one may be as large as a transaction. There is always a first page,
// which shows that the node is at work.
func pagesOf(found *wire.Traces) []*wire.Traces {
	pages := []*wire.Traces{{GcThreshold: found.GcThreshold, Linked: found.Linked, Stale: found.Stale}}
	for locks := range slices.Chunk(found.Locks, 1) {
		pages = append(pages, &wire.Traces{Locks: locks})
	}
	for decisions := range slices.Chunk(found.Decisions, pageItems) {
		pages = append(pages, &wire.Traces{Decisions: decisions})
	}
	for versions := range slices.Chunk(found.Versions, pageItems) {
		pages = append(pages, &wire.Traces{Versions: versions})
	}
	return pages
}
