package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// initPause separates the questions of an Init that has to wait.
const initPause = 25 * time.Millisecond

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
	if errors.Is(cause, ErrPermission) && errors.Is(kind, ErrUnavailable) {
		return fmt.Errorf("init: %w", cause)
	}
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
			w.because("a node to answer: " + kv.Reason(err))
			err = nil
		}
		if err == nil && flow.Sleep(ctx, initPause) {
			continue
		}
		if ctx.Err() != nil && w.reason != "" { // What it was waiting for says more.
			err = fmt.Errorf("%w: still waiting for %s (%w)", ErrUnavailable, w.reason, ctx.Err())
		}
		if uncertain {
			err = kv.InPart(err, "the cluster may have been founded, and init is safe to repeat")
		}
		return false, err
	}
}

// awaitLeaders waits for the two shards that a cluster is founded with. It fails only if ctx ends, the client is closed or its user is denied.
func (a *Admin) awaitLeaders(ctx context.Context, w *wait) error {
	for _, id := range []ShardID{meta.SystemShard, meta.FirstShard} {
		for {
			// An error here may only mean that the endpoint is still to hear of its cluster.
			survey, err := a.conn.Glance(ctx, &api.SurveyRequest{Shard: uint64(id)})
			if shards := survey.GetShards(); len(shards) > 0 && shards[0].Route.GetLeader() != 0 {
				break
			}
			switch {
			case errors.Is(err, kv.ErrClosed):
				return kv.ErrClosed
			case errors.Is(err, ErrPermission):
				return err
			case noNodeAnswered(ctx, err):
				w.because("a node to answer: " + kv.Reason(err))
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
