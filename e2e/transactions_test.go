package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/bank"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/workload"
)

// It runs alone, since its callers contend for one key and need both cores.
func TestTransactionsAreSerializableThroughKillsFreezesAndResharding(t *testing.T) {
	c := startFixedCluster(t, 4)
	ctx, admin := testContext(t), c.db.Admin()
	boundaries := []string{bank.Account(bank.Accounts / 2), "duty/1", "seat/1"}
	expect.NoError(t, admin.Split(ctx, append(boundaries, bank.Account(bank.Accounts/4), bank.Account(3*bank.Accounts/4))...))
	accounts := bank.Open(ctx, t, c.db)
	// The auditors have a client of their own, which learns no revision from the transfers.
	auditor, err := client.Dial(ctx, client.Config{Endpoints: c.Endpoints()})
	expect.NoError(t, err)
	t.Cleanup(func() { auditor.Close() })
	mirror := accounts.Watch(auditor)

	hot, callers := startCounters(t, c.db), startCounters(t, c.db)
	hot.start("hot", 64, func(ctx context.Context) error { return increment(ctx, c.db, "hot") })
	transfers := callers.start("transfers", 4, accounts.Transfer)
	callers.start("scans", 1, func(ctx context.Context) error { return bank.AuditByScan(ctx, auditor) })
	callers.start("views", 1, func(ctx context.Context) error { return bank.AuditByView(ctx, auditor) })
	callers.start("write skew", 1, func(ctx context.Context) error { return tryWriteSkew(ctx, c.db) })
	callers.start("phantoms", 1, func(ctx context.Context) error { return tryPhantom(ctx, c.db) })
	progress := func() {
		hot.awaitProgress()
		callers.awaitProgress()
	}

	progress()
	for _, key := range boundaries {
		ctx := testContext(t)
		step(t, "kill the leader of "+key+", and split without it", func() {
			victim := c.Node(c.locate(key).Leader)
			victim.Kill()
			expect.NoError(t, admin.Split(ctx, key+"+"))
			progress()
			expect.NoError(t, victim.Start())
			c.awaitHealthy()
		})
		step(t, "merge and move", func() {
			expect.NoError(t, admin.Merge(ctx, key+"+"))
			expect.NoError(t, admin.Merge(ctx, key))
			shard := c.locate(key)
			_, outsider := c.Roles(shard)
			expect.NoError(t, admin.Move(ctx, shard.ID, shard.Leader, outsider.ID))
		})
		step(t, "split, and freeze the leader", func() {
			expect.NoError(t, admin.Split(ctx, key))
			victim := c.Node(c.locate(key).Leader)
			victim.Freeze()
			progress()
			victim.Thaw()
		})
	}
	callers.stop()
	hot.verify(c.db)
	mirror.Verify(testContext(t), transfers.Load())
}

// start adds callers whose successes are counted under a name.
func (c *counters) start(name string, callers int, call func(context.Context) error) *atomic.Int64 {
	count := &atomic.Int64{}
	c.acknowledged[name] = count
	for range callers {
		c.repeat(func(ctx context.Context) error {
			if err := call(ctx); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			count.Add(1)
			return nil
		})
	}
	return count
}

func increment(ctx context.Context, db *client.Client, key string) error {
	_, err := db.Update(ctx, func(tx *client.Tx) error {
		kv, err := tx.Get(ctx, key)
		if err != nil && !errors.Is(err, client.ErrNotFound) {
			return err
		}
		count, _ := strconv.Atoi(string(kv.Value)) // An absent or damaged counter is 0, which shows in the sum.
		tx.Put(key, []byte(strconv.Itoa(count+1)))
		return nil
	})
	return err
}

// tryWriteSkew has two transactions each read both keys, and write only its own.
func tryWriteSkew(ctx context.Context, db *client.Client) error {
	return contend(ctx, db, "duty/", func(tx *client.Tx, keys []string) (bool, error) {
		rows, err := tx.GetMany(ctx, keys)
		return err == nil && rows[0].Revision == 0 && rows[1].Revision == 0, err
	})
}

