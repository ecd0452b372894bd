package kv

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/internal/meta"
)

const (
	// lostLeaseTTL is what a lease gets whose own time to live is lost. It lets a holder that is still there go on renewing.
	lostLeaseTTL = time.Minute
	// mendedAtOnce is how many keys have their leases checked at a time.
	mendedAtOnce = 128
)

// MendLeases sees to it that every key with a lease goes when that lease does, and returns how many leases it had to grant
// again. It is for after an unsafe recovery, which may have lost a lease's record or an enrolment, or brought back keys that a
// revocation had deleted. It reads all keys, and is safe to run at any time.
func (c *Conn) MendLeases(ctx context.Context) (int64, error) {
	var granted atomic.Int64
	for page, err := range c.Scan(ctx, Query{KeysOnly: true}) {
		if err != nil {
			return 0, err
		}
		for _, row := range page.Rows {
			c.ForgetLease(meta.LeaseID(row.Lease))
		}
		mending, ctx := errgroup.WithContext(ctx)
		mending.SetLimit(mendedAtOnce)
		for _, row := range page.Rows {
			if id := meta.LeaseID(row.Lease); id != 0 {
				mending.Go(func() error { return c.mendLease(ctx, id, string(row.Key), &granted) })
			}
		}
		if err := mending.Wait(); err != nil {
			return 0, err
		}
	}
	return granted.Load(), nil
}

// mendLease enrols a key in its lease. A revocation deletes the keys before the record, so a key that still has a lease which
// was not found shows that the lease is lost.
func (c *Conn) mendLease(ctx context.Context, id meta.LeaseID, key string, granted *atomic.Int64) error {
	for {
		if _, err := c.EnrolLease(ctx, id, key); !errors.Is(err, ErrLeaseNotFound) {
			return err
		}
		switch now, err := c.Get(ctx, key); {
		case err != nil && !errors.Is(err, ErrNotFound):
			return err
		case meta.LeaseID(now.Lease) != id:
			return nil
		}
		if _, err := c.GrantLease(ctx, id, lostLeaseTTL); err == nil {
			granted.Add(1)
		} else if !errors.Is(err, ErrLeaseExists) {
			return err
		}
	}
}
