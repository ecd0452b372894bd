package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/shardd/shardd/client"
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
