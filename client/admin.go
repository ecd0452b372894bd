package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/conn"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
)

// initPause separates the questions of an Init that has to wait.
const initPause = 25 * time.Millisecond

// Admin inspects and changes the cluster itself, as shardctl does. Any one live node can answer its questions.
type Admin struct{ conn *conn.Conn }

// Admin returns the administrative side of the client. It works until the client is closed.
func (c *Client) Admin() *Admin { return &Admin{conn: c.conn} }

// Init founds a cluster whose shards have 1, 3, 5 or 7 replicas, and returns once it can serve. On a cluster that
// exists it changes nothing, and created is false.
//
// It waits until that many nodes have found each other. Unless waiting is nil, it is told each new reason for the wait.
func (a *Admin) Init(ctx context.Context, replicas int, waiting func(reason string)) (created bool, err error) {
	if !slices.Contains([]int{1, 3, 5, 7}, replicas) {
		return false, fmt.Errorf("init: %w: %d replicas: choose 1, 3, 5 or 7", ErrInvalid, replicas)
	}
	if created, err = a.found(ctx, replicas, waiting); err != nil {
		return false, fmt.Errorf("init: %w", err)
	}
	if err := a.awaitLeaders(ctx); err != nil {
		kind := ErrUnavailable
		if created {
			kind = ErrUnknownOutcome
		}
		return created, fmt.Errorf("init: %w: the cluster exists, but does not serve yet (%w); see shardctl status", kind, err)
	}
	return created, nil
}

func (a *Admin) found(ctx context.Context, replicas int, waiting func(reason string)) (created bool, err error) {
	var reason string
	for ctx.Err() == nil || reason == "" {
		response, err := a.conn.Init(ctx, uint32(replicas))
		switch {
		case err != nil && (ctx.Err() == nil || reason == ""):
			return false, err
		case err != nil: // What it was waiting for says more.
		case response.WaitingFor == "":
			return response.Created, nil
		case response.WaitingFor != reason:
			if reason = response.WaitingFor; waiting != nil {
				waiting(reason)
			}
		}
		flow.Sleep(ctx, initPause)
	}
	return false, fmt.Errorf("%w: still waiting for %s (%w)", ErrUnavailable, reason, ctx.Err())
}

// awaitLeaders waits for the two shards that a cluster is founded with. It fails only if ctx ends or the client is closed.
func (a *Admin) awaitLeaders(ctx context.Context) error {
	for _, id := range []ShardID{meta.SystemShard, meta.FirstShard} {
		for {
			// An error here may only mean that the endpoint is still to hear of its cluster.
			view, err := a.view(ctx, id)
			if err == nil && view.led() {
				break
			}
			if errors.Is(err, conn.ErrClosed) {
				return conn.ErrClosed
			}
			if !flow.Sleep(ctx, initPause) {
				return ctx.Err()
			}
		}
	}
	return nil
}

// Split makes each key the start of a shard. The keys may come in any order, and one that starts a shard already is no
// error, so a Split that failed is safe to repeat. No data is copied, and calls go on meanwhile.
// The boundaries stay until [Admin.Merge] removes them.
func (a *Admin) Split(ctx context.Context, keys ...string) error { return a.conn.Split(ctx, keys) }

// Move takes a shard's replica from one node to another, and returns when that is done. The new replica catches up
// before it replaces the old one, so the shard serves throughout. A move that has begun goes on if ctx ends.
//
// Except to repair it, the cluster then leaves the shard where it is for an hour.
//
// It is [ErrInvalid] unless from has a replica and to has none and is not leaving, and [ErrUnavailable] if to is down.
func (a *Admin) Move(ctx context.Context, shard ShardID, from, to NodeID) error {
	view, err := a.view(ctx, shard)
	if err == nil {
		err = view.checkMove(from, to)
	}
	if err == nil {
		err = a.conn.Move(ctx, view.shard, from, to)
	}
	if err != nil {
		return fmt.Errorf("move shard %d from %v to %v: %w", shard, from, to, err)
	}
	return nil
}

// Transfer makes a node the leader of a shard, and returns once it leads.
//
// It is [ErrInvalid] unless the node has a replica, and [ErrUnavailable] if it is down.
func (a *Admin) Transfer(ctx context.Context, shard ShardID, to NodeID) error {
	view, err := a.view(ctx, shard)
	if err == nil {
		err = view.checkTransfer(to)
	}
	if err == nil {
		err = a.conn.Transfer(ctx, view.shard, to)
	}
	if err != nil {
		return fmt.Errorf("transfer shard %d to %v: %w", shard, to, err)
	}
	return nil
}
