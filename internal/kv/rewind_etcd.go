package kv

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// undoEach is undo for an etcd cluster, whose clients expect each key to change at a revision of its own. Unless the rewind
// is to be applied, it only finds out which leases are gone.
func (c *Conn) undoEach(ctx context.Context, r *Rewind, piece []Undo) error {
	var pending []*Undo
	for i := range piece {
		if piece[i].writes() {
			pending = append(pending, &piece[i])
		}
	}
	for len(pending) > 0 {
		err := c.checkLeases(ctx, pending, !r.Apply)
		if err != nil || !r.Apply {
			return err
		}
		pending, err = c.commitEach(ctx, r, slices.DeleteFunc(pending, func(u *Undo) bool { return !u.writes() }))
		if err != nil {
			return err
		}
	}
	return nil
}

// checkLeases readies the leases that some undos put back, and marks the undos whose lease is gone.
func (c *Conn) checkLeases(ctx context.Context, undos []*Undo, dryRun bool) error {
	leased := slices.DeleteFunc(slices.Clone(undos), func(u *Undo) bool { return u.Kind != PutBack || u.Before.Lease == 0 })
	if len(leased) == 0 {
		return nil
	}
	request := &api.EnrolLeasesRequest{DryRun: dryRun}
	for _, u := range leased {
		request.Puts = append(request.Puts, &api.EnrolLeasesRequest_Put{Key: u.Key, Lease: u.Before.Lease})
	}
	response, err := Ask(ctx, c.Admin, api.AdminClient.EnrolLeases, request)
	if err == nil && len(response.Checked) != len(leased) {
		err = fmt.Errorf("%w: a node has answered for %d keys of %d", ErrUnavailable, len(response.Checked), len(leased))
	}
	if err != nil {
		return &keyError{"put back the lease of", string(leased[0].Key), err}
	}
	for i, u := range leased {
		u.leaseChecked = meta.Revision(response.Checked[i])
		if u.leaseChecked == 0 {
			u.Kind = LeaseGone
		}
	}
	return nil
}

// commitEach makes the writes of some undos side by side, and gives those whose leases must be checked again.
func (c *Conn) commitEach(ctx context.Context, r *Rewind, undos []*Undo) (unchecked []*Undo, err error) {
	var mu sync.Mutex
	writes := newFanOut(maxKeyWrites)
	for _, u := range undos {
		if writes.failed() {
			break
		}
		writes.start(func() error {
			change := Change{Kind: api.Write_TRANSACT, Transaction: UndoTransaction([]Undo{*u}, r.From)}
			result, err := c.calls.write(ctx, router.WriteOp{Key: string(u.Key), Change: change})
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil && result.Outcome == api.Outcome_OK:
				r.Last = max(r.Last, meta.Revision(result.Revision))
			case err == nil && result.Outcome == api.Outcome_CONDITION_FAILED:
				u.Kind = Conflict
			case err == nil && result.Outcome == api.Outcome_LEASE_UNCHECKED:
				unchecked = append(unchecked, u)
			default:
				return errorOnKey("put back", string(u.Key), result, err)
			}
			return nil
		})
	}
	err = writes.wait()
	return unchecked, err
}
