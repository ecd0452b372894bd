package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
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
	if created, err = a.Found(ctx, replicas, waiting); created || err != nil {
		return created, err
	}
	if err := a.awaitLeaders(ctx, &wait{tell: waiting}); err != nil {
		return false, errNotServing(ErrUnavailable, err)
	}
	return false, nil
}

// Found is [Admin.Init], except that on a cluster that exists it returns at once, whether or not that can serve.
func (a *Admin) Found(ctx context.Context, replicas int, waiting func(reason string)) (created bool, err error) {
	if !slices.Contains([]int{1, 3, 5, 7}, replicas) {
		return false, fmt.Errorf("init: %w: %d replicas: choose 1, 3, 5 or 7", ErrInvalid, replicas)
	}
	w := &wait{tell: waiting}
	if created, err = a.awaitCluster(ctx, replicas, w); err != nil {
		return false, fmt.Errorf("init: %w", err)
	}
	if created {
		if err := a.awaitLeaders(ctx, w); err != nil {
			return true, errNotServing(ErrUnknownOutcome, err)
		}
	}
	return created, nil
}

func errNotServing(kind, cause error) error {
	return fmt.Errorf("init: %w: the cluster exists, but does not serve yet (%w); see shardctl status", kind, cause)
}

// wait passes on each new reason for waiting, unless tell is nil.
type wait struct {
	tell   func(reason string)
	reason string
}

func (w *wait) because(reason string) {
	if reason != w.reason && w.tell != nil {
		w.tell(reason)
	}
	w.reason = reason
}

// noNodeAnswered reports whether a call gave up looking for a node while its caller still has time.
func noNodeAnswered(ctx context.Context, err error) bool {
	return ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded)
}

func (a *Admin) awaitCluster(ctx context.Context, replicas int, w *wait) (created bool, err error) {
	uncertain := false
	for {
		response, err := a.conn.Init(ctx, uint32(replicas))
		uncertain = uncertain || errors.Is(err, ErrUnknownOutcome)
		switch {
		case err == nil && response.WaitingFor == "":
			return response.Created, nil
		case err == nil:
			w.because(response.WaitingFor)
		case noNodeAnswered(ctx, err):
			w.because("a node to answer: " + conn.Reason(err))
			err = nil
		}
		if err == nil && flow.Sleep(ctx, initPause) {
			continue
		}
		if ctx.Err() != nil && w.reason != "" { // What it was waiting for says more.
			err = fmt.Errorf("%w: still waiting for %s (%w)", ErrUnavailable, w.reason, ctx.Err())
		}
		if uncertain {
			err = conn.InPart(err, "the cluster may have been founded, and init is safe to repeat")
		}
		return false, err
	}
}

// awaitLeaders waits for the two shards that a cluster is founded with. It fails only if ctx ends or the client is closed.
func (a *Admin) awaitLeaders(ctx context.Context, w *wait) error {
	for _, id := range []ShardID{meta.SystemShard, meta.FirstShard} {
		for {
			// An error here may only mean that the endpoint is still to hear of its cluster.
			survey, err := a.conn.Glance(ctx, &api.SurveyRequest{Shard: uint64(id)})
			if shards := survey.GetShards(); len(shards) > 0 && shards[0].Route.GetLeader() != 0 {
				break
			}
			switch {
			case errors.Is(err, conn.ErrClosed):
				return conn.ErrClosed
			case noNodeAnswered(ctx, err):
				w.because("a node to answer: " + conn.Reason(err))
			default:
				w.because("the first shards to have leaders; see shardctl status")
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
