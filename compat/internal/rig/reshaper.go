package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/test/processes"
)

// errNoChoice means that the cluster has no shard or node that would do.
var errNoChoice = errors.New("there is nothing to choose from")

// round is the orders that a Reshaper gives, in turn. Splits outnumber merges, so that there are always many shards.
var round = []string{"split", "transfer", "move", "split", "transfer", "merge"}

// Reshaper splits, merges and moves a store's shards, and changes their leaders. It leaves a real etcd alone.
type Reshaper struct {
	// Last describes the latest order.
	Last string

	admin  *client.Admin
	random *rand.Rand
	keys   []string
	turn   int
	done   map[string]int
}

// Reshaper returns one that splits at the given keys.
func (s *Store) Reshaper(seed uint64, keys []string) *Reshaper {
	return &Reshaper{admin: s.Admin, random: rand.New(rand.NewPCG(seed, 1)), keys: keys, done: map[string]int{}}
}

// Step gives the next order, and waits for it. A refusal is no error: what it saw can be out of date, and nodes can be down.
func (r *Reshaper) Step(ctx context.Context) error {
	if r.admin == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Generous)
	defer cancel()
	kind := round[r.turn%len(round)]
	r.turn++
	what, err := r.order(ctx, kind)
	r.Last = kind + " " + what
	refusals := []error{errNoChoice, client.ErrInvalid, client.ErrUnavailable, client.ErrUnknownOutcome}
	switch {
	case err == nil:
		r.done[kind]++
	case ctx.Err() != nil || !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }):
		return fmt.Errorf("%s: %w", r.Last, err)
	}
	return nil
}

// Run gives orders in the background, with a rest after each. stop first waits for each kind to have succeeded.
func (r *Reshaper) Run(t *testing.T, rest time.Duration) (stop func()) {
	ending, end := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for spare := 10 * len(round); spare > 0 && (flow.Sleep(ending, rest) || r.missing() != ""); {
			if ending.Err() != nil {
				spare--
			}
			if err := r.Step(t.Context()); err != nil {
				if t.Context().Err() == nil {
					t.Error(err)
				}
				return
			}
		}
	}()
	t.Cleanup(func() { <-ended })
	return func() {
		end()
		<-ended
		r.Check(t)
	}
}

// Check fails the test unless each kind of order has been carried out.
func (r *Reshaper) Check(t *testing.T) {
	t.Helper()
	if kind := r.missing(); kind != "" {
		t.Errorf("no %s succeeded", kind)
	}
	t.Logf("orders carried out: %v", r.done)
}

// missing names a kind of order that has yet to succeed.
func (r *Reshaper) missing() string {
	for _, kind := range round {
		if r.admin != nil && r.done[kind] == 0 {
			return kind
		}
	}
	return ""
}

// order chooses only what would change something.
func (r *Reshaper) order(ctx context.Context, kind string) (what string, err error) {
	if kind == "split" || kind == "merge" {
		return r.changeBoundary(ctx, kind == "split")
	}
	shard, err := r.pickShard(ctx)
	if err != nil {
		return "", err
	}
	if kind == "transfer" {
		followers := slices.DeleteFunc(shard.Replicas, func(id client.NodeID) bool { return id == shard.Leader })
		if len(followers) == 0 {
			return "", errNoChoice
		}
		to := followers[r.random.IntN(len(followers))]
		return fmt.Sprintf("of shard %d to %v", shard.ID, to), r.admin.Transfer(ctx, shard.ID, to)
	}
	nodes, err := r.admin.Nodes(ctx)
	i := slices.IndexFunc(nodes, func(n client.Node) bool { return n.State == client.NodeLive && !slices.Contains(shard.Replicas, n.ID) })
	if i < 0 {
		return "", cmp.Or(err, errNoChoice)
	}
	from := shard.Replicas[r.random.IntN(len(shard.Replicas))]
	return fmt.Sprintf("of shard %d from %v to %v", shard.ID, from, nodes[i].ID), r.admin.Move(ctx, shard.ID, from, nodes[i].ID)
}

// changeBoundary adds a boundary at one of the keys, or removes one from there.
func (r *Reshaper) changeBoundary(ctx context.Context, add bool) (what string, err error) {
	shards, err := r.admin.Shards(ctx)
	keys := slices.DeleteFunc(slices.Clone(r.keys), func(key string) bool {
		return add == slices.ContainsFunc(shards, func(shard client.Shard) bool { return shard.Range.Start == key })
	})
	if err != nil || len(keys) == 0 {
		return "", cmp.Or(err, errNoChoice)
	}
	key := keys[r.random.IntN(len(keys))]
	what = fmt.Sprintf("at %q", key)
	if add {
		return what, r.admin.Split(ctx, key)
	}
	return what, r.admin.Merge(ctx, key)
}

// pickShard sometimes picks one of the cluster's own, since those hold the counter and the leases.
func (r *Reshaper) pickShard(ctx context.Context) (client.Shard, error) {
	if r.random.IntN(4) > 0 {
		return processes.Locate(ctx, r.admin, r.keys[r.random.IntN(len(r.keys))])
	}
	shards, err := r.admin.SystemShards(ctx)
	shards = slices.DeleteFunc(shards, func(shard client.Shard) bool { return len(shard.Replicas) == 0 })
	if len(shards) == 0 {
		return client.Shard{}, cmp.Or(err, errNoChoice)
	}
	return shards[r.random.IntN(len(shards))], nil
}
