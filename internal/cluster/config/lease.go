package config

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

const (
	// leaseTime is how long a lease lasts from the start of its renewal. A revoke waits this long for a node that does not
	// confirm.
	leaseTime = 2 * time.Second
	// renewEvery leaves a renewal all of renewTimeout before the lease runs out.
	renewEvery   = 500 * time.Millisecond
	renewTimeout = leaseTime - renewEvery
	// idleRenewals is how many renewals follow the last use, so that the lease outlasts the longest poll of a watch.
	idleRenewals = 20
	// askAgainAfter is the pause before a member that has failed is asked again, and before the system shard is asked.
	askAgainAfter = 100 * time.Millisecond
)

// ErrCutOff is why a node holds no lease.
var ErrCutOff = errors.New("this node reaches neither half of the cluster's nodes nor the system shard, " +
	"so it cannot tell whose rights have been revoked")

// Lease is a node's assurance that its copy of the record lacks no revoke or bar that has been reported as done. The node
// renews the lease by comparing copies with half of the members and at least one other, or else by reading the system
// shard. A node starts without a lease, and renews it only while users call.
type Lease struct {
	book       *peer.AddressBook
	pool       *peer.Pool
	handshaker *peer.Handshaker
	// cluster gives the node's own connection, or nil until it has one.
	cluster func() *kv.Conn

	// epoch is what the times below count from, on the monotonic clock.
	epoch time.Time
	state atomic.Pointer[leaseState]
	// used is raised by each Check, and keeps the renewals going.
	used flow.Signal
}

// leaseState is the outcome of the last renewal. It is immutable.
type leaseState struct {
	// until is when the lease ends, counted from the epoch.
	until  time.Duration
	failed bool
	// outdated is closed when the next renewal has ended.
	outdated chan struct{}
}

// NewLease makes a lease that is not held until Run has renewed it.
func NewLease(book *peer.AddressBook, pool *peer.Pool, handshaker *peer.Handshaker, cluster func() *kv.Conn) *Lease {
	l := &Lease{book: book, pool: pool, handshaker: handshaker, cluster: cluster, epoch: time.Now(), used: flow.NewSignal()}
	l.state.Store(&leaseState{outdated: make(chan struct{})})
	return l
}

// Check reports whether the lease is held and, if not, whether the last renewal has failed. It never waits.
func (l *Lease) Check() (held, cutOff bool) {
	l.used.Raise()
	state := l.state.Load()
	held = time.Since(l.epoch) < state.until
	return held, !held && state.failed
}

// Await returns once the lease is held, or with ErrCutOff once a renewal has failed.
func (l *Lease) Await(ctx context.Context) error {
	for {
		outdated := l.state.Load().outdated
		switch held, cutOff := l.Check(); {
		case held:
			return nil
		case cutOff:
			return ErrCutOff
		}
		select {
		case <-outdated:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// AwaitStart returns once a node that has just started has taken the record from each member within its reach.
func (l *Lease) AwaitStart(ctx context.Context) error { return l.handshaker.AwaitVerified(ctx) }

// Run renews the lease while it is in use, until ctx ends. After a failure it goes on until it succeeds, so that ErrCutOff
// is never stale.
func (l *Lease) Run(ctx context.Context) {
	if l.AwaitStart(ctx) != nil {
		return
	}
	for left := 0; ctx.Err() == nil; {
		if left == 0 || len(l.used) > 0 {
			select {
			case <-l.used:
				left = idleRenewals
			case <-ctx.Done():
				return
			}
		}
		if !l.book.View().IsMember() {
			left = 0
			continue
		}
		began := time.Since(l.epoch)
		renewed := l.renew(ctx)
		l.publish(began, renewed)
		if renewed {
			left--
			flow.Sleep(ctx, began+renewEvery-time.Since(l.epoch))
		}
	}
}

// publish stores the outcome of a renewal, and wakes those who wait for it.
func (l *Lease) publish(began time.Duration, renewed bool) {
	last := l.state.Load()
	next := &leaseState{until: last.until, failed: !renewed, outdated: make(chan struct{})}
	if renewed {
		next.until = began + leaseTime
	}
	l.state.Store(next)
	close(last.outdated)
}

// renew reports whether the node's copy of the record has caught up with every change that was settled when it began.
func (l *Lease) renew(ctx context.Context) bool {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()

	view := l.book.View()
	members := recordedMembers(view)
	answers, read := make(chan meta.NodeID, len(members)), make(chan struct{})
	for _, id := range members {
		if id != meta.NodeID(view.Self.Node) {
			asking.Go(func() {
				if l.compare(ctx, id) {
					answers <- id
				}
			})
		}
	}
	asking.Go(func() {
		pause := askAgainAfter
		if len(members) == 1 {
			pause = 0 // There is nobody to compare with.
		}
		for ; flow.Sleep(ctx, pause); pause = askAgainAfter {
			if cluster := l.cluster(); cluster != nil && Refresh(ctx, cluster, l.book) {
				close(read)
				return
			}
		}
	})

	for heard := []meta.NodeID{meta.NodeID(view.Self.Node)}; !isQuorum(l.book.View(), heard); {
		select {
		case id := <-answers:
			heard = append(heard, id)
		case <-read:
			return true
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// isQuorum reports whether the members that have been heard are enough to renew a lease. The caller passes the newest
// view, since an answer may have brought a record with other members.
func isQuorum(view *peer.View, heard []meta.NodeID) bool {
	count := 0
	for _, id := range heard {
		if !view.Retired(id) {
			count++
		}
	}
	return view.Record.KnownTo(count)
}

// compare asks a member until it answers, and takes its record if that is newer.
func (l *Lease) compare(ctx context.Context, id meta.NodeID) bool {
	for {
		view := l.book.View()
		member := l.pool.Peer(view.Target(id, peer.Control))
		if answer, err := member.Compare(ctx, &wire.CompareRequest{Revision: view.Record.Revision}); err == nil {
			if answer.Record != nil {
				l.book.SetRecord(answer.Record)
			}
			return true
		}
		if !flow.Sleep(ctx, askAgainAfter) {
			return false
		}
	}
}