// tryPhantom has two transactions each find a range empty, and add a key to it.
func tryPhantom(ctx context.Context, db *client.Client) error {
	return contend(ctx, db, "seat/", func(tx *client.Tx, keys []string) (bool, error) {
		for _, err := range tx.Scan(ctx, client.Range{Start: keys[0], End: "seat/2"}) {
			return false, err
		}
		return true, nil
	})
}

// contend runs two transactions, which each create a key if neither exists. Both have read before either commits, and
// exactly one must write. It then deletes the key. The keys are new each time, since the client would have transactions take
// turns at keys over which they have conflicted.
func contend(ctx context.Context, db *client.Client, prefix string, vacant func(*client.Tx, []string) (bool, error)) error {
	name := rand.Text()
	keys := []string{prefix + "0/" + name, prefix + "1/" + name}
	var sides errgroup.Group
	var reading sync.WaitGroup
	reading.Add(2)
	for side := range 2 {
		sides.Go(func() error {
			haveRead := sync.OnceFunc(reading.Done)
			defer haveRead()
			_, err := db.Update(ctx, func(tx *client.Tx) error {
				free, err := vacant(tx, keys)
				if free {
					haveRead()
					reading.Wait()
					tx.Put(keys[side], nil)
				}
				return err
			})
			return err
		})
	}
	if err := sides.Wait(); err != nil {
		return err
	}
	created, err := db.DeleteRange(ctx, client.Prefix(prefix))
	if err == nil && created != 1 {
		return fmt.Errorf("%d of the two transactions wrote, want 1", created)
	}
	return err
}

func TestAClientAndItsCoordinatorKilledMidTransactionLeaveNoKeyStuck(t *testing.T) {
	t.Parallel()
	c := startFixedCluster(t, 3)
	ctx, store := testContext(t), workload.Client{Client: c.db}
	for _, coordinatorToo := range []bool{false, true} {
		bank := dataset(fmt.Sprint(coordinatorToo, "/"), 600, 16)
		keys := client.Prefix(bank.Data.Prefix)
		expect.NoError(t, c.db.Admin().Split(ctx, bank.Data.Boundaries(6)...))
		// A transaction's lowest key picks its coordinator. With the other shards led elsewhere, their locks outlive it.
		first := c.locate(bank.Data.Key(0))
		bystander, _ := c.Roles(first)
		for _, key := range bank.Data.Boundaries(6) {
			expect.NoError(t, c.db.Admin().Transfer(ctx, c.locate(key).ID, bystander.ID))
		}
		doomed := c.ctl.command("bench", "transfer", "--prefix", bank.Data.Prefix, "--keys=600", "--value-size=16", "--callers=64", "--duration=2m")
		expect.NoError(t, doomed.Start())
		var before uint32
		await(t, func() (err error) {
			before, err = bank.Total(ctx, store)
			return err
		})
		awaitChanges(t, c.db, keys, 200)

		expect.NoError(t, doomed.Process.Kill())
		if coordinatorToo {
			c.Node(first.Leader).Kill()
		}
		if err := doomed.Wait(); doomed.ProcessState.Exited() {
			t.Fatalf("the client had ended before it was killed: %v", err)
		}
		step(t, "read and write every key", func() {
			after, err := bank.Total(ctx, store)
			expect.NoError(t, err)
			if after != before {
				t.Errorf("the total was %d, and is %d", before, after)
			}
			expect.NoError(t, bank.Load(ctx, store))
		})
	}
}

func awaitChanges(t *testing.T, db *client.Client, keys client.Range, count int) {
	t.Helper()
	for change, err := range db.Watch(testContext(t), keys, 0) {
		expect.NoError(t, err)
		count -= len(change.Events)
		if count <= 0 {
			return
		}
	}
}
