//go:build fulldisk && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

// These tests mount file systems, so they need a mount namespace of their own, which `make test-fulldisk` gives them.

const (
	smallDiskBytes = 80 << 20
	callerCount    = 256
)

// mountSmallDisk puts a tmpfs where a stopped node has its directory.
func mountSmallDisk(t *testing.T, node *processes.Node) {
	t.Helper()
	expect.NoError(t, os.MkdirAll(node.Data, 0o700))
	if err := syscall.Mount("tmpfs", node.Data, "tmpfs", 0, fmt.Sprint("size=", smallDiskBytes)); err != nil {
		t.Fatalf("cannot mount a tmpfs: %v; run this test with make test-fulldisk", err)
	}
	t.Cleanup(func() { expect.NoError(t, syscall.Unmount(node.Data, syscall.MNT_DETACH)) })
}

// startOnSmallDisks runs three nodes with the default memory, whose memory tables alone would fill such a disk.
func startOnSmallDisks(t *testing.T, small int) *cluster {
	t.Helper()
	c := startNodes(t, 3)
	for _, node := range c.Nodes {
		node.Kill()
	}
	for i, node := range c.Nodes {
		expect.NoError(t, os.RemoveAll(node.Data))
		if i < small {
			mountSmallDisk(t, node)
		}
		expect.NoError(t, node.Start())
	}
	c.init().set("history", "5s")
	return c
}

// putUntilRefused writes values that do not compress from many callers at once, and returns how many were taken.
func (c *cluster) putUntilRefused(prefix string, valueBytes int) int64 {
	ctx := testContext(c.t)
	var taken atomic.Int64
	var callers sync.WaitGroup
	for caller := range callerCount {
		callers.Go(func() {
			value, random := make([]byte, valueBytes), rand.NewChaCha8([32]byte{byte(caller)})
			for {
				_, _ = random.Read(value)
				if _, err := c.db.Put(ctx, fmt.Sprintf("%s%016x", prefix, random.Uint64()), value); err != nil {
					if !errors.Is(err, client.ErrNoSpace) {
						c.t.Errorf("a put failed with %v, want ErrNoSpace", err)
					}
					return
				}
				taken.Add(1)
			}
		})
	}
	callers.Wait()
	return taken.Load()
}

// takeAllSpace is another program that fills a node's disk to the last block. It returns what ends that.
func takeAllSpace(t *testing.T, node *processes.Node, name string) (giveBack func()) {
	t.Helper()
	path := filepath.Join(node.Data, name)
	file, err := os.Create(path)
	expect.NoError(t, err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	return func() { expect.NoError(t, os.Remove(path)) }
}

func (c *cluster) awaitPut(want error) {
	c.t.Helper()
	await(c.t, func() error {
		if _, err := c.db.Put(testContext(c.t), "probe", nil); !errors.Is(err, want) {
			return fmt.Errorf("a put ended with %w, want %w", err, want)
		}
		return nil
	})
}

func (c *cluster) wantNoCrash() {
	c.t.Helper()
	for _, node := range c.Nodes {
		if node.Exited() {
			c.t.Fatalf("%v has exited", node.ID)
		}
	}
}

func TestFullDiskRefusesWritesAndRecoversAfterDeletes(t *testing.T) {
	t.Parallel()
	for name, valueBytes := range map[string]int{"values in tables": 900, "values in files of their own": 64 << 10} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, ctx := startOnSmallDisks(t, 3), testContext(t)
			c.ctl.ok("put", "kept", "safe")

			var taken int64
			step(t, "filling", func() { taken = c.putUntilRefused("bulk/", valueBytes) })
			if filled := taken * int64(valueBytes); filled < smallDiskBytes/4 {
				t.Errorf("writes were refused after only %d bytes", filled)
			}
			t.Logf("%d MiB were taken\n%s", taken*int64(valueBytes)>>20, c.ctl.ok("nodes").Stdout)
			c.ctl.ok("get", "kept").Prints("safe")

			step(t, "deleting", func() {
				deleted, err := c.db.DeleteRange(ctx, client.Prefix("bulk/"))
				expect.NoError(t, err)
				if deleted != taken {
					t.Errorf("%d keys were there, and %d puts were acknowledged", deleted, taken)
				}
			})
			step(t, "recovering", func() { c.awaitSpace(smallDiskBytes / 3) })
			c.awaitPut(nil)
			c.ctl.ok("get", "kept").Prints("safe")
			c.wantNoCrash()
			if logs := c.Logs(); strings.Contains(logs, "no space left") {
				t.Error("the reserve was not enough")
			}
		})
	}
}

