package kv

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/rpc"
)

// handshakePause separates the rounds of handshakes while no answer will do.
const handshakePause = 50 * time.Millisecond

// discovery finds nodes that answer. From their handshakes it learns the cluster's id and the addresses of the members,
// which it passes on to the dialer and the dispatcher.
type discovery struct {
	life   *lifetime
	dialer *dialer
	driver *driver

	// joined says that the cluster's id is known. Until then, callers take turns to ask for it, by holding joinTurn.
	joined   atomic.Bool
	joinTurn chan struct{}
	// stale is raised when a node cannot be reached, which suggests that the list of nodes is out of date.
	stale flow.Signal
}

// ready returns once a call can be made: ctx has not ended, and some member of the cluster has answered a handshake.
func (d *discovery) ready(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: nothing was sent (%w)", ErrUnavailable, err)
	}
	if d.joined.Load() {
		return nil
	}
	return d.awaitCluster(ctx)
}

// awaitCluster returns once a member has answered. It waits for nodes that are joining, but not for init.
func (d *discovery) awaitCluster(caller context.Context) error {
	ctx, cancel := d.life.bind(caller)
	defer cancel()
	select {
	case d.joinTurn <- struct{}{}:
		defer func() { <-d.joinTurn }()
	case <-ctx.Done():
		return fmt.Errorf("%w: no member of the cluster has answered (%w)", ErrUnavailable, d.life.cause(ctx))
	}
	var joining handshake
	for !d.joined.Load() {
		h, err := d.findNode(ctx)
		if err != nil && ctx.Err() != nil && joining.hello != nil {
			return errJoining(joining, d.life.cause(ctx))
		}
		if err != nil {
			return err
		}
		h.close()
		if h.hello.Phase == api.HelloResponse_UNINITIALISED {
			return ErrNotInitialised
		}
		if h.hello.Phase == api.HelloResponse_JOINING {
			joining = h
			d.stale.Raise() // A member at another endpoint may be slower than memberGrace.
			if !flow.Sleep(ctx, handshakePause) {
				return errJoining(joining, d.life.cause(ctx))
			}
		}
	}
	return nil
}

func errJoining(h handshake, cause error) error {
	return fmt.Errorf("%w: the node at %s %s (%w); check its --join addresses and its log",
		ErrUnavailable, h.address, h.hello.NotJoined, cause)
}

// refreshNodes runs until Close. Whenever a node cannot be reached, it asks the endpoints for the list of nodes, as a new
// client would, because every node that this client knows may have been replaced. It waits for all the answers, since
// the quickest node may be cut off from the rest.
func (d *discovery) refreshNodes() {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	for number := 0; ; number++ {
		select {
		case <-d.stale:
		case <-d.life.ctx.Done():
			return
		}
		rounds.Go(func() {
			ctx, cancel := context.WithTimeout(d.life.ctx, roundTimeout(number))
			defer cancel()
			for h := range d.handshakeEach(ctx, d.dialer.anyAddresses("")) {
				h.close()
			}
		})
		flow.Sleep(d.life.ctx, roundInterval)
	}
}

// findNode finds a node that answers: an endpoint if possible, or else another node. The caller closes the handshake.
func (d *discovery) findNode(ctx context.Context) (handshake, error) {
	var triedEndpoints atomic.Bool
	round := func(ctx context.Context) handshakeRound {
		if triedEndpoints.Swap(true) {
			return d.handshakeBest(ctx, d.dialer.anyAddresses(""))
		}
		return d.handshakeBest(ctx, d.dialer.endpoints)
	}
	var failed handshakeRound
	for {
		r := dialInRounds(ctx, round)
		switch {
		case r.best.hello != nil:
			return r.best, nil
		case errors.Is(r.refusal, rpc.ErrProtocol):
			return handshake{}, fmt.Errorf("%w: %w", ErrUnavailable, r.refusal)
		case r.refusal != nil:
			return handshake{}, fmt.Errorf("%w: %w", ErrPermission, r.refusal)
		case ctx.Err() == nil || failed.failures == nil: // A round that was cut short says less than the one before.
			failed = r
		}
		if !flow.Sleep(ctx, handshakePause) {
			return handshake{}, failed.explain(d.life.cause(ctx))
		}
	}
}
