package client_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/certs"
	"github.com/shardd/shardd/internal/devcluster"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/shardtest"
)

// TestMain wants no goroutine left over. The nodes run in this process, and memberlist's Shutdown does not interrupt a
// gossip probe, which waits out its timer. So a probe alone has that long to end, and any other goroutine must be gone at once.
func TestMain(m *testing.M) {
	const probe, longestProbe = "github.com/hashicorp/memberlist.(*Memberlist).probeNode", 8 * 3 * time.Second
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	leaked := goleak.Find(goleak.IgnoreAnyFunction(probe))
	if leaked == nil {
		deadline := time.Now().Add(longestProbe)
		for goleak.Find() != nil && time.Now().Before(deadline) {
			time.Sleep(100 * time.Millisecond)
		}
		leaked = goleak.Find()
	}
	if leaked != nil {
		log.Fatal(leaked)
	}
}

// start gives a cluster's client, and a context that ends a hung test with the call's own explanation.
func start(t *testing.T) (context.Context, *client.Client) {
	ctx := hangGuard(t)
	return ctx, unbalanced(ctx, t).Client
}

// unbalanced starts a cluster whose shards stay put.
func unbalanced(ctx context.Context, t *testing.T) *shardtest.Cluster {
	cluster := shardtest.Start(t)
	expect.NoError(t, cluster.Client.Admin().Set(ctx, "balance", "off"))
	return cluster
}

// exampleCluster stands in for Dial in the examples that are run.
func exampleCluster() (ctx context.Context, c *client.Client, stop func()) {
	ctx, cluster, stop := devcluster.ForExample()
	return ctx, cluster.Client, stop
}

// sharing runs tests side by side on one cluster of each kind, each in keys of its own, as a user who has a right to no others.
// So a call that the client makes for itself fails the test if it needs more than the user's own call does.
func sharing(t *testing.T, tests map[string]func(*testing.T, space)) {
	ctx := hangGuard(t)
	var running sync.WaitGroup
	defer running.Wait()
	for _, kind := range []string{"ordinary", "etcd"} {
		cluster := startSecure(ctx, t, kind == "etcd", slices.Collect(maps.Keys(tests))...)
		for name, test := range tests {
			s := cluster.spaceOf(ctx, t, name)
			// They mostly wait, so they are not held to the number of processors as parallel tests are.
			running.Go(func() { t.Run(kind+"/"+name, func(t *testing.T) { test(t, s) }) })
		}
	}
}

// secureCluster has TLS, and shards that stay put. Its Client is root's.
type secureCluster struct {
	*devcluster.Cluster
	certs string
	etcd  bool
}

func startSecure(ctx context.Context, t *testing.T, etcd bool, users ...string) secureCluster {
	dir := t.TempDir()
	expect.NoError(t, errorOf(certs.Create(dir, certs.Order{Users: users})))
	cluster, err := devcluster.Start(ctx, devcluster.Config{
		Nodes: 4, Data: t.TempDir(), Name: "test-" + rand.Text(), Certs: dir, Memory: 128 << 20, Etcd: etcd,
		Logger: zaptest.NewLogger(t, zaptest.Level(zap.WarnLevel)),
	})
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, cluster.Close()) })
	expect.NoError(t, cluster.Client.Admin().Set(ctx, "balance", "off"))
	return secureCluster{Cluster: cluster, certs: dir, etcd: etcd}
}

func (c secureCluster) spaceOf(ctx context.Context, t *testing.T, user string) space {
	config := client.Config{Endpoints: c.Endpoints, Certs: filepath.Join(c.certs, user)}
	s := space{root: c.Client, ctx: ctx, prefix: user + "/", config: config, etcd: c.etcd}
	expect.NoError(t, s.root.Admin().Grant(ctx, client.Grant{User: user, Right: client.RightWrite, Prefix: s.prefix}))
	expect.NoError(t, s.root.Admin().Split(ctx, s.key("h"), s.key("p")))
	s.Client = s.dial(t)
	return s
}

// space is one user's part of a shared cluster: a prefix, in which shards start at "h" and "p".
type space struct {
	*client.Client
	root   *client.Client
	ctx    context.Context
	config client.Config
	prefix string
	// etcd says that revisions come from a counter, and tell no time.
	etcd bool
}

// tooHigh is in the refusal of a revision that the cluster has not given out.
func (s space) tooHigh() string {
	if s.etcd {
		return "in the future"
	}
	return "far ahead"
}

// dial gives the user another client.
func (s space) dial(t *testing.T) *client.Client {
	c, err := client.Dial(s.ctx, s.config)
	expect.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func (s space) key(name string) string { return s.prefix + name }

func (s space) all() client.Range { return client.Prefix(s.prefix) }

// put stores one value under some names, at one revision.
func (s space) put(t *testing.T, value string, names ...string) int64 {
	t.Helper()
	var txn client.Txn
	for _, name := range names {
		txn.Then = append(txn.Then, client.OpPut(s.key(name), []byte(value)))
	}
	result, err := s.Commit(s.ctx, txn)
	expect.NoError(t, err)
	return result.Revision
}

func (s space) get(t *testing.T, name string) client.KV {
	t.Helper()
	kv, err := s.Get(s.ctx, s.key(name))
	expect.NoError(t, err)
	return kv
}

func (s space) describe(rows []client.KV) string {
	words := make([]string, len(rows))
	for i, row := range rows {
		words[i] = strings.TrimPrefix(row.Key, s.prefix) + "=" + string(row.Value)
	}
	return strings.Join(words, " ")
}

func (s space) wantAll(t *testing.T, want string, opts ...client.ReadOption) {
	t.Helper()
	rows, err := collect(s.ctx, s.Client, s.all(), opts...)
	expect.NoError(t, err)
	same(t, "the keys", s.describe(rows), want)
}

func hangGuard(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func dial(ctx context.Context, t *testing.T, endpoints ...string) *client.Client {
	c, err := client.Dial(ctx, client.Config{Endpoints: endpoints})
	expect.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

// wantError checks that an error is of one kind alone, and says some words.
func wantError(t *testing.T, err, want error, words ...string) {
	t.Helper()
	for _, kind := range []error{
		client.ErrNotFound, client.ErrConditionFailed, client.ErrTooLarge,
		client.ErrInvalid, client.ErrUnavailable, client.ErrUnknownOutcome, client.ErrCompacted,
	} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Fatalf("the error is %v, want %v", err, want)
		}
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

func wantValue(ctx context.Context, t *testing.T, c *client.Client, key, want string) {
	t.Helper()
	kv, err := c.Get(ctx, key)
	expect.NoError(t, err)
	same(t, "value of "+key, string(kv.Value), want)
}

func collect(ctx context.Context, c *client.Client, r client.Range, opts ...client.ReadOption) (rows []client.KV, err error) {
	for kv, err := range c.Scan(ctx, r, opts...) {
		if err != nil {
			return rows, err
		}
		rows = append(rows, kv)
	}
	return rows, nil
}
