package auth

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// maxLeaseWait is how long a call without a deadline waits for a node that is starting or renewing its lease.
const maxLeaseWait = 10 * time.Second

// Lease says whether the node's copy of the record can be trusted to have every revoke. It is a [record.Lease].
type Lease interface {
	Check() (held, cutOff bool)
	Await(context.Context) error
	AwaitStart(context.Context) error
}

// awaitLease returns once the node may judge the user's calls by its copy of the record.
//
// The built-in users need no lease. Nodes renew it by calling each other, and root must be able to recover a cluster
// that has lost most of its nodes. Each waits only until the node has learnt what those within its reach know.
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

// leased is awaitLease for a caller that cannot wait.
func (u *User) leased() bool {
	if u.IsNode() {
		return true
	}
	held, cutOff := u.gate.lease.Check()
	return held || cutOff && u.Name == meta.RootUser
}

// mayCallNow is mayCall by a record that has every revoke. Its error is a gRPC status.
func (u *User) mayCallNow(ctx context.Context, method string, request any) error {
	if u.mustWait(method) {
		ctx, cancel := context.WithTimeout(ctx, rpc.Patience(ctx, maxLeaseWait))
		defer cancel()
		if err := u.awaitLease(ctx); err != nil {
			return rpc.RefuseUnleased(errUnleased(err))
		}
	}
	return u.mayCall(method, request)
}

func (u *User) mustWait(method string) bool {
	if u.IsNode() {
		// A node that starts greets the others before it takes any other call, and they may be starting too.
		return method != wire.Peer_Greet_FullMethodName
	}
	return methods[method] != anyUser && !u.leased()
}

// AwaitLease comes before the requests of a frame are screened. It gives nil, or else the ruling for all of them.
func (u *User) AwaitLease(ctx context.Context) *Ruling {
	if err := u.awaitLease(ctx); err != nil {
		return putOff(errUnleased(err))
	}
	return nil
}

var errRenewing = errors.New("this node has yet to learn from the others whose rights have been revoked")

func errUnleased(cause error) error {
	if errors.Is(cause, config.ErrCutOff) {
		return cause
	}
	return errRenewing
}

// putOff has the client send a request again.
func putOff(reason error) *Ruling {
	return &Ruling{refusal: &api.Refusal{Reason: api.Refusal_BUSY, Message: reason.Error()}}
}
