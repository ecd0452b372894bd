package peer

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/internal/wire"
)

// How long a starting node waits at an address where its call is neither answered nor refused. originalTimeout is for
// its own former address, where the original would be if this node is a copy, and memberTimeout for any other.
const (
	memberTimeout   = time.Second
	originalTimeout = 3 * time.Second
)

// ErrCopy marks the verdict of another node that this one runs on a copy of a store, and must stop.
var ErrCopy = errors.New("a copy")

// VerifyNotCopy asks every member whether this node runs on a copy of its store. A node that is not a member has nobody to
// ask. Until this has ended, the node makes no other call and takes no frame. So if any reachable member can recognise a
// copy, the copy never deals with the members that cannot, and never disturbs the original.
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
	// A retired node is never verified. Nodes that were written off together could otherwise elect a leader among themselves.
	if !p.handshaker.book.View().RetiredStore(view.Self.StoreId) {
		close(p.handshaker.verified)
	}
}

// askIfCopy greets one member. The handshake records any verdict. A newer record, which may bar certificates, goes to the
// address book.
func (p *Pool) askIfCopy(ctx context.Context, address string, timeout time.Duration) {
	p.Resolve(ctx, address) // A slow name server must not use up the member's time.
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	greeting, err := wire.NewPeerClient(handshakeConn{pool: p, target: Target{Address: address}, copyCheck: true}).Greet(ctx, &wire.Nothing{})
	if err == nil && greeting.Record != nil {
		p.handshaker.book.SetRecord(greeting.Record)
	}
}

// AwaitVerified waits until [Pool.VerifyNotCopy] has ended, and fails if the node has at any time been found to be a copy.
func (h *Handshaker) AwaitVerified(ctx context.Context) error {
	select {
	case <-h.verified:
		return context.Cause(h.genuine)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Genuine gives a context that ends, with an ErrCopy as its cause, when another node finds that this one runs on a copy.
func (h *Handshaker) Genuine() context.Context { return h.genuine }

// detectCopy returns the reason why a caller must be a copy of its store, or nil.
func (h *Handshaker) detectCopy(self, caller *wire.NodeInfo, md metadata.MD) error {
	if caller.StoreId != self.StoreId {
		return h.copies.Check(caller)
	}
	select {
	case <-h.verified:
		// Only a caller that is still starting is refused here. If both already run, the other nodes know best which is right.
		if len(md.Get(copyCheckKey)) > 0 && nonceOf(caller) != nonceOf(self) {
			return errRunning
		}
	default:
	}
	return nil
}
