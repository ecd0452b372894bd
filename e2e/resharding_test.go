package e2e

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/workload"
)

func dataset(prefix string, keys, valueBytes int) workload.Workload {
	return workload.Workload{Data: workload.Dataset{Prefix: prefix, Keys: keys, ValueBytes: valueBytes}, Timeout: generous}
}

func TestShardsSplitBySizeAndMergeAgainAfterDeletion(t *testing.T) {
	t.Parallel()
	const shardBytes, dataBytes, valueBytes, keptStep = 1 << 20, 6 << 20, 2 << 10, 10
	c := startCluster(t, 4)
	c.set("shard-size", strconv.Itoa(shardBytes))
	c.set("history", "5s")
	c.set("history-max", "0s")
	ctx, admin, store := testContext(t), c.db.Admin(), workload.Client{Client: c.db}
	rows := dataset("row/", dataBytes/valueBytes, valueBytes)
	// Only idle shards merge, so the callers go on in a shard of their own.
	expect.NoError(t, admin.Split(ctx, "tally"))
	writers := startCounters(t, c.db, "tally")

	var split, merged []client.Shard
	var err error
	step(t, "load and split", func() {
		expect.NoError(t, rows.Load(ctx, store))
		split, err = processes.AwaitSplit(ctx, admin, client.Prefix("row/"), shardBytes, dataBytes)
		expect.NoError(t, err)
	})
	expect.NoError(t, rows.Data.Verify(ctx, store, 1))
	step(t, "delete nine tenths and merge", func() {
		expect.NoError(t, rows.Thin(ctx, store, keptStep))
		merged, err = processes.AwaitMerged(ctx, admin, client.Prefix("row/"), shardBytes, 2*dataBytes/keptStep)
		expect.NoError(t, err)
	})
	t.Logf("%d shards of %d bytes in all became %d of %d", len(split), processes.TotalBytes(split), len(merged), processes.TotalBytes(merged))
	if len(merged) > 2*len(split)/3 {
		t.Errorf("%d shards merged only into %d", len(split), len(merged))
	}
	expect.NoError(t, rows.Data.Verify(ctx, store, keptStep))
	writers.verify(c.db)
	if start := c.locate("tally").Range.Start; start != "tally" {
		t.Errorf("the boundary made by hand has moved to %q", start)
	}
}

func TestASlowScanOutlastsHistoryWhileItsKeysAreOverwritten(t *testing.T) {
	t.Parallel()
	// Each stop lasts a history or more, so that together they outlast a pin that is not renewed.
	const keys, stops = 600, 3
	c := startFixedCluster(t, 3)
	c.set("history", "5s")
	c.set("history-max", "0s")
	ctx, store := testContext(t), workload.Client{Client: c.db}
	rows, control := dataset("row/", keys, 8<<10), dataset("unscanned/", 1, 8<<10)
	expect.NoError(t, c.db.Admin().Split(ctx, append(rows.Data.Boundaries(3), control.Data.Prefix)...))
	expect.NoError(t, rows.Load(ctx, store))
	expect.NoError(t, control.Load(ctx, store))
	var want []client.KV
	for kv, err := range c.db.Scan(ctx, client.Prefix("row/")) {
		expect.NoError(t, err)
		want = append(want, kv)
	}

	seen := 0
	step(t, "the scan", func() {
		for kv, err := range c.db.Scan(ctx, client.Prefix("row/")) {
			expect.NoError(t, err)
			if seen >= len(want) || !reflect.DeepEqual(kv, want[seen]) {
				t.Fatalf("row %d is %q at revision %d, which is not from the scan's snapshot", seen, kv.Key, kv.Revision)
			}
			if seen%(keys/stops) == 0 {
				expect.NoError(t, rows.Load(ctx, store))
				// The control key sorts after the rows, in a shard of its own outside the scan,
				// so it shows when what was just replaced would be gone.
				expect.NoError(t, control.Load(ctx, store))
				c.awaitCleaned(control.Data)
			}
			seen++
		}
	})
	if seen != keys {
		t.Errorf("the scan returned %d rows of %d", seen, keys)
	}
	step(t, "clean-up after it", func() { c.awaitCleaned(rows.Data) })
}

// awaitCleaned waits until a dataset's shards hold less than two versions of each key.
func (c *cluster) awaitCleaned(data workload.Dataset) {
	c.t.Helper()
	await(c.t, func() error {
		held := processes.TotalBytes(processes.Within(c.shards(), client.Prefix(data.Prefix)))
		if live := int64(data.Keys * data.ValueBytes); held >= 2*live {
			return fmt.Errorf("%q takes %d bytes for %d of values", data.Prefix, held, live)
		}
		return nil
	})
}

// A shard splits by load only at thousands of calls a second, so this test has the machine to itself.
// The hot key is the busier and has the head start, so the log's splits show that it had the time to cause one.
// It runs alone, since it has to make a shard hot.
func TestKeysThatArriveInOrderAreSharedOutAndOneHotKeyCausesNoSplit(t *testing.T) {
	const appenders, hotWriters = 96, 128
	c := startCluster(t, 3)
	expect.NoError(t, c.db.Admin().Split(testContext(t), "log/"))
	hot := c.locate("hot")
	writers := startCounters(t, c.db, slices.Repeat([]string{"hot"}, hotWriters/writersPerCounter)...)
	writers.awaitProgress()

	var appended atomic.Int64
	entry := func(number int64) string { return fmt.Sprintf("log/%012d", number) }
	for range appenders {
		writers.repeat(func(ctx context.Context) error {
			_, err := c.db.Put(ctx, entry(appended.Add(1)), nil, client.IfAbsent())
			return err
		})
	}
	var tail client.Shard
	shards, leaders := map[client.ShardID]bool{}, map[client.NodeID]bool{}
	step(t, "share the log out", func() {
		await(t, func() error {
			tail = c.locate(entry(appended.Load()))
			shards[tail.ID], leaders[tail.Leader] = true, true
			if len(shards) < 3 || len(leaders) < 2 {
				return fmt.Errorf("the newest keys have gone to the shards %v, led by %v, and now to %+v", shards, leaders, tail)
			}
			return nil
		})
	})

	now := c.locate("hot")
	if now.Range != hot.Range || now.HottestKey != "hot" {
		t.Errorf("the hot key's shard is %+v, want the range %q, and the key named as its hottest", now, hot.Range)
	}
	t.Logf("the hot key has %d calls a second, and the log went through %d shards led by %d nodes", now.Load, len(shards), len(leaders))
	writers.verify(c.db)
	c.ctl.ok("scan", "--prefix", "log/", "--count").Prints(fmt.Sprintln(appended.Load()))
}
