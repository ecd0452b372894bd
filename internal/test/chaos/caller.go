package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// callerRest paces the load, which leaves the processor to the faults.
const callerRest = 100 * time.Millisecond

// role is what a key is used for.
type role int

const (
	counter role = iota
	register
	// A lease is never deleted but by its expiry.
	lease
	otherRegister
	roleCount
)

func roleOf(key int) role { return role(key) % roleCount }

// caller makes one call at a time.
type caller struct {
	*nativeLoad
	name   string
	client *kv.Conn
	random *rand.Rand
	// revisions is the last that it saw of each key.
	revisions map[string]int64
}

// call may fail only if it was given little time on purpose, which is how outcomes come to be unknown.
func (c *caller) call(ctx context.Context) error {
	flow.Sleep(ctx, pick(c.random, 0, upTo(c.random, callerRest), upTo(c.random, 2*callerRest)))
	if c.random.IntN(5) > 0 {
		return c.callAtRandom(ctx)
	}
	hasty, cancel := context.WithTimeout(ctx, upTo(c.random, pick(c.random, 10*time.Millisecond, time.Second)))
	defer cancel()
	if err := c.callAtRandom(hasty); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

func (c *caller) callAtRandom(ctx context.Context) error {
	switch key, draw := c.random.IntN(keyCount), c.random.IntN(10); {
	case draw == 0:
		return c.scan(ctx, c.drawQuery())
	case draw == 1:
		return c.commit(ctx, c.drawConditional(), 0)
	case draw == 2:
		return c.update(ctx)
	case draw < 6:
		return c.single(ctx, c.Keys[key], nil)
	default:
		return c.single(ctx, c.Keys[key], c.drawChange(key))
	}
}

// drawStore never gives the same value or delta twice.
func (c *caller) drawStore(key int) *kv.Change {
	unique := c.unique.Add(1)
	if roleOf(key) == counter {
		return &kv.Change{Kind: api.Write_ADD, Delta: unique}
	}
	change := &kv.Change{Value: fmt.Append(nil, "v", unique)}
	if roleOf(key) == lease {
		change.TTL = time.Millisecond + upTo(c.random, time.Second).Truncate(time.Millisecond)
	}
	return change
}

func (c *caller) drawChange(key int) *kv.Change {
	change := c.drawStore(key)
	switch rare := c.random.IntN(5) == 0; {
	case roleOf(key) == counter:
		return change
	case rare && roleOf(key) == lease:
		return &kv.Change{Kind: api.Write_RENEW, TTL: change.TTL}
	case rare:
		change = &kv.Change{Kind: api.Write_DELETE}
	}
	if c.random.IntN(3) == 0 {
		change.IfRevision = new(c.revisions[c.Keys[key]])
	}
	return change
}

// single makes one write, or without a change a get.
func (c *caller) single(ctx context.Context, key string, change *kv.Change) (err error) {
	var result *api.Result
	end := c.recording.Call(c.name, key, change)
	if change == nil {
		result, err = c.client.Get(ctx, key)
	} else {
		result, err = c.client.Write(ctx, key, *change)
	}
	if result != nil {
		c.revisions[key], err = result.Revision, nil // The outcome is for the checks to judge.
	}
	end(result, err)
	return err
}

func (c *caller) drawQuery() kv.Query {
	some := c.someKeys(2)
	keys := meta.Range{Start: c.Keys[some[0]], End: c.Keys[some[len(some)-1]] + "\x00"}
	return kv.Query{Range: pick(c.random, keys, c.Span), Reverse: c.random.IntN(3) == 0, Limit: pick[int64](c.random, 0, 0, 3)}
}

func (c *caller) scan(ctx context.Context, query kv.Query) error {
	var whole kv.Page
	end := c.recording.Scan(c.name, query)
	for page, err := range c.client.Scan(ctx, query) {
		if err != nil {
			end(whole.Rows, whole.Revision, err)
			return err
		}
		whole = kv.Page{Rows: append(whole.Rows, page.Rows...), Revision: page.Revision}
	}
	end(whole.Rows, whole.Revision, nil)
	return nil
}

// someKeys ascend.
func (c *caller) someKeys(most int) []int {
	return slices.Sorted(slices.Values(c.random.Perm(keyCount)[:max(1+c.random.IntN(most), 1+c.random.IntN(most))]))
}

func (c *caller) drawBranch() (ops []*api.Write) {
	for _, key := range c.someKeys(4) {
		change := c.drawStore(key)
		op := &api.Write{Kind: change.Kind, Key: []byte(c.Keys[key]), Value: change.Value, Delta: change.Delta, Ttl: change.TTL.Microseconds()}
		// The first always stores something, which shows whether the branch ran.
		if len(ops) > 0 && roleOf(key) == register && c.random.IntN(3) == 0 {
			op = &api.Write{Kind: api.Write_DELETE, Key: op.Key}
		}
		ops = append(ops, op)
	}
	return ops
}

func (c *caller) drawConditional() *api.Transaction {
	t := &api.Transaction{Then: c.drawBranch(), Otherwise: c.drawBranch()}
	for _, i := range c.someKeys(2) {
		key := c.Keys[i]
		t.Conditions = append(t.Conditions, &api.Condition{Key: []byte(key), Is: api.Condition_Comparison(c.random.IntN(4)), Revision: new(c.revisions[key])})
	}
	return t
}

// update reads one snapshot in steps, and commits if nothing that it read has changed.
func (c *caller) update(ctx context.Context) error {
	snapshot := router.NewSnapshot(0)
	defer c.client.Release(snapshot)
	var rows []*api.KeyValue
	record := c.recording.View(c.name)
	for range 2 {
		var keys []string
		for _, i := range c.someKeys(2) {
			keys = append(keys, c.Keys[i])
		}
		read, err := c.client.Read(ctx, snapshot, keys)
		if errors.Is(err, router.ErrStale) {
			return nil // The next update stands for its rerun.
		}
		if err != nil {
			return err
		}
		rows = append(rows, read...)
		record(snapshot.Revision(), rows)
	}
	return c.commit(ctx, snapshot.Transaction(c.drawBranch()), snapshot.Revision())
}

func (c *caller) commit(ctx context.Context, t *api.Transaction, snapshot meta.Revision) error {
	end := c.recording.Commit(c.name, t, snapshot)
	result, err := c.client.Transact(ctx, t)
	end(result, err)
	return err
}
