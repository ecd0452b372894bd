package kv

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Leases are only in an etcd cluster. Their records are in the system shard, so only a node's Conn may use them.

// The errors of calls on leases.
var (
	ErrLeaseNotFound = errors.New("there is no such lease")
	ErrLeaseExists   = errors.New("the lease exists already")
)

// leaseError names the call and the lease that an error is about. It returns nil for nil.
func leaseError(verb string, id meta.LeaseID, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s lease %x: %w", verb, id, err)
}

// GrantLease makes a lease and returns its id, which it picks if it is given 0. An id that is in use is ErrLeaseExists.
// The lease starts with any ranges enrolled, which is for a restore of its keys.
func (c *Conn) GrantLease(ctx context.Context, id meta.LeaseID, ttl time.Duration, ranges ...meta.Range) (meta.LeaseID, error) {
	op := &router.GrantLeaseOp{ID: id, TTL: ttl, Ranges: ranges}
	err := c.calls.do(ctx, op)
	if err == nil && op.Exists {
		err = ErrLeaseExists
	}
	return op.ID, leaseError("grant", op.ID, err)
}

// RenewLease gives a lease its whole time to live again, and returns that.
func (c *Conn) RenewLease(ctx context.Context, id meta.LeaseID) (time.Duration, error) {
	op := &router.RenewLeaseOp{ID: id}
	err := c.calls.do(ctx, op)
	if err == nil && op.TTL == 0 {
		err = ErrLeaseNotFound
	}
	return op.TTL, leaseError("renew", id, err)
}

// RevokeLease ends a lease, and deletes all its keys at one revision.
func (c *Conn) RevokeLease(ctx context.Context, id meta.LeaseID) error {
	op := &router.RevokeLeaseOp{ID: id}
	err := c.calls.do(ctx, op)
	if err == nil && !op.Found {
		err = ErrLeaseNotFound
	}
	return leaseError("revoke", id, err)
}

// EnrolLease readies a lease for a put of a key, and returns the put's LeaseChecked. Most answers come from memory, so the
// put may end as LEASE_UNCHECKED. The caller then calls ForgetLease, and enrols again.
func (c *Conn) EnrolLease(ctx context.Context, id meta.LeaseID, key string) (checked meta.Revision, err error) {
	op := &router.EnrolLeaseOp{ID: id, Key: key}
	if err = CheckKey(key); err == nil {
		err = c.calls.do(ctx, op)
	}
	if err == nil && op.Checked == 0 {
		err = ErrLeaseNotFound
	}
	return op.Checked, leaseError("attach a key to", id, err)
}

// ForgetLease makes the next EnrolLease for each of a lease's keys ask the cluster.
func (c *Conn) ForgetLease(id meta.LeaseID) {
	c.driver.mu.Lock()
	defer c.driver.mu.Unlock()
	c.driver.dispatcher.ForgetLease(id)
}

// InspectLease returns a lease's record, and if asked its keys in order.
func (c *Conn) InspectLease(ctx context.Context, id meta.LeaseID, withKeys bool) (meta.Lease, [][]byte, error) {
	op := &router.InspectLeaseOp{ID: id, WithKeys: withKeys, MaxBytes: c.maxAnswer}
	err := c.calls.do(ctx, op)
	if err == nil && op.Lease.ID == 0 {
		err = ErrLeaseNotFound
	}
	return op.Lease, op.Keys, leaseError("inspect", id, err)
}

// Leases returns the records of all leases. Those that are being revoked are listed as closed if withClosed is set, and are
// otherwise waited for and left out.
func (c *Conn) Leases(ctx context.Context, withClosed bool) ([]meta.Lease, error) {
	op := &router.ListLeasesOp{WithClosed: withClosed}
	err := c.calls.do(ctx, op)
	return op.Leases, Prefixed("list leases", err)
}
