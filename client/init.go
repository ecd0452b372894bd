package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// initPause is the time between two polls of an Init that has to wait.
const initPause = 25 * time.Millisecond

// InitOption chooses the kind of cluster that [Admin.Init] founds. The choice is for good, so Init fails with ErrInvalid if
// a cluster of another kind exists.
type InitOption func(*api.InitRequest)

// ServeEtcd says whether the cluster also serves etcd's v3 API. If so, its revisions come from one counter.
func ServeEtcd(serve bool) InitOption { return func(request *api.InitRequest) { request.Etcd = serve } }

// Init founds a cluster whose shards have 1, 3, 5 or 7 replicas, and returns once it can serve. On a cluster that
// exists it changes nothing, and created is false.
//
// It waits until that many nodes have found each other. Unless waiting is nil, it is told each new reason for the wait.
func (a *Admin) Init(ctx context.Context, replicas int, waiting func(reason string), options ...InitOption) (created bool, err error) {
	created, err = a.Found(ctx, replicas, waiting, options...)
	if created || err != nil {
		return created, err
	}
	if err := a.awaitLeaders(ctx, &waitReporter{tell: waiting}); err != nil {
		return false, errNotServing(ErrUnavailable, err)
	}
	return false, nil
}

// Found is [Admin.Init], except that on a cluster that exists it returns at once, whether or not that can serve.
func (a *Admin) Found(ctx context.Context, replicas int, waiting func(reason string), options ...InitOption) (created bool, err error) {
	if !kv.ValidReplicaCount(replicas) {
		return false, fmt.Errorf("init: %w: %d replicas: choose 1, 3, 5 or 7", ErrInvalid, replicas)
	}
	request := &api.InitRequest{Replicas: uint32(replicas)}
	for _, choose := range options {
		choose(request)
	}
	w := &waitReporter{tell: waiting}
	created, err = a.awaitCluster(ctx, request, w)
	if err != nil {
		return false, fmt.Errorf("init: %w", err)
	}
	if created {
		if err := a.awaitLeaders(ctx, w); err != nil {
			return true, errNotServing(ErrUnknownOutcome, err)
		}
	}
	return created, nil
}

// errNotServing is the error of an Init whose cluster exists, but whose first shards were not seen to have leaders.
func errNotServing(kind, cause error) error {
	if errors.Is(cause, ErrPermission) && errors.Is(kind, ErrUnavailable) {
		return fmt.Errorf("init: %w", cause)
	}
	return fmt.Errorf("init: %w: the cluster exists, but does not serve yet (%w); see shardctl status", kind, cause)
}

// waitReporter passes on each new reason for waiting, unless tell is nil.
type waitReporter struct {
	tell   func(reason string)
	reason string
}

func (w *waitReporter) waitingFor(reason string) {
	if reason != w.reason && w.tell != nil {
		w.tell(reason)
	}
	w.reason = reason
}

// noNodeAnswered reports whether a call gave up looking for a node while its caller still has time.
func noNodeAnswered(ctx context.Context, err error) bool {
	return ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded)
}

// awaitCluster repeats the Init call until the cluster exists, and reports whether the last call has founded it.
func (a *Admin) awaitCluster(ctx context.Context, request *api.InitRequest, w *waitReporter) (created bool, err error) {
	uncertain := false
	expired, err := kv.Retry(ctx, func() (time.Duration, error) {
		response, err := a.conn.Admin.Init(ctx, request)
		uncertain = uncertain || errors.Is(err, ErrUnknownOutcome)
		switch {
		case err == nil && response.WaitingFor != "":
			w.waitingFor(response.WaitingFor)
		case noNodeAnswered(ctx, err):
			w.waitingFor("a node to answer: " + kv.Reason(err))
		default:
			created = response.GetCreated()
			return kv.Stop, err
		}
		return initPause, nil
	})
	if expired || err != nil && ctx.Err() != nil && w.reason != "" { // The reason for the wait says more than the last error.
		err = fmt.Errorf("%w: still waiting for %s (%w)", ErrUnavailable, w.reason, ctx.Err())
	}
	if err != nil && uncertain {
		err = kv.AsUnknownOutcome(err, "the cluster may have been founded, and init is safe to repeat")
	}
	return created, err
}

// awaitLeaders waits until the two shards that a cluster is founded with have leaders. It fails only if ctx ends, the
// client is closed or its user is denied. Any other error may only mean that the endpoint has yet to hear of its cluster.
func (a *Admin) awaitLeaders(ctx context.Context, w *waitReporter) error {
	for _, id := range []ShardID{meta.SystemShard, meta.FirstShard} {
		expired, err := kv.Retry(ctx, func() (time.Duration, error) {
			survey, err := a.conn.Admin.PollSurvey(ctx, &api.SurveyRequest{Shard: uint64(id)})
			switch shards := survey.GetShards(); {
			case len(shards) > 0 && shards[0].Route.GetLeader() != 0:
				return kv.Stop, nil
			case errors.Is(err, kv.ErrClosed):
				return kv.Stop, kv.ErrClosed
			case errors.Is(err, ErrPermission):
				return kv.Stop, err
			case noNodeAnswered(ctx, err):
				w.waitingFor("a node to answer: " + kv.Reason(err))
			default:
				w.waitingFor("the first shards to have leaders; see shardctl status")
			}
			return initPause, nil
		})
		if expired {
			return ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
