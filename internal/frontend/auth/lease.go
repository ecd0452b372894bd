package auth

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// maxLeaseWait is how long a call without a deadline waits for a node that is starting or renewing its lease.
const maxLeaseWait = 10 * time.Second

// Lease says whether the node's copy of the record can be trusted to have every revoke. It is a [config.Lease], which
// documents the methods, or a test's stand-in.
type Lease interface {
	Check() (held, cutOff bool)
	Await(context.Context) error
	AwaitStart(context.Context) error
}

// awaitLease returns once the node may authorize the user's calls by its copy of the record.
//
// The built-in users need no lease: nodes renew their leases by calling each other, and root must be able to recover a
// cluster that has lost most of its nodes. Both wait only until the node has learnt what the nodes within its reach know.
func (u *User) awaitLease(ctx context.Context) error {
	switch {
	case !u.gate.book.View().IsMember():
		return nil
	case u.IsNode():
		return u.gate.lease.AwaitStart(ctx)
	}
	err := u.gate.lease.Await(ctx)
	switch {
	case !errors.Is(err, config.ErrCutOff):
		return err
	case u.Name == meta.RootUser:
		return nil
	default:
		return fmt.Errorf("%w; until it does, it serves only root", err)
	}
}

// Leased reports, without waiting, whether the node may authorize the user's calls by its copy of the record.
func (u *User) Leased() bool {
	if u.IsNode() {
		return true
	}
	held, cutOff := u.gate.lease.Check()
	return held || cutOff && u.Name == meta.RootUser
}

// mayCallNow is mayCall by a record that has every revoke, for which it may have to wait. The error is a gRPC status.
func (u *User) mayCallNow(ctx context.Context, rule rule, request any) error {
	if u.mustWait(rule) {
		ctx, cancel := context.WithTimeout(ctx, rpc.CallTimeout(ctx, maxLeaseWait))
		defer cancel()
		if err := u.AwaitLease(ctx); err != nil {
			return rpc.RefuseUnleased(err)
		}
	}
	return u.mayCall(rule, request)
}

// mustWait reports whether a call has to go through AwaitLease before it is authorized.
func (u *User) mustWait(rule rule) bool {
	if u.IsNode() {
		// A node that starts greets the others before it takes any other call, and they may be starting too.
		return rule.method != wire.Peer_Greet_FullMethodName
	}
	return rule.audience != anyUser && !u.Leased()
}

// AwaitLease returns nil once the user's Rights have every revoke. Otherwise the error tells the user why the node cannot
// serve them now.
func (u *User) AwaitLease(ctx context.Context) error {
	err := u.awaitLease(ctx)
	if err == nil || errors.Is(err, config.ErrCutOff) {
		return err
	}
	return ErrRenewing
}

// ErrRenewing says that the node's lease has run out and is being renewed.
var ErrRenewing = errors.New("this node has yet to learn from the others whose rights have been revoked")
