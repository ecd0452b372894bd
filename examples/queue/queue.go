// Package queue is a job queue that delivers each job at least once.
//
// A job's key begins with the time at which it is next due. Taking a job moves it into the future, and finishing it
// deletes it. So if its worker dies, the job comes due again and goes to another, with no process to watch over that.
//
// All the workers want the first key. Their transactions take turns at it, so adding workers wastes no work.
package queue

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/shardd/shardd/client"
)

// ErrRedelivered means that a job's lease ran out and another worker took it. Nothing was written.
var ErrRedelivered = errors.New("the job has gone to another worker")

// Queue has all the keys under a prefix. Leases go by the workers' own clocks, and one that is wrong can only make a job
// come again early or late.
type Queue struct {
	DB     *client.Client
	Prefix string
}

// Job is one delivery.
type Job struct {
	Payload []byte
	// Deliveries is 1 the first time. A job with many may be what kills its workers, and is best set aside.
	Deliveries int

	// key is this delivery's alone, so it shows whether the job is still the worker's.
	key string
}

// keyAt makes a new key that sorts by a time.
func (q Queue) keyAt(due time.Time) string {
	return fmt.Sprintf("%s%020d/%s", q.Prefix, due.UnixMicro(), rand.Text())
}

func (q Queue) dueOf(key string) (time.Time, error) {
	digits, _, _ := strings.Cut(strings.TrimPrefix(key, q.Prefix), "/")
	micros, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return time.Time{}, fmt.Errorf("%q is not the key of a job: %w", key, err)
	}
	return time.UnixMicro(micros), nil
}

// Add queues a job.
func (q Queue) Add(ctx context.Context, payload []byte) error {
	value, err := json.Marshal(Job{Payload: payload})
	if err != nil {
		return err
	}
	_, err = q.DB.Put(ctx, q.keyAt(time.Now()), value)
	return err
}

// Take waits for the job that has been due for longest, and keeps it from other workers for the length of a lease.
func (q Queue) Take(ctx context.Context, lease time.Duration) (*Job, error) {
	for {
		var job *Job
		var nextDue time.Time
		revision, err := q.DB.Update(ctx, func(tx *client.Tx) (err error) {
			job, nextDue, err = q.takeFirst(ctx, tx, lease)
			return err
		})
		if err != nil {
			return nil, err
		}
		if job != nil {
			return job, nil
		}
		if err := q.awaitWork(ctx, revision, nextDue); err != nil {
			return nil, err
		}
	}
}

// takeFirst leases the first job if it is due, and otherwise says when it will be. An empty queue gives neither.
func (q Queue) takeFirst(ctx context.Context, tx *client.Tx, lease time.Duration) (*Job, time.Time, error) {
	for row, err := range tx.Scan(ctx, client.Prefix(q.Prefix), client.Limit(1)) {
		if err != nil {
			return nil, time.Time{}, err
		}
		due, err := q.dueOf(row.Key)
		if err != nil || time.Now().Before(due) {
			return nil, due, err
		}
		job := &Job{key: q.keyAt(time.Now().Add(lease))}
		if err := json.Unmarshal(row.Value, job); err != nil {
			return nil, due, fmt.Errorf("job %q: %w", row.Key, err)
		}
		job.Deliveries++
		value, err := json.Marshal(job)
		tx.Delete(row.Key)
		tx.Put(job.key, value)
		return job, due, err
	}
	return nil, time.Time{}, nil
}

// awaitWork returns at nextDue, unless that is zero, or when a job has been put after a revision.
func (q Queue) awaitWork(ctx context.Context, after int64, nextDue time.Time) error {
	watching := ctx
	if !nextDue.IsZero() {
		var cancel context.CancelFunc
		watching, cancel = context.WithDeadline(ctx, nextDue)
		defer cancel()
	}
	for change, err := range q.DB.Watch(watching, client.Prefix(q.Prefix), after) {
		if err != nil && watching.Err() == nil && !errors.Is(err, client.ErrCompacted) {
			return err
		}
		for _, event := range change.Events {
			if !event.Deleted {
				return nil
			}
		}
	}
	return ctx.Err()
}

// Finish removes a job, in one transaction with the writes that are its results. Those are therefore made exactly once,
// however often the job is delivered.
func (q Queue) Finish(ctx context.Context, job *Job, results ...client.Op) error {
	outcome, err := q.DB.Commit(ctx, client.Txn{
		If:   []client.Condition{client.RevisionIs(job.key, client.NotEqual, 0)},
		Then: append([]client.Op{client.OpDelete(job.key)}, results...),
	})
	if err == nil && !outcome.Succeeded {
		return ErrRedelivered
	}
	return err
}
