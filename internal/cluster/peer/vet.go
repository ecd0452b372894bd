package peer

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/internal/wire"
)

// How long a starting node waits at an address where its call is neither answered nor refused: that of another member,
// or its own former one, where the original would be.
const (
	memberTimeout   = time.Second
	originalTimeout = 3 * time.Second
)

// ErrCopy marks the verdict of another node that this one runs on a copy of a store, and must stop.
var ErrCopy = errors.New("a copy")

// VerifyNotCopy asks every member whether this run is the rightful one of its store, and returns at once for a node that is
// none itself. Until it has, the node makes no other call and takes no frame. So a copy that any member within
// reach can tell never deals with those that cannot, nor disturbs the original.
func (p *Pool) VerifyNotCopy(ctx context.Context) {
	var asking sync.WaitGroup
	view := p.handshaker.book.View()
	for _, member := range view.Record.GetMembers() {
		switch {
		case member.State == wire.Member_RETIRED:
		case member.StoreId != view.Self.StoreId:
			asking.Go(func() { p.askIfCopy(ctx, member.Address, memberTimeout) })
		case member.Address != view.Self.Address:
			asking.Go(func() { p.askIfCopy(ctx, member.Address, originalTimeout) })
		}
	}
	asking.Wait()
	// Nodes that were written off together would otherwise have time to elect a leader among themselves.
	if view = p.handshaker.book.View(); !view.RetiredStore(view.Self.StoreId) {
		close(p.handshaker.verified)
	}
}

// askIfCopy leaves any verdict with the guard, and a newer record, which may bar certificates, with the book.
func (p *Pool) askIfCopy(ctx context.Context, address string, patience time.Duration) {
	p.Resolve(ctx, address) // A slow name server must not use up the member's time.
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	greeting, err := wire.NewPeerClient(handshakeConn{pool: p, target: Target{Address: address}, copyCheck: true}).Greet(ctx, &wire.Nothing{})
	if err == nil && greeting.Record != nil {
		p.handshaker.book.SetRecord(greeting.Record)
	}
}

// AwaitVerified waits until the node has been vetted, and fails if it has at any time been found to be a copy.
func (g *Handshaker) AwaitVerified(ctx context.Context) error {
	select {
	case <-g.verified:
		return context.Cause(g.genuine)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Genuine ends, with an ErrCopy as its cause, when another node finds that this one runs on a copy of a store.
func (g *Handshaker) Genuine() context.Context { return g.genuine }

// detectCopy says why a caller is a copy, if it is.
func (g *Handshaker) detectCopy(self, caller *wire.NodeInfo, md metadata.MD) error {
	if caller.StoreId != self.StoreId {
		return g.copies.Check(caller)
	}
	select {
	case <-g.verified:
		// Of two that both run, the other nodes know best which is right.
		if len(md.Get(copyCheckKey)) > 0 && nonceOf(caller) != nonceOf(self) {
			return errRunning
		}
	default:
	}
	return nil
}
