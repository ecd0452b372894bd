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

// errStalled is the cause with which withStallTimer cancels a job.
var errStalled = errors.New("no progress")

// withStallTimer runs a long job, and cancels it if it goes for --timeout without progress. The job resets the timer
// whenever it makes some.
func (a *app) withStallTimer(ctx context.Context, work func(ctx context.Context, stall *flow.StallTimer) error) error {
	ctx, stall := flow.WithStallTimer(ctx, a.timeout, errStalled)
	defer stall.Close()
	err := work(ctx, stall)
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return stallError{err, a.timeout}
	}
	return err
}

// stallError is the error of a job that was cancelled for making no progress.
type stallError struct {
	error
	limit time.Duration
}

func (s stallError) Error() string {
	return withoutContexts(s.error.Error(), fmt.Sprintf("no progress for %v, the --timeout", s.limit))
}

func (s stallError) Unwrap() error { return s.error }

// jobWithProgress runs a backup, a restore or an import, and shows the progress that it reports. --timeout bounds only its
// waits for the cluster, and not its work on local files.
func (a *app) jobWithProgress(work func(context.Context, *client.Admin, func(client.Progress)) error) error {
	return a.job(func(ctx context.Context, db *client.Client) error {
		shown := startProgress(string(client.StagePreparing))
		defer shown.finish()
		return a.withStallTimer(ctx, func(ctx context.Context, stall *flow.StallTimer) error {
			return work(ctx, db.Admin(), func(p client.Progress) {
				stall.Pause()
				if p.Stage.NeedsCluster() {
					stall.Reset(a.timeout)
				}
				shown.set(describeProgress(p))
			})
		})
	})
}

// resetWhileLed keeps resetting the stall timer while every shard that a change concerns has a leader. A move, a merge or
// a check reports little progress, and may take any time as long as there are leaders to drive it.
func (a *app) resetWhileLed(
	ctx context.Context, stall *flow.StallTimer, ask func(context.Context) ([]client.Shard, error), concerns func(client.Shard) bool,
) {
	for flow.Sleep(ctx, a.timeout/4) {
		shards, _ := ask(ctx) // no answer is no sign of a leader
		shards = slices.DeleteFunc(shards, func(s client.Shard) bool { return !concerns(s) })
		if len(shards) > 0 && !slices.ContainsFunc(shards, func(s client.Shard) bool { return s.Leader == 0 }) {
			stall.Reset(a.timeout)
		}
	}
}
