// Package examples_test tries the examples that need a cluster, all on one.
package examples_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/examples/cache"
	"github.com/shardd/shardd/examples/election"
	"github.com/shardd/shardd/examples/filesystem"
	"github.com/shardd/shardd/examples/queue"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/shardtest"
)

func TestExamples(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	db := shardtest.Start(t).Client
	// The cache comes first, as its test empties and restores the cluster.
	t.Run("cache", func(t *testing.T) { testCache(ctx, t, db) })
	expect.NoError(t, db.Admin().Split(ctx, "fs/root/"))
	t.Run("filesystem", func(t *testing.T) { testFilesystem(ctx, t, db) })
	t.Run("election", func(t *testing.T) { testElection(ctx, t, db) })
	t.Run("queue", func(t *testing.T) { testQueue(ctx, t, db) })
}

func testCache(ctx context.Context, t *testing.T, db *client.Client) {
	file, keys := filepath.Join(t.TempDir(), "cache"), client.Prefix("config/")
	commit := func(ops ...client.Op) {
		_, err := db.Commit(ctx, client.Txn{Then: ops})
		expect.NoError(t, err)
	}
	// run is one life of a process, which must start with some values and come to have others.
	run := func(first, last string) {
		t.Helper()
		c, err := cache.Open(file, keys)
		expect.NoError(t, err)
		values := func() string { return fmt.Sprintf("%s", c.Snapshot().Values) }
		if values() != first {
			t.Fatalf("the cache starts with %s, want %s", values(), first)
		}
		following, stop := context.WithCancel(ctx)
		ended := make(chan error, 1)
		go func() { ended <- c.Follow(following, db) }()
		for values() != last && len(ended) == 0 {
			time.Sleep(time.Millisecond)
		}
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Fatalf("the cache ended with %v at %s, want %s", err, values(), last)
		}
	}

	commit(client.OpPut("config/a", []byte("1")), client.OpPut("other", nil))
	run("map[]", "map[config/a:1]")
	commit(client.OpDelete("config/a"), client.OpPut("config/b", []byte("2")))
	run("map[config/a:1]", "map[config/b:2]")

	// A restore ends the history, so the cache has to list again.
	commit(client.OpDelete("config/b"), client.OpPut("config/c", []byte("3")))
	backup := t.TempDir()
	_, err := db.Admin().Backup(ctx, backup, nil)
	expect.NoError(t, err)
	commit(client.OpDelete("config/c"), client.OpDelete("other"))
	_, err = db.Admin().Restore(ctx, backup, nil)
	expect.NoError(t, err)
	run("map[config/b:2]", "map[config/c:3]")
}

func testFilesystem(ctx context.Context, t *testing.T, db *client.Client) {
	tree := filesystem.Tree{DB: db}
	for _, dir := range []string{"home", "home/ada", "left", "right"} {
		expect.NoError(t, tree.Create(ctx, dir, true))
	}
	for _, name := range []string{"c", "ab", "a"} {
		expect.NoError(t, tree.Create(ctx, "home/ada/"+name, false))
	}
	expect.Error(t, tree.Create(ctx, "home", false), fs.ErrExist)
	expect.Error(t, tree.Create(ctx, "home/ada/a/b", false), fs.ErrInvalid)
	expect.Error(t, tree.Rename(ctx, "home", "home/ada/home"), fs.ErrInvalid)
	expect.Error(t, tree.Rename(ctx, "home/ada", "left"), fs.ErrExist)
	expect.Error(t, tree.Remove(ctx, "home"), filesystem.ErrNotEmpty)
	expect.NoError(t, tree.Rename(ctx, "home/ada", "ada"))
	expect.NoError(t, tree.Remove(ctx, "home"))
	expect.Error(t, tree.Remove(ctx, "home"), fs.ErrNotExist)

	for after, want := range map[string][]string{"": {"a", "ab"}, "a": {"ab", "c"}, "ab": {"c"}, "c": nil} {
		page, err := tree.List(ctx, "ada", after, 2)
		expect.NoError(t, err)
		if !slices.EqualFunc(page, want, func(e filesystem.Entry, name string) bool { return e.Name == name }) {
			t.Errorf("the page after %q is %v, want %q", after, page, want)
		}
	}

	// If both of these were made, the two directories would hold each other, and be lost.
	var errs [2]error
	var racing sync.WaitGroup
	racing.Go(func() { errs[0] = tree.Rename(ctx, "left", "right/left") })
	racing.Go(func() { errs[1] = tree.Rename(ctx, "right", "left/right") })
	racing.Wait()
	if expect.Error(t, errors.Join(errs[:]...), fs.ErrNotExist); !slices.Contains(errs[:], nil) {
		t.Errorf("both renames failed: %v", errs)
	}
}

