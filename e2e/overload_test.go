package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

var fullOverload = flag.Bool("overload", false, "run the tests of overload at full size")

// sized picks between what `make test` can afford and what `make overload` runs.
func sized(brief, full int) int {
	if *fullOverload {
		return full
	}
	return brief
}

// flooded is a cluster with a small memory budget, and a key in each of its shards.
type flooded struct {
	*cluster
	memory int
	keys   []string
	// hangUp closes the connections that the test has made since the start.
	hangUp *[]io.Closer
}

func startFlooded(t *testing.T) flooded {
	if !*fullOverload {
		t.Parallel()
	}
	memory := sized(512<<20, 1<<30)
	c := startFixedCluster(t, 3, "--memory", fmt.Sprint(memory))
	// A machine that runs the callers too can starve a node for longer than the default.
	c.set("failure-timeout", "5s")
	f := flooded{cluster: c, memory: memory, keys: c.cut(16), hangUp: new([]io.Closer)}
	before := make([]holdings, len(c.Nodes))
	for i, node := range c.Nodes {
		before[i] = f.holdings(node)
	}
	t.Cleanup(func() { f.checkNoLeak(before) })
	return f
}

// holdings is a node's goroutines, and its open files apart from those in its directory.
type holdings struct{ goroutines, files int }

func (f flooded) holdings(node *processes.Node) (h holdings) {
	response, err := http.Get("http://" + node.HTTP + "/debug/pprof/goroutine?debug=1")
	expect.NoError(f.t, err)
	defer response.Body.Close()
	_, err = fmt.Fscanf(response.Body, "goroutine profile: total %d", &h.goroutines)
	expect.NoError(f.t, err)
	// Only Linux lists them.
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", node.PID()))
	for _, link := range links {
		if path, _ := os.Readlink(link); !strings.HasPrefix(path, node.Data) || strings.HasSuffix(path, "(deleted)") {
			h.files++
		}
	}
	return h
}

// checkNoLeak allows for the connections that nodes open to each other when they first need them, and keep.
func (f flooded) checkNoLeak(before []holdings) {
	const spareGoroutines, spareFiles = 80, 12
	for _, connection := range *f.hangUp {
		connection.Close()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(f.t.Context()), generous)
	defer cancel()
	for i, node := range f.Nodes {
		var now holdings
		expect.NoError(f.t, processes.Await(ctx, func() error {
			now = f.holdings(node)
			if now.goroutines > before[i].goroutines+spareGoroutines || now.files > before[i].files+spareFiles {
				return fmt.Errorf("%v had %+v before the flood, and keeps %+v", node.ID, before[i], now)
			}
			return nil
		}))
		f.t.Logf("%v had %+v before the flood, and %+v after", node.ID, before[i], now)
	}
}

func (f flooded) key(caller int) string { return fmt.Sprint(f.keys[caller%len(f.keys)], "/", caller) }

func (f flooded) dial() *client.Client {
	db, err := client.Dial(testContext(f.t), client.Config{Endpoints: f.Endpoints()})
	expect.NoError(f.t, err)
	*f.hangUp = append(*f.hangUp, db)
	return db
}

