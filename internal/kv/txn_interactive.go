package kv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Uncommitted is the revision of what a transaction has written, when the transaction reads that back.
const Uncommitted meta.Revision = math.MaxInt64

// Txn is one run of the function of an interactive transaction; see RunTxn. It is optimistic: reads come from one
// snapshot, writes are buffered, and the commit checks that nothing which was read has changed.
// A Txn is for one goroutine at a time, and only until the function returns.
type Txn struct {
	conn *Conn
	// snapshot also records the keys and ranges that were read, which become the conditions of the commit.
	snapshot *Snapshot
	readOnly bool
	// contender is nil in a read-only transaction.
	contender *contender

	buffer writeBuffer
	// conditions are those of conditional writes to keys that had not been written before. They are checked against the
	// snapshot when the function returns.
	conditions []keyCondition
	expiries   expiriesRead
	// decided, unless nil, has the operations to commit in place of the buffer's; see CommitDecided.
	decided *api.Transaction

	// err is why the first write was refused. It fails the transaction when the function returns.
	err error
	// compacted says that a read found the snapshot below the GC threshold, and ended that the function has returned.
	compacted, ended bool
}

// keyCondition is the revision that a key must have, where 0 means absent.
type keyCondition struct {
	key      string
	revision int64
}

func (c keyCondition) check(revision int64) error {
	if revision != c.revision {
		return fmt.Errorf("%w: %q has revision %d and not %d, where 0 is absent", ErrConditionFailed, c.key, revision, c.revision)
	}
	return nil
}

// checkRead refuses a read that comes too late, or that names a revision of its own.
func (tx *Txn) checkRead(at meta.Revision) error {
	switch {
	case tx.ended:
		return fmt.Errorf("%w: the transaction's function has returned", ErrInvalid)
	case at != 0:
		return fmt.Errorf("%w: At does not apply within a transaction, which has one snapshot", ErrInvalid)
	}
	return nil
}

