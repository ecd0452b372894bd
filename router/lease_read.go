package router

import (
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// InspectLeaseOp reads a lease's record, and perhaps its keys.
type InspectLeaseOp struct {
	inSystemShard
	ID       meta.LeaseID
	WithKeys bool
	// ReportClosed gives the closed record, without keys, of a lease that is being revoked. Otherwise the call waits for that
	// to be done.
	ReportClosed bool
	// FirstIn, unless nil, asks with WithKeys for only the keys in these ranges, which ascend, and for no more after the first
	// page that has any.
	FirstIn []meta.Range
	// MaxBytes, unless 0, makes the call fail with meta.ErrTooLarge if the keys have more bytes.
	MaxBytes int
	// Lease has the ID 0 if there is no such lease.
	Lease meta.Lease
	// Keys ascend, and are those that the lease had at one revision.
	Keys [][]byte

	bytes int
}

func (op *InspectLeaseOp) start(c *leaseCall) {
	c.read(op.ID, func(lease meta.Lease) { op.found(c, lease) })
}

// found takes in the record. To list the keys, it takes the counter's value, and then makes sure that the record is still
// the same. So at that revision the id stood for this lease, and these ranges held all its keys.
func (op *InspectLeaseOp) found(c *leaseCall, lease meta.Lease) {
	if lease.Closed != 0 && !op.ReportClosed {
		op.Lease = meta.Lease{}
		c.revoke(lease, c.succeed)
		return
	}
	op.Lease = lease
	ranges := op.rangesToRead()
	if len(ranges) == 0 {
		c.succeed()
		return
	}
	counter := &GetOp{System: true, Key: meta.CompactedKey}
	c.ask(counter, func() {
		c.read(op.ID, func(again meta.Lease) {
			if again.Revision != lease.Revision {
				op.found(c, again)
			} else {
				op.listKeys(c, counter.Result.AsOf, ranges[0], ranges[1:])
			}
		})
	})
}

func (op *InspectLeaseOp) rangesToRead() (ranges []meta.Range) {
	if !op.WithKeys || op.Lease.Closed != 0 {
		return nil
	}
	if op.FirstIn == nil {
		return op.Lease.Ranges
	}
	for _, wanted := range op.FirstIn {
		ranges = append(ranges, meta.Ranges(meta.SpansWithin(meta.Spans(op.Lease.Ranges), wanted))...)
	}
	return ranges
}

// listKeys reads the lease's keys at a revision, in one range and then in some more.
func (op *InspectLeaseOp) listKeys(c *leaseCall, revision int64, keys meta.Range, later []meta.Range) {
	page := &PageOp{Request: &api.ScanPage{
		Start: []byte(keys.Start), End: []byte(keys.End), Revision: revision, KeysOnly: true, Lease: int64(op.ID),
	}}
	c.ask(page, func() {
		for _, row := range page.Result.Rows {
			op.Keys = append(op.Keys, row.Key)
			op.bytes += len(row.Key)
		}
		switch rest, more := page.remainder(); {
		case op.MaxBytes > 0 && op.bytes > op.MaxBytes:
			err := fmt.Errorf("the answer is %w: the lease's keys pass the limit of %d bytes", meta.ErrTooLarge, op.MaxBytes)
			c.finish(&Failure{Kind: ErrInvalid, Reason: err.Error(), Cause: err})
		case op.FirstIn != nil && len(op.Keys) > 0:
			c.succeed()
		case more:
			op.listKeys(c, revision, rest, later)
		case len(later) > 0:
			op.listKeys(c, revision, later[0], later[1:])
		default:
			c.succeed()
		}
	})
}

// ListLeasesOp reads the records of all leases.
type ListLeasesOp struct {
	inSystemShard
	// WithClosed also lists the leases that are being revoked, whose keys may or may not be there. Otherwise the call waits
	// for those revocations.
	WithClosed bool
	// Leases are in the order of their keys.
	Leases []meta.Lease

	closed []meta.LeaseID
}

func (op *ListLeasesOp) start(c *leaseCall) { op.list(c, 0, meta.LeaseKeys()) }

// list reads the records in a range, at a revision of the system shard or with 0 at its newest.
func (op *ListLeasesOp) list(c *leaseCall, revision int64, keys meta.Range) {
	page := &PageOp{System: true, Request: &api.ScanPage{Start: []byte(keys.Start), End: []byte(keys.End), Revision: revision}}
	c.ask(page, func() {
		for _, row := range page.Result.Rows {
			switch lease, err := meta.ParseLease(meta.LeaseAt(row.Key), row.Value, meta.Revision(row.Revision), meta.Time(row.Expires)); {
			case err != nil:
				c.abandon(err)
				return
			case lease.Closed == 0 || op.WithClosed:
				op.Leases = append(op.Leases, lease)
			default:
				op.closed = append(op.closed, lease.ID)
			}
		}
		if rest, more := page.remainder(); more {
			op.list(c, page.Result.Revision, rest)
		} else {
			op.awaitClosed(c)
		}
	})
}

// awaitClosed sees the closed leases revoked. Each has a call of its own, so that they all go on at once.
func (op *ListLeasesOp) awaitClosed(c *leaseCall) {
	var failure error
	running := len(op.closed)
	if running == 0 {
		c.succeed()
	}
	for _, id := range op.closed {
		sub := &Call{Op: &InspectLeaseOp{ID: id}, then: func(sub *Call) {
			if failure == nil && sub.Err != nil {
				failure = sub.Err
				c.cancel(c.call, failure)
			}
			if running--; running == 0 {
				c.finish(failure)
			}
		}}
		c.call.subCalls = append(c.call.subCalls, sub)
		startLeaseCall(c.sender, c.cache, sub, sub.Op.(leaseOp))
	}
}
