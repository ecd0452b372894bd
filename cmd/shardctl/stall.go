package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/flow"
)

var errStalled = errors.New("no progress")

// watched ends a long job that goes for --timeout without progress. The job resets the timer whenever it makes some.
func (a *app) watched(ctx context.Context, work func(ctx context.Context, stall *time.Timer) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(a.timeout, func() { cancel(errStalled) })
	defer stall.Stop()
	err := work(ctx, stall)
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return stalled{err, a.timeout}
	}
	return err
}

// stalled is the error of a job that was cancelled for making no progress.
type stalled struct {
	error
	limit time.Duration
}

func (s stalled) Error() string {
	return withoutContexts(s.error.Error(), fmt.Sprintf("no progress for %v, the --timeout", s.limit))
}

func (s stalled) Unwrap() error { return s.error }

// tracked runs a job that reports its progress. --timeout bounds only its waits for the cluster.
func (a *app) tracked(work func(context.Context, *client.Admin, func(client.Progress)) error) error {
	return a.job(func(ctx context.Context, db *client.Client) error {
		shown := startProgress(string(client.StagePreparing))
		defer shown.finish()
		return a.watched(ctx, func(ctx context.Context, stall *time.Timer) error {
			return work(ctx, db.Admin(), func(p client.Progress) {
				if stall.Stop(); p.Stage.NeedsCluster() {
					stall.Reset(a.timeout)
				}
				shown.set(describeProgress(p))
			})
		})
	})
}

// resetWhileLed lets a change take any time while the shards that it concerns have leaders to drive it.
func (a *app) resetWhileLed(ctx context.Context, stall *time.Timer, ask func(context.Context) ([]client.Shard, error), concerns func(client.Shard) bool) {
	for flow.Sleep(ctx, a.timeout/4) {
		shards, _ := ask(ctx) // no answer is no sign of a leader
		shards = slices.DeleteFunc(shards, func(s client.Shard) bool { return !concerns(s) })
		if len(shards) > 0 && !slices.ContainsFunc(shards, func(s client.Shard) bool { return s.Leader == 0 }) {
			stall.Reset(a.timeout)
		}
	}
}