// Read returns a row for each key, in their order, as the transaction sees it. An absent key has revision 0.
// A transaction has one snapshot, so at, the revision that the caller has asked for, must be 0.
func (tx *Txn) Read(ctx context.Context, keys []string, at meta.Revision) ([]*api.KeyValue, error) {
	if err := tx.checkRead(at); err != nil {
		return nil, err
	}
	for _, key := range keys {
		if err := CheckKey(key); err != nil {
			return nil, fmt.Errorf("get: %w", err)
		}
	}
	unwritten := slices.DeleteFunc(slices.Clone(keys), tx.buffer.replaces)
	if err := tx.contender.beforeGet(ctx, tx.snapshot, unwritten); err != nil {
		return nil, tx.readError(err)
	}
	stored, err := tx.conn.Read(ctx, tx.snapshot, unwritten)
	if err != nil {
		return nil, tx.readError(err)
	}
	rows := make([]*api.KeyValue, len(keys))
	for i, key := range keys {
		if tx.buffer.replaces(key) {
			rows[i] = &api.KeyValue{Key: []byte(key)}
		} else {
			rows[i] = stored[0]
			stored = stored[1:]
			tx.recordExpiry(rows[i])
		}
		if err := tx.buffer.overlay(rows[i]); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// readError turns the error of a read into the one for the function. It remembers if the snapshot was compacted, so that
// the transaction is run again whatever the function makes of the error.
func (tx *Txn) readError(err error) error {
	tx.compacted = tx.compacted || errors.Is(err, ErrCompacted)
	if errors.Is(err, router.ErrStale) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// recordExpiry takes a stored row that the function is about to see.
func (tx *Txn) recordExpiry(row *api.KeyValue) {
	if !tx.readOnly {
		tx.expiries.record(row)
	}
}

// Write buffers a put, a delete or an add. If the write is wrong, or its condition is false, the transaction fails when
// its function returns.
func (tx *Txn) Write(key string, change Change) {
	tx.CheckWrite(CheckKeyValue(key, change.Value))
	if tx.err == nil && change.IfRevision != nil {
		tx.CheckWrite(tx.require(keyCondition{key, *change.IfRevision}))
	}
	if tx.err != nil {
		return
	}
	tx.buffer.write(&api.Write{
		Kind: change.Kind, Key: []byte(key), Value: bytes.Clone(change.Value), Delta: change.Delta,
		Ttl: router.Microseconds(change.TTL),
	})
	tx.CheckWrite(tx.buffer.checkSize())
}

// DeleteRange buffers the deletion of all the keys in a range. The keys are listed when the function returns.
func (tx *Txn) DeleteRange(keys meta.Range) {
	tx.CheckWrite(nil)
	if keys := Clip(keys); tx.err == nil && !keys.Empty() {
		tx.buffer.deleteRange(keys)
		tx.CheckWrite(tx.buffer.checkSize())
	}
}

// CheckWrite records why a write is wrong, or takes nil for one that is sound. The first such reason fails the transaction
// when its function returns. Every write passes through here, so in a read-only transaction this refuses them all.
func (tx *Txn) CheckWrite(reason error) {
	if tx.ended {
		panic("shardd: a write to a transaction whose function has returned")
	}
	if tx.readOnly {
		reason = fmt.Errorf("%w: View only reads; use Update to write", ErrInvalid)
	}
	tx.err = cmp.Or(tx.err, reason)
}

// require checks a condition at once if the transaction has written the key, and otherwise keeps it for checkConditions.
func (tx *Txn) require(c keyCondition) error {
	if err := CheckRevision(meta.Revision(c.revision)); err != nil {
		return err
	}
	switch own := tx.buffer.opsOn(c.key); {
	case len(own) == 0:
		tx.conditions = append(tx.conditions, c)
		return nil
	case own[len(own)-1].Kind == api.Write_DELETE:
		return c.check(0)
	default:
		return c.check(int64(Uncommitted))
	}
}

// expiriesRead has the expiry of each key that a transaction has read. A renewal changes no revision, so the conditions on
// revisions would miss one, and a transaction that decides by a key's expiry could delete a key that has just been renewed.
type expiriesRead map[string]expiryRead

type expiryRead struct{ revision, expires int64 }

// record takes a stored row. It keeps a key's first expiry, so that a renewal between two reads is a conflict too.
func (e *expiriesRead) record(row *api.KeyValue) {
	if row.Expires == 0 {
		return
	}
	if *e == nil {
		*e = expiriesRead{}
	}
	if _, recorded := (*e)[string(row.Key)]; !recorded {
		(*e)[string(row.Key)] = expiryRead{revision: row.Revision, expires: row.Expires}
	}
}

// addConditions makes a transaction commit only if no key that it got, or scanned and writes, has been renewed since it
// was read. The other rows of a scan are left out, because among thousands of leases some are always being renewed.
func (e expiriesRead) addConditions(t *api.Transaction) {
	if len(e) == 0 {
		return
	}
	for _, c := range t.Conditions {
		c.Expires = e[string(c.Key)].expires
		delete(e, string(c.Key))
	}
	for _, op := range t.Then {
		if read, scanned := e[string(op.Key)]; scanned {
			t.Conditions = append(t.Conditions, &api.Condition{Key: op.Key, Revision: &read.revision, Expires: read.expires})
			delete(e, string(op.Key))
		}
	}
}

// A transaction that has lost a conflict, and that no queue will hold back, pauses before it is run again. The pause is
// random, and its bound doubles between these.
const (
	minConflictPause = time.Millisecond
	maxConflictPause = 256 * time.Millisecond
)

var errConflict = errors.New("what the transaction read has changed")

// RunTxn runs fn as one serializable transaction, and runs it again after each conflict until ctx ends. It returns the
// revision of the writes, or that of the snapshot if there are none. An error from fn is returned as it is.
func RunTxn(ctx context.Context, conn *Conn, readOnly bool, fn func(*Txn) error) (int64, error) {
	result, err := runTxn(ctx, conn, readOnly, fn)
	return result.GetRevision(), err
}

// runTxn is RunTxn with the whole result of the commit. Without writes that is unnumbered, at the snapshot's revision.
func runTxn(ctx context.Context, conn *Conn, readOnly bool, fn func(*Txn) error) (*api.Result, error) {
	var c *contender
	if !readOnly {
		c = &contender{conn: conn}
	}
	for attempts, pause := 1, minConflictPause; ; attempts, pause = attempts+1, min(2*pause, maxConflictPause) {
		result, err := attemptTxn(ctx, conn, c, fn)
		if err != errConflict { //nolint:errorlint // One that fn has wrapped is from a transaction of its own.
			return result, err
		}
		if ctx.Err() != nil || !c.willQueue() && !flow.Sleep(ctx, rand.N(pause)) {
			return nil, fmt.Errorf("%w: the transaction lost %d conflicts with others, and wrote nothing (%w); "+
				"allow more time, or read less", ErrUnavailable, attempts, ctx.Err())
		}
	}
}

// attemptTxn runs fn on a new snapshot, and commits its writes. If the snapshot's revision has to be raised past a change
// to something that fn has read, fn is run again at once. A read-only transaction has no contender.
func attemptTxn(ctx context.Context, conn *Conn, c *contender, fn func(*Txn) error) (*api.Result, error) {
	snapshot, readOnly := router.NewSnapshot(0), c == nil
	defer conn.Release(snapshot)
	if readOnly {
		snapshot.SetReadOnly()
	} else {
		c.beginAttempt()
		defer c.release()
	}
	for ; ; snapshot.Rerun() {
		tx := &Txn{conn: conn, snapshot: snapshot, readOnly: readOnly, contender: c}
		ops, err := tx.run(ctx, fn)
		switch {
		case tx.compacted:
			return nil, errConflict
		case snapshot.Stale(): // Run fn again, at the raised revision.
		case err != nil:
			return nil, err
		case len(ops) == 0 && len(tx.decided.GetRangeDeletions()) == 0:
			return &api.Result{Revision: int64(snapshot.Revision()), Unnumbered: true}, nil
		default:
			t := snapshot.Transaction(ops)
			t.RangeDeletions = tx.decided.GetRangeDeletions()
			t.DeletedRanges = tx.buffer.loggedRanges()
			tx.expiries.addConditions(t)
			result, err := c.commit(ctx, t)
			if result.GetOutcome() == api.Outcome_CONDITION_FAILED {
				return nil, errConflict
			}
			return result, err
		}
	}
}

// run calls fn, checks the conditions of its writes, and returns the operations to commit.
func (tx *Txn) run(ctx context.Context, fn func(*Txn) error) ([]*api.Write, error) {
	defer func() { tx.ended = true }()
	if err := fn(tx); err != nil {
		return nil, err
	}
	if tx.err != nil {
		return nil, tx.err
	}
	if tx.decided != nil {
		return tx.decided.Then, nil
	}
	if err := tx.checkConditions(ctx); err != nil {
		return nil, err
	}
	for _, keys := range tx.buffer.deleted {
		if err := tx.deleteStored(ctx, keys); err != nil {
			return nil, err
		}
	}
	return slices.Concat(tx.buffer.writes.Values()...), nil
}

// deleteStored buffers a delete for each stored key of a deleted range, and makes the commit depend on there being no others.
func (tx *Txn) deleteStored(ctx context.Context, keys meta.Range) error {
	for row, err := range tx.stored(ctx, Query{Range: keys, KeysOnly: true}, func(*api.KeyValue) {}) {
		if err != nil {
			return err
		}
		if _, written := tx.buffer.writes.Get(string(row.Key)); !written {
			tx.buffer.write(&api.Write{Kind: api.Write_DELETE, Key: row.Key})
		}
		if err := tx.buffer.checkSize(); err != nil {
			return fmt.Errorf("%w, or use Client.DeleteRange", err)
		}
	}
	tx.snapshot.Scanned(keys)
	return nil
}

// checkConditions checks the conditional writes against the snapshot. Reading their keys makes the commit depend on them.
func (tx *Txn) checkConditions(ctx context.Context) error {
	keys := make([]string, len(tx.conditions))
	for i, c := range tx.conditions {
		keys[i] = c.key
	}
	rows, err := tx.conn.Read(ctx, tx.snapshot, keys)
	for i, row := range rows {
		if err := tx.conditions[i].check(row.Revision); err != nil {
			return err
		}
	}
	return tx.readError(err)
}
