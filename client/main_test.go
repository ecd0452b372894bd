package client_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/devcluster"
	"github.com/shardd/shardd/shardtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start gives a cluster's client, and a context that ends a hung test with the call's own explanation.
func start(t *testing.T) (context.Context, *client.Client) {
	ctx := patient(t)
	return ctx, unbalanced(ctx, t).Client
}

// unbalanced starts a cluster whose shards stay put.
func unbalanced(ctx context.Context, t *testing.T) *shardtest.Cluster {
	cluster := shardtest.Start(t)
	check(t, cluster.Client.Admin().Set(ctx, "balance", "off"))
	return cluster
}

// exampleCluster stands in for Dial in the examples that are run.
func exampleCluster() (ctx context.Context, c *client.Client, stop func()) {
	ctx, cluster, stop := devcluster.ForExample()
	return ctx, cluster.Client, stop
}

// sharing runs tests side by side on one cluster, each in keys of its own.
func sharing(t *testing.T, tests map[string]func(*testing.T, space)) {
	ctx := patient(t)
	cluster := unbalanced(ctx, t)
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range tests {
		s := space{Client: cluster.Client, ctx: ctx, endpoints: cluster.Endpoints, prefix: name + "/"}
		check(t, s.Admin().Split(ctx, s.key("h"), s.key("p")))
		// They mostly wait, so they are not held to the number of processors as parallel tests are.
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, s) }) })
	}
}

// space is one test's part of a shared cluster: a prefix, in which shards start at "h" and "p".
type space struct {
	*client.Client
	ctx       context.Context
	endpoints []string
	prefix    string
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
	check(t, err)
	return result.Revision
}

func (s space) get(t *testing.T, name string) client.KV {
	t.Helper()
	kv, err := s.Get(s.ctx, s.key(name))
	check(t, err)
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
	check(t, err)
	same(t, "the keys", s.describe(rows), want)
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func dial(ctx context.Context, t *testing.T, endpoints ...string) *client.Client {
	c, err := client.Dial(ctx, client.Config{Endpoints: endpoints})
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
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
	check(t, err)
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
