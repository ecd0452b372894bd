package router

import (
	"errors"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// A lease of an etcd cluster is a record in the system shard, and a mark on each of its keys, which may lie in any shards.
// The record lists ranges that hold all those keys. Only a node's router may use it.
//
//	ENROL   Before a put with the lease, its caller has a range with the key added to the record. The put carries the system
//	        shard's revision at which that was so. The router remembers both for later puts: see lease_enrol.go.
//	CLOSE   A revocation or an expiry first closes the record, which then takes no enrolment or renewal.
//	REVOKE  One transaction deletes the lease's keys in all its ranges, and is the moment at which the lease ends. Each of its
//	        shards from then on refuses the puts whose enrolment is from before the closing. See lease_revoke.go.
//	DELETE  The record is deleted, and the id is free again.
//
// Whoever finds a record closed takes the last two steps before answering that there is no such lease, so nobody is told that
// while the keys can be read. The system shard's leader takes them too, until they are done.

// leaseOp is an operation on leases, which is made of sub-calls.
type leaseOp interface {
	Op
	// start takes the first step.
	start(c *leaseCall)
}

// inSystemShard gives an operation on leases its position.
type inSystemShard struct{}

func (inSystemShard) position() position { return position{system: true} }

// leaseCall is the progress of a leaseOp.
type leaseCall struct {
	*sender
	cache *enrolmentCache
	call  *Call
	// changed says that a step has done something for which the caller asked, so that no failure may say otherwise.
	changed bool
	// look is the timer of a task's next look at its progress. Other calls have none.
	look *timer
}

func startLeaseCall(s *sender, cache *enrolmentCache, call *Call, op leaseOp) {
	s.calls.start(call)
	op.start(&leaseCall{sender: s, cache: cache, call: call})
}

// step runs a sub-call, whose failure is left to then.
func (c *leaseCall) step(op Op, then func(*Call)) {
	c.call.subCalls = append(c.call.subCalls, c.submitSubCall(op, then))
}

// ask runs a sub-call whose outcome is not the caller's concern. If it fails, so does the call.
func (c *leaseCall) ask(op Op, then func()) {
	c.step(op, func(sub *Call) {
		if sub.Err != nil {
			c.abandon(sub.Err)
		} else {
			then()
		}
	})
}

// change makes the write to a record for which the caller has asked. If it fails, the call fails with the same error.
func (c *leaseCall) change(id meta.LeaseID, change Change, then func(*api.Result)) {
	c.step(recordWrite(id, change), func(sub *Call) {
		if sub.Err != nil {
			c.finish(sub.Err)
		} else {
			then(sub.Answer())
		}
	})
}

func recordWrite(id meta.LeaseID, change Change) *WriteOp {
	return &WriteOp{System: true, Key: id.Key(), Change: change}
}

// read passes a lease's record to then, or the zero Lease if there is none.
func (c *leaseCall) read(id meta.LeaseID, then func(meta.Lease)) {
	get := &GetOp{System: true, Key: id.Key()}
	c.ask(get, func() {
		r := get.Result
		if r.Outcome != api.Outcome_OK {
			then(meta.Lease{})
		} else if lease, err := meta.ParseLease(id, r.Value, meta.Revision(r.Revision), meta.Time(r.Expires)); err != nil {
			c.abandon(err)
		} else {
			then(lease)
		}
	})
}

// finish ends the call, none of whose sub-calls may be running.
func (c *leaseCall) finish(err error) {
	if c.look != nil {
		c.clock.timers.Stop(*c.look)
	}
	c.call.Err = err
	c.call.subCalls = nil
	c.calls.finish(c.call)
}

// succeed ends the call with the results that its operation holds.
func (c *leaseCall) succeed() { c.finish(nil) }

// abandon fails the call for the error of a step that was only a means to it. Whether that step took effect is no concern
// of the caller's.
func (c *leaseCall) abandon(err error) {
	failure := &Failure{Kind: ErrUnavailable, Reason: err.Error(), Cause: err}
	if step, ok := errors.AsType[*Failure](err); ok {
		failure = &Failure{Kind: step.Kind, Reason: step.Reason, Cause: step.Cause}
	}
	if c.changed {
		failure.Kind, failure.Advice = ErrUnknownOutcome, "the lease is closed, and the cluster will finish revoking it"
	} else if errors.Is(failure.Kind, ErrUnknownOutcome) {
		failure.Kind = ErrUnavailable
	}
	c.finish(failure)
}

// GrantLeaseOp makes a lease.
type GrantLeaseOp struct {
	inSystemShard
	// ID is the lease's. If it is 0, the router picks a positive one that is not in use, and puts it here.
	ID meta.LeaseID
	// TTL is above zero, and at most meta.MaxLeaseTTL.
	TTL time.Duration
	// Ranges, which are as in meta.Lease, are enrolled from the start. They are for a restore.
	Ranges []meta.Range
	// Exists says that nothing was done, because the ID is in use.
	Exists bool
}

func (op *GrantLeaseOp) start(c *leaseCall) { op.grant(c, op.ID == 0) }

func (op *GrantLeaseOp) grant(c *leaseCall, pick bool) {
	if pick {
		op.ID = meta.LeaseID(max(c.calls.rand.Int64(), 1))
	}
	value := meta.Lease{TTL: op.TTL, Ranges: meta.Union(op.Ranges)}.Value()
	c.change(op.ID, Change{Kind: api.Write_LEASE_GRANT, Value: value}, func(result *api.Result) {
		switch {
		case result.Outcome == api.Outcome_OK:
			c.cache.drop(op.ID)
			c.succeed()
		case pick:
			op.grant(c, true)
		case result.Outcome == api.Outcome_LEASE_CLOSED:
			c.seeRevoked(op.ID, func() { op.grant(c, false) })
		default:
			op.Exists = true
			c.succeed()
		}
	})
}

// RenewLeaseOp gives a lease its whole time to live again.
type RenewLeaseOp struct {
	inSystemShard
	ID meta.LeaseID
	// ReportClosed has the call end with Closed set if the lease is being revoked. Otherwise it waits for that to be done.
	ReportClosed bool
	// TTL is the lease's, or 0 if it was not renewed.
	TTL    time.Duration
	Closed bool
}

func (op *RenewLeaseOp) start(c *leaseCall) {
	c.change(op.ID, Change{Kind: api.Write_RENEW}, func(result *api.Result) {
		op.TTL = time.Duration(result.Ttl) * time.Microsecond
		op.Closed = op.ReportClosed && result.Outcome == api.Outcome_LEASE_CLOSED
		if op.Closed {
			c.succeed()
		} else {
			c.succeedAfter(op.ID, result)
		}
	})
}

// succeedAfter ends the call after a write to a record. If that has found the record closed, it first sees the lease revoked.
func (c *leaseCall) succeedAfter(id meta.LeaseID, result *api.Result) {
	if result.Outcome == api.Outcome_LEASE_CLOSED {
		c.seeRevoked(id, c.succeed)
	} else {
		c.succeed()
	}
}

// RevokeLeaseOp ends a lease, and deletes all its keys at one revision.
type RevokeLeaseOp struct {
	inSystemShard
	ID meta.LeaseID
	// Found says that the lease was there, and that it was this call that ended it.
	Found bool
}

func (op *RevokeLeaseOp) start(c *leaseCall) {
	if op.ID == 0 { // No lease has this id, and the system shard would take the write for malformed.
		c.succeed()
		return
	}
	c.change(op.ID, Change{Kind: api.Write_LEASE_CLOSE}, func(result *api.Result) {
		op.Found = result.Outcome == api.Outcome_OK
		c.changed = op.Found
		if result.Outcome == api.Outcome_NOT_FOUND {
			c.succeed()
		} else {
			c.seeRevoked(op.ID, c.succeed)
		}
	})
}