func testElection(ctx context.Context, t *testing.T, db *client.Client) {
	e := election.Election{DB: db, Key: "leader"}
	work := func(tx *client.Tx) error {
		tx.Add("jobs", 1)
		return nil
	}
	expect.NoError(t, e.Lead(ctx, "first", func(_ context.Context, first election.Term) error {
		expect.NoError(t, first.Update(ctx, work))
		// The key goes, as it would during a long pause, and another leader is elected.
		_, err := db.Delete(ctx, e.Key)
		expect.NoError(t, err)
		return e.Lead(ctx, "second", func(_ context.Context, second election.Term) error {
			if name, err := e.Leader(ctx); name != "second" || second.Fence <= first.Fence {
				t.Errorf("the leader is %q (%v), with the fence %d after %d", name, err, second.Fence, first.Fence)
			}
			expect.Error(t, first.Update(ctx, work), election.ErrDeposed)
			return second.Update(ctx, work)
		})
	}))
	_, err := e.Leader(ctx)
	expect.Error(t, err, client.ErrNotFound)
	if jobs, err := db.Get(ctx, "jobs"); string(jobs.Value) != "2" {
		t.Errorf("%q jobs were done (%v), want 2", jobs.Value, err)
	}
}

func testQueue(ctx context.Context, t *testing.T, db *client.Client) {
	const jobs, workers = 60, 8
	q := queue.Queue{DB: db, Prefix: "jobs/"}
	take := func(lease time.Duration, payload string, deliveries int) *queue.Job {
		t.Helper()
		job, err := q.Take(ctx, lease)
		expect.NoError(t, err)
		if string(job.Payload) != payload || job.Deliveries != deliveries {
			t.Fatalf("got delivery %d of %q, want %d of %q", job.Deliveries, job.Payload, deliveries, payload)
		}
		return job
	}
	expect.NoError(t, errors.Join(q.Add(ctx, []byte("first")), q.Add(ctx, []byte("second"))))
	began := time.Now()
	late := take(300*time.Millisecond, "first", 1)
	expect.NoError(t, q.Finish(ctx, take(time.Hour, "second", 1)))
	again := take(time.Hour, "first", 2)
	if waited := time.Since(began); waited < 300*time.Millisecond {
		t.Errorf("the job came again after %v, within its lease", waited)
	}
	if err := q.Finish(ctx, late, client.OpAdd("done/first", 1)); !errors.Is(err, queue.ErrRedelivered) {
		t.Errorf("a worker whose job had gone to another finished it with %v", err)
	}
	expect.NoError(t, q.Finish(ctx, again, client.OpAdd("done/first", 1)))

	// The workers wait at an empty queue, and then drop the first delivery of every fifth job.
	working, stop := context.WithCancel(ctx)
	finished := make(chan error, 2*jobs)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for working.Err() == nil {
				job, err := q.Take(working, 200*time.Millisecond)
				if err == nil && job.Deliveries == 1 && job.Payload[0]%5 == 0 {
					continue
				}
				if err == nil {
					err = q.Finish(ctx, job, client.OpAdd(fmt.Sprint("done/", job.Payload[0]), 1))
				}
				if !errors.Is(err, queue.ErrRedelivered) {
					finished <- err
				}
			}
		})
	}
	defer running.Wait()
	defer stop()
	for i := range byte(jobs) {
		expect.NoError(t, q.Add(ctx, []byte{i}))
	}
	for range jobs {
		expect.NoError(t, <-finished)
	}
	var results []string
	for row, err := range db.Scan(ctx, client.Prefix("done/")) {
		expect.NoError(t, err)
		results = append(results, string(row.Value))
	}
	if !slices.Equal(results, slices.Repeat([]string{"1"}, jobs+1)) {
		t.Errorf("the jobs were finished %v times", results)
	}
	for row, err := range db.Scan(ctx, client.Prefix(q.Prefix)) {
		t.Errorf("%q is left in the queue (%v)", row.Key, err)
	}
}
