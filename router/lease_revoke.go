package router

import (
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Any number of routers may finish a revocation at once, and any of their steps may be held up until the id has been granted
// again. None may then touch the new lease:
//
//   - All send the same transaction, under a request id that names the closing, as first sent at the closing's uptime. Its
//     shard applies it once, and refuses it for good when it no longer has the dedup record.
//   - The record is deleted only at the revision of that closing, after that transaction has been applied.
//   - If the transaction is refused for good before anyone has seen it applied, the record is closed again, which gives a new
//     request id. No deletion for the earlier closing can then succeed.

const (
	// A leader's task looks at its progress this often, and gives up if a shard seems to be down, or in any case after
	// revocationTimeout. That frees its place for another lease, and the record's next expiry starts it again.
	revocationLook    = time.Second
	revocationTimeout = 30 * time.Second
)

// seeRevoked calls then once a lease that has been found closed has ended.
func (c *leaseCall) seeRevoked(id meta.LeaseID, then func()) {
	c.read(id, func(lease meta.Lease) {
		if lease.Closed == 0 { // Another has finished the revocation.
			then()
		} else {
			c.revoke(lease, then)
		}
	})
}

// revoke deletes the keys of a closed lease and then its record, and calls then.
func (c *leaseCall) revoke(lease meta.Lease, then func()) {
	c.cache.drop(lease.ID)
	asClosed := new(int64(lease.Revision))
	deletion := revocation(lease)
	c.step(deletion, func(sub *Call) {
		switch err := sub.Err; {
		case errors.Is(err, ErrTooOld), errors.Is(err, ErrNoSpace):
			c.ask(recordWrite(lease.ID, Change{Kind: api.Write_LEASE_CLOSE, IfRevision: asClosed}), func() {
				if errors.Is(err, ErrNoSpace) {
					c.abandon(err)
				} else {
					c.seeRevoked(lease.ID, then)
				}
			})
		case err != nil:
			c.abandon(err)
		case deletion.Result.Outcome != api.Outcome_OK:
			c.abandon(fmt.Errorf("the deletion of the keys of lease %x ended as %v", lease.ID, deletion.Result.Outcome))
		default:
			c.ask(recordWrite(lease.ID, Change{Kind: api.Write_DELETE, IfRevision: asClosed}), then)
		}
	})
}

// revocation is the transaction that deletes a closed lease's keys.
func revocation(lease meta.Lease) *WriteOp {
	t := &api.Transaction{}
	for _, keys := range lease.Ranges {
		t.RangeDeletions = append(t.RangeDeletions,
			&api.RangeDeletion{Span: keys.Proto(), Lease: int64(lease.ID), LeaseClosed: int64(lease.Revision)})
	}
	return &WriteOp{Key: lease.Ranges[0].Start, alone: true, Change: Change{
		Kind: api.Write_TRANSACT, Transaction: t, firstSentUptime: lease.Closed,
		RequestID: fmt.Sprintf("revoke lease %x, closed at %d", lease.ID, lease.Revision),
	}}
}

// finishRevocation runs the task of a system shard's leader that has found a closed record.
func finishRevocation(s *sender, cache *enrolmentCache, call *Call, lease meta.Lease) {
	s.calls.start(call)
	c := &leaseCall{sender: s, cache: cache, call: call}
	c.lookLater(s.clock.now + revocationTimeout)
	c.revoke(lease, c.succeed)
}

// lookLater sets the timer of a task that has time until some end.
func (c *leaseCall) lookLater(end time.Duration) {
	c.look = new(c.clock.after(revocationLook, func() {
		if c.clock.now >= end || c.waitsForOutage() {
			c.cancel(c.call, errStalled)
		} else {
			c.lookLater(end)
		}
	}))
}

// waitsForOutage reports whether the last step waits for a shard that seems to be down.
func (c *leaseCall) waitsForOutage() bool {
	step := c.call.subCalls[len(c.call.subCalls)-1]
	r := c.routes.find(step.Op.position())
	return r == nil || r.lacksMajority(c.links) || step.backoff != nil && step.backoff.unavailable
}
