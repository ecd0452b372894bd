package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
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

// Renewal is what became of the renewal of one lease.
type Renewal struct {
	ID meta.LeaseID
	// TTL is what the lease now has to live, or 0 if it was not renewed.
	TTL time.Duration
	// Closed says that the lease is being revoked, and may still have its keys. InspectLease returns once they are gone.
	Closed bool
}

// RenewLeases gives each of some leases its whole time to live again.
func (c *Conn) RenewLeases(ctx context.Context, ids []meta.LeaseID) ([]Renewal, error) {
	ops := make([]*router.RenewLeaseOp, len(ids))
	for i, id := range ids {
		ops[i] = &router.RenewLeaseOp{ID: id, ReportClosed: true}
	}
	if err := doAll(ctx, c.calls, ops); err != nil {
		return nil, Prefixed("renew leases", err)
	}
	renewals := make([]Renewal, len(ids))
	for i, op := range ops {
		renewals[i] = Renewal{ID: op.ID, TTL: op.TTL, Closed: op.Closed}
	}
	return renewals, nil
}

// LeasedKeyIn returns a key that one of some open leases has in some ranges, or nil if there is none. The ranges ascend, and
// there is at least one.
func (c *Conn) LeasedKeyIn(ctx context.Context, ids []meta.LeaseID, ranges []meta.Range) ([]byte, error) {
	for batch := range slices.Chunk(ids, meta.MaxBatchCalls) {
		ops := make([]*router.InspectLeaseOp, len(batch))
		for i, id := range batch {
			ops[i] = &router.InspectLeaseOp{ID: id, ReportClosed: true, WithKeys: true, FirstIn: ranges}
		}
		if err := doAll(ctx, c.calls, ops); err != nil {
			return nil, Prefixed("read leases", err)
		}
		for _, op := range ops {
			if len(op.Keys) > 0 {
				return op.Keys[0], nil
			}
		}
	}
	return nil, nil
}

// doAll runs operations at the same time, and returns the first error once all have ended.
func doAll[Op router.Op](ctx context.Context, c caller, ops []Op) (err error) {
	if err := c.discovery.ready(ctx); err != nil {
		return err
	}
	finished := make(chan *router.Call, len(ops))
	done := func(call *router.Call) { finished <- call }
	calls := make([]*router.Call, len(ops))
	c.driver.lock()
	for i, op := range ops {
		calls[i] = &router.Call{Op: op, Done: done}
		c.driver.dispatcher.Submit(calls[i])
	}
	c.driver.unlock()
	defer context.AfterFunc(ctx, func() { c.driver.cancel(ctx.Err(), calls...) })()
	for range calls {
		err = cmp.Or(err, (<-finished).Err)
	}
	return err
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

// RestoreLease sees to it that a lease exists, and is enrolled in some ranges. The time to live is for one that it must grant.
func (c *Conn) RestoreLease(ctx context.Context, lease meta.Lease) error {
	for {
		_, err := c.GrantLease(ctx, lease.ID, lease.TTL, lease.Ranges...)
		if !errors.Is(err, ErrLeaseExists) {
			return err
		}
		enrol := Change{Kind: api.Write_LEASE_ENROL, Value: meta.Lease{Ranges: lease.Ranges}.Value()}
		result, err := c.calls.write(ctx, router.WriteOp{System: true, Key: lease.ID.Key(), Change: enrol})
		if err != nil || result.Outcome == api.Outcome_OK {
			return leaseError("restore", lease.ID, err)
		}
	}
}