// awaitSpace waits until no node uses more.
func (c *cluster) awaitSpace(bytes int64) {
	c.t.Helper()
	await(c.t, func() error {
		nodes, err := c.db.Admin().Nodes(testContext(c.t))
		for _, node := range nodes {
			if node.State != client.NodeLive || node.UsedBytes > bytes {
				return fmt.Errorf("the space is not back: %+v", node)
			}
		}
		return err
	})
}

func TestFullDiskThatAnotherProgramFilled(t *testing.T) {
	t.Parallel()
	c, ctx := startOnSmallDisks(t, 1), testContext(t)
	node := c.Nodes[0]
	c.ctl.ok("put", "kept", "safe")
	c.ctl.ok("put", "doomed", "v")
	c.ctl.ok("put", "lease", "v", "--ttl", "1h")
	giveBack := takeAllSpace(t, node, "filler")

	c.awaitPut(client.ErrNoSpace)
	c.ctl.run("put", "new", "v").Want(3, "no space", fmt.Sprintf("the disk of %v is full", node.ID), "delete keys")
	c.ctl.ok("status").Shows(fmt.Sprintf("problem %v (", node.ID), "out of disk space, so the shards there refuse new writes")
	c.ctl.ok("nodes").Shows("(full)")
	c.ctl.ok("del", "doomed")
	c.ctl.ok("renew", "lease")
	c.ctl.ok("compact").Shows("done")
	c.wantNoCrash()

	node.Kill()
	giveBackMore := takeAllSpace(t, node, "more")
	expect.NoError(t, node.Start())
	expect.NoError(t, node.AwaitReady(ctx))
	c.awaitPut(client.ErrNoSpace)
	c.ctl.ok("get", "kept").Prints("safe")

	giveBack()
	giveBackMore()
	c.awaitPut(nil)
	c.awaitHealthy()
	c.wantNoCrash()
}

// keepTakingSpace is a program that also takes whatever the node gives up. It returns what ends that.
func keepTakingSpace(t *testing.T, node *processes.Node) (giveBack func()) {
	t.Helper()
	file, err := os.Create(filepath.Join(node.Data, "filler"))
	expect.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for block := make([]byte, 1<<20); ctx.Err() == nil; {
			if _, err := file.Write(block); err != nil {
				time.Sleep(time.Millisecond)
			}
		}
	})
	return func() {
		stop()
		writing.Wait()
		expect.NoError(t, errors.Join(file.Close(), os.Remove(file.Name())))
	}
}

func TestFullDiskWithNothingLeftMakesItsNodeWait(t *testing.T) {
	t.Parallel()
	c, ctx := startOnSmallDisks(t, 1), testContext(t)
	c.ctl.reading(strings.Repeat(".", 1<<20)).ok("put", "lease", "--ttl", "1h")
	node, giveBack := c.Nodes[0], keepTakingSpace(t, c.Nodes[0])
	// A renewal is never refused, and writes its value again. Once the node looks down, the other two take new writes.
	await(t, func() error {
		c.ctl.ok("renew", "lease")
		if !strings.Contains(node.Log(), "a write waits") {
			return errors.New("the node has not run out of space")
		}
		_, err := c.db.Put(ctx, "meanwhile", []byte("v"))
		return err
	})
	giveBack()
	c.awaitHealthy()
	c.awaitPut(nil)
	c.ctl.ok("check")
	c.wantNoCrash()
}
