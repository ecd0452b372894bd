package kv

import (
	"context"
	"errors"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// errLeaseUnchecked says that a put changed nothing, since its lease may have been revoked after it was enrolled.
var errLeaseUnchecked = errors.New("the lease must be checked again")

// Commit is the outcome of a transaction in an etcd cluster.
type Commit struct {
	// Failed says that a condition was false.
	Failed bool
	// Before is the revision of the state that the transaction ran on. Revision is that of its changes, or Before if it took
	// none. Both are 0 for a transaction that has neither read nor written.
	Before, Revision meta.Revision
	// Deletions is the number of keys that the first branch has deleted.
	Deletions int64
}

func commitOf(result *api.Result) Commit {
	return Commit{
		Failed: result.Outcome == api.Outcome_CONDITION_FAILED,
		Before: meta.RevisionBefore(result), Revision: meta.Revision(result.Revision), Deletions: result.Deletions,
	}
}

// CommitEither has the shards check some conditions, and run one of two branches. It keeps the conditions. The second branch
// cannot delete a range. If a lease in either branch is missing, the error is ErrLeaseNotFound and nothing is done.
func (c *Conn) CommitEither(ctx context.Context, conditions []*api.Condition, then, otherwise *Branch) (Commit, error) {
	for {
		t := &api.Transaction{Conditions: conditions, RangeDeletions: then.rangeDeletions()}
		var err error
		if t.Then, err = then.writes(ctx, c); err != nil {
			return Commit{}, err
		}
		if t.Otherwise, err = otherwise.writes(ctx, c); err != nil {
			return Commit{}, err
		}
		commit, err := c.commitOnce(ctx, t)
		if !errors.Is(err, errLeaseUnchecked) {
			return commit, err
		}
		then.forgetLeases(c)
		otherwise.forgetLeases(c)
	}
}

// commitOnce sends a transaction, or in its place the single write that does the same for less.
func (c *Conn) commitOnce(ctx context.Context, t *api.Transaction) (Commit, error) {
	operations := meta.Operations(t)
	if operations == 0 {
		return Commit{}, nil
	}
	if operations > 1 || len(t.Then) == 0 {
		result, err := c.Transact(ctx, t)
		if err != nil {
			return Commit{}, err
		}
		return commitOf(result), nil
	}
	op := t.Then[0]
	result, err := c.Write(ctx, string(op.Key), Change{
		Kind: op.Kind, Value: op.Value, Lease: meta.LeaseID(op.Lease), LeaseChecked: meta.Revision(op.LeaseChecked),
	})
	if err != nil {
		return Commit{}, err
	}
	return commitOf(result), nil
}

// Decision is one run of the function that CommitDecided is given. The function reads from Reads, and adds to Branch.
type Decision struct {
	Reads  *Txn
	Branch Branch
	// missing has the leases that were found missing before this run's snapshot was taken. checked has those that it relies on.
	missing, checked map[meta.LeaseID]bool
}

// CheckLease fails with ErrLeaseNotFound if a key cannot be put with a lease. The function must return any error of it.
func (d *Decision) CheckLease(ctx context.Context, id meta.LeaseID, key string) error {
	if id == 0 {
		return nil
	}
	if d.missing[id] {
		return leaseError("attach a key to", id, ErrLeaseNotFound)
	}
	d.checked[id] = true
	_, err := d.Reads.conn.EnrolLease(ctx, id, key)
	if errors.Is(err, ErrLeaseNotFound) {
		// The lease may have ended since the snapshot, and its end may have changed what the function has read.
		d.missing[id] = true
		return errLeaseUnchecked
	}
	return err
}

// CommitDecided is for a transaction that CommitEither cannot express. It has decide choose the changes on a snapshot, and
// commits them if nothing that decide read has changed, as RunTxn does. Otherwise it runs decide again.
func (c *Conn) CommitDecided(ctx context.Context, readOnly bool, decide func(*Decision) error) (Commit, error) {
	missing, checked := map[meta.LeaseID]bool{}, map[meta.LeaseID]bool{}
	for checkedAnew := false; ; checkedAnew = true {
		var refusal error
		result, err := runTxn(ctx, c, readOnly, func(tx *Txn) (err error) {
			d := &Decision{Reads: tx, missing: missing, checked: checked}
			if refusal = decide(d); refusal != nil {
				return refusal
			}
			tx.decided = &api.Transaction{RangeDeletions: d.Branch.rangeDeletions()}
			if tx.decided.Then, err = d.Branch.writes(ctx, c); errors.Is(err, ErrLeaseNotFound) {
				return errLeaseUnchecked
			}
			return err
		})
		if err == nil {
			return commitOf(result), nil
		}
		// A refusal may have passed over a lease that only memory still has, and whose error should have come first.
		doubted := refusal != nil && len(checked) > 0 && !checkedAnew
		if !doubted && !errors.Is(err, errLeaseUnchecked) {
			return Commit{}, err
		}
		for id := range checked {
			c.ForgetLease(id)
		}
	}
}