func (f flooded) dialPlain(node int) api.KVClient {
	socket, err := grpc.NewClient("passthrough:///"+f.Nodes[node%len(f.Nodes)].Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	expect.NoError(f.t, err)
	*f.hangUp = append(*f.hangUp, socket)
	return api.NewKVClient(socket)
}

// flood has every caller make its calls, and more for as long as it takes a modest client to get through some of its own.
// Nobody may see an error, and no node may pass its memory by more than half.
func (f flooded) flood(callers, calls int, call func(ctx context.Context, caller int) error) {
	f.t.Helper()
	ctx, fail := context.WithCancelCause(f.t.Context())
	defer fail(nil)
	var running sync.WaitGroup
	var modestDone atomic.Bool
	var answered atomic.Int64
	for caller := range callers {
		running.Go(func() {
			for made := 0; (made < calls || !modestDone.Load()) && ctx.Err() == nil; made++ {
				bounded, cancel := context.WithTimeout(ctx, generous)
				if err := call(bounded, caller); err != nil {
					fail(err)
				}
				cancel()
				answered.Add(1)
			}
		})
	}
	await(f.t, func() error {
		if answered.Load() == 0 {
			return fmt.Errorf("none of %d callers has been answered", callers)
		}
		return nil
	})
	modest := f.dial()
	for _, key := range f.keys[:4] {
		if _, err := modest.Add(testContext(f.t), key, 1); err != nil {
			fail(fmt.Errorf("the modest client is starved: %w", err))
		}
	}
	modestDone.Store(true)
	running.Wait()
	expect.NoError(f.t, context.Cause(ctx))
	f.t.Logf("%d callers made %d calls", callers, answered.Load())
	f.checkMemory()
}

func (f flooded) checkMemory() {
	f.t.Helper()
	for _, node := range f.Nodes {
		peak, err := node.PeakBytes()
		expect.NoError(f.t, err)
		f.t.Logf("%v reached %d MiB of %d", node.ID, peak>>20, f.memory>>20)
		if peak > int64(f.memory)*3/2 {
			f.t.Errorf("%v passed its memory budget by more than half", node.ID)
		}
	}
}

// noise does not compress.
func noise(size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	return value
}

func TestOverloadByManyCallers(t *testing.T) {
	f, value := startFlooded(t), noise(100)
	f.flood(sized(5000, 50_000), sized(2, 20), func(ctx context.Context, caller int) error {
		_, err := f.db.Put(ctx, f.key(caller), value)
		return err
	})
}

func TestOverloadByClientsWithLargestValues(t *testing.T) {
	f, value := startFlooded(t), noise(meta.MaxValueBytes)
	clients := make([]*client.Client, sized(8, 64))
	for i := range clients {
		clients[i] = f.dial()
	}
	f.flood(len(clients), sized(1, 2), func(ctx context.Context, caller int) error {
		if _, err := clients[caller].Put(ctx, f.key(caller), value); err != nil {
			return err
		}
		_, err := clients[caller].Get(ctx, f.key(caller))
		return err
	})
}

func TestOverloadByTransactionsAcrossShards(t *testing.T) {
	f, value := startFlooded(t), noise(32<<10)
	f.flood(sized(300, 10_000), 1, func(ctx context.Context, caller int) error {
		_, err := f.db.Commit(ctx, client.Txn{Then: []client.Op{client.OpPut(f.key(2*caller), value), client.OpPut(f.key(2*caller+1), value)}})
		return err
	})
}

func TestOverloadByPlainCalls(t *testing.T) {
	for name, load := range map[string]struct{ callers, valueBytes int }{
		"many":  {sized(5000, 50_000), 100},
		"large": {sized(16, 256), meta.MaxValueBytes - 1024},
	} {
		t.Run(name, func(t *testing.T) {
			f, value := startFlooded(t), noise(load.valueBytes)
			kv := f.dialPlain(0)
			f.flood(load.callers, 1, func(ctx context.Context, caller int) error {
				_, err := kv.Put(ctx, &api.PutRequest{Key: []byte(f.key(caller)), Value: value})
				return err
			})
		})
	}
}

func TestOverloadOfAFollowerThatWasFrozen(t *testing.T) {
	f := startFlooded(t)
	f.set("failure-timeout", "1s")
	frozen := f.Nodes[0]
	frozen.Freeze()
	// Too few for a snapshot of any shard, unless at full size: the largest entries, then a great many of the smallest.
	for _, load := range []struct{ callers, calls, valueBytes int }{{8, sized(1, 160), meta.MaxValueBytes}, {500, sized(10, 1000), 1}} {
		value := noise(load.valueBytes)
		var writing sync.WaitGroup
		for caller := range load.callers {
			writing.Go(func() {
				for range load.calls {
					ctx, cancel := context.WithTimeout(t.Context(), generous)
					if _, err := f.db.Put(ctx, f.key(caller)+fmt.Sprint("/", load.valueBytes), value); err != nil {
						t.Error(err)
					}
					cancel()
				}
			})
		}
		writing.Wait()
	}
	frozen.Thaw()
	f.awaitHealthy()
	for _, shard := range f.shards() {
		f.transfer(shard, frozen)
	}
	f.ctl.ok("scan", "--count").Prints("508\n")
	f.checkMemory()
}
