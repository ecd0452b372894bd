package kv

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// Optimistic transactions that all read and write one key waste their work: one wins each round, often the same one. So
// a Conn remembers the keys over which its transactions have lost, and a transaction that is about to read such a key
// first takes a claim to it. Contenders from all clients then run one after another, and the others pay nothing.
//
// A range goes by its start, since those who take from the head of one often differ in its end. A transaction has one
// claim at a time, so that none waits while it holds back others.

const (
	// txnClaimWait is how often a transaction asks again. It is short, as a client that stalls keeps its place that long.
	txnClaimWait = 500 * time.Millisecond
	// A claim lasts minTxnLease more than twice the time that the work last took, up to maxTxnLease.
	minTxnLease = 200 * time.Millisecond
	maxTxnLease = 5 * time.Second
	// A key counts as contended until contentionMemory after a writer last lost or waited, or for calmGrants that did not wait.
	contentionMemory = 10 * time.Second
	calmGrants       = 4
	// maxContended bounds the keys that a Conn remembers, and maxSuspects the keys and the ranges that a loser looks at.
	maxContended = 1024
	maxSuspects  = 256
)

// contendedKeys is the keys that a Conn's transactions queue for.
type contendedKeys struct {
	// count is the size of byKey, so that the transactions of a Conn without conflicts take no mutex.
	count atomic.Int64
	mu    sync.Mutex
	byKey map[string]contention
}

type contention struct {
	until time.Time
	// work is how long the last writer took, apart from waiting for its claim.
	work time.Duration
	calm int
}

// first returns the first of some keys that is contended.
func (ck *contendedKeys) first(keys ...string) (key string, work time.Duration, found bool) {
	if ck.count.Load() == 0 {
		return "", 0, false
	}
	ck.change(func() {
		for _, key = range keys {
			c, known := ck.byKey[key]
			if found = known && time.Now().Before(c.until); found {
				work = c.work
				return
			}
			delete(ck.byKey, key)
		}
	})
	return key, work, found
}

// note records that a writer of a key has lost to another, or waited for one.
func (ck *contendedKeys) note(key string, work time.Duration) {
	ck.change(func() {
		if ck.byKey == nil {
			ck.byKey = map[string]contention{}
		}
		if _, known := ck.byKey[key]; !known && len(ck.byKey) == maxContended {
			for other := range ck.byKey { // Any will do: one that still matters is back after one conflict.
				delete(ck.byKey, other)
				break
			}
		}
		ck.byKey[key] = contention{until: time.Now().Add(contentionMemory), work: work}
	})
}

// noteCalm records that a claim to a key was granted at once.
func (ck *contendedKeys) noteCalm(key string) {
	ck.change(func() {
		if c, known := ck.byKey[key]; known && c.calm < calmGrants-1 {
			c.calm++
			ck.byKey[key] = c
		} else {
			delete(ck.byKey, key)
		}
	})
}

func (ck *contendedKeys) change(do func()) {
	ck.mu.Lock()
	defer ck.mu.Unlock()
	do()
	ck.count.Store(int64(len(ck.byKey)))
}

// contender is one transaction's dealings with those that it conflicts with, over all its attempts.
// A nil contender, which is that of a read-only transaction, never queues.
type contender struct {
	conn *Conn
	// ticket keeps the transaction's place from one attempt to the next, so that the oldest goes first.
	ticket int64
	// queues says that the last attempt had no claim, and has found a key to claim in the next.
	queues bool

	// These are about the present attempt. began is when it began, or was granted its claim.
	claim *Claim
	began time.Time
	scans []meta.Range
}

func (c *contender) beginAttempt() {
	*c = contender{conn: c.conn, ticket: c.ticket, began: time.Now()}
}

func (c *contender) willQueue() bool { return c != nil && c.queues }

// release ends an attempt.
func (c *contender) release() {
	if c.claim != nil {
		c.claim.Release()
	}
}

// beforeGet waits for a claim if any of the keys is contended.
func (c *contender) beforeGet(ctx context.Context, snapshot *Snapshot, keys []string) error {
	if c == nil || c.claim != nil {
		return nil
	}
	key, work, found := c.conn.contended.first(keys...)
	if !found {
		return nil
	}
	// Covering the key now saves the read its ReadIndex round later, when others would wait for that too.
	if err := c.conn.cover(ctx, snapshot, meta.Only(key)); err != nil {
		return err
	}
	return c.awaitClaim(ctx, snapshot, key, work)
}

// beforeScan waits for a claim if a range, which the snapshot has covered, is contended.
func (c *contender) beforeScan(ctx context.Context, snapshot *Snapshot, keys meta.Range) error {
	if c == nil || keys.Empty() {
		return nil
	}
	if len(c.scans) < maxSuspects {
		c.scans = append(c.scans, keys)
	}
	if key, work, found := c.conn.contended.first(keys.Start); found && c.claim == nil {
		return c.awaitClaim(ctx, snapshot, key, work)
	}
	return nil
}

// awaitClaim takes a claim, and moves the snapshot past the commits of those who went first. A user who may write only
// some of a range may not claim its start, and goes on without.
func (c *contender) awaitClaim(ctx context.Context, snapshot *Snapshot, key string, work time.Duration) error {
	c.claim = &Claim{
		conn: c.conn, key: key, id: newClaimID(), ticket: c.ticket,
		wait: txnClaimWait, lease: min(minTxnLease+2*work, maxTxnLease),
	}
	if err := c.claim.Take(ctx); errors.Is(err, ErrPermission) {
		return nil
	} else if err != nil {
		return &keyError{"wait behind the other transactions on", key, err}
	}
	c.ticket = c.claim.ticket
	c.began = time.Now()
	if !c.claim.grant.Waited {
		c.conn.contended.noteCalm(key)
	}
	return c.conn.calls.do(ctx, &router.RaiseOp{Snapshot: snapshot, To: meta.Revision(c.claim.grant.Revision)})
}

// commit is Conn.Transact, and learns from the result what is contended.
func (c *contender) commit(ctx context.Context, t *api.Transaction) (*api.Result, error) {
	if c.claim != nil {
		t.Claim = c.claim.id
	}
	result, err := c.conn.Transact(ctx, t)
	work := time.Since(c.began)
	switch {
	case result.GetOutcome() == api.Outcome_CONDITION_FAILED:
		if key, found := c.culprit(ctx, t); found {
			c.conn.contended.note(key, work)
			c.queues = c.claim == nil
		}
	case err == nil && c.claim != nil && c.claim.grant.GetWaited():
		// Only writers keep a key contended, or those that merely read it would queue behind each other for ever.
		if key := c.claim.key; writesIn(t, meta.Only(key)) || slices.Contains(c.writtenScans(t), key) {
			c.conn.contended.note(key, work)
		}
	}
	return result, err
}

// culprit finds what a transaction has likely lost over, among the keys and ranges that it both read and wrote.
func (c *contender) culprit(ctx context.Context, t *api.Transaction) (key string, found bool) {
	var keys []string
	var revisions []int64
	for _, condition := range t.Conditions {
		if key := string(condition.Key); len(keys) < maxSuspects && writesIn(t, meta.Only(key)) {
			keys = append(keys, key)
			revisions = append(revisions, condition.GetRevision())
		}
	}
	scans := c.writtenScans(t)
	if len(keys) == 1 && len(scans) == 0 {
		return keys[0], true
	}
	rows, _, _ := c.conn.GetMany(ctx, keys, 0) // If this fails, so will the next attempt.
	for i, row := range rows {
		// A key that was scanned too is the head of a range, and the next attempt will want another.
		if row.Revision != revisions[i] && (len(scans) == 0 || !meta.AnyContains(meta.Ranges(t.Scanned), keys[i])) {
			return keys[i], true
		}
	}
	if len(scans) == 0 {
		return "", false
	}
	return scans[0], true
}

// writtenScans gives the starts of the scanned ranges in whose consumed parts a transaction writes.
func (c *contender) writtenScans(t *api.Transaction) (starts []string) {
	consumed := meta.Ranges(t.Scanned)
	for _, scan := range c.scans {
		if slices.ContainsFunc(consumed, func(part meta.Range) bool { return part.Overlaps(scan) && writesIn(t, part.Intersect(scan)) }) {
			starts = append(starts, scan.Start)
		}
	}
	return starts
}

func writesIn(t *api.Transaction, keys meta.Range) bool {
	return len(meta.Within(t.Then, keys)) > 0 || len(meta.RangeDeletionsWithin(t.RangeDeletions, keys)) > 0
}
