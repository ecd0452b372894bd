package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"path/filepath"
	"time"

	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/workload"
)

// callTimeout is the callers' deadline, far above any pause that is measured.
const callTimeout = 30 * time.Second

// trial is one row on one cluster in one round.
type trial struct {
	cluster  cluster
	duration time.Duration
	scale    float64
	// data is the dataset that the cluster was laid out for.
	data workload.Dataset
	// profiles, unless empty, begins the path of each CPU profile.
	profiles string
	// programs is the directory that holds shardd and shardctl.
	programs string
}

func newTrial(opts options, c cluster, r *row, name string) trial {
	t := trial{cluster: c, duration: cmp.Or(opts.duration, r.duration), scale: r.setup.scale(opts.scale), data: r.setup.dataset(opts.scale), programs: opts.programs}
	if opts.profiles != "" {
		t.profiles = filepath.Join(opts.profiles, name)
	}
	return t
}

// shardd is the cluster of a row that is for shardd only.
func (t trial) shardd() *sharddCluster { return t.cluster.(*sharddCluster) }

func (t trial) scaled(full int) int { return int(float64(full) * t.scale) }

// over is a few callers that put to a dataset.
func over(data workload.Dataset) workload.Workload {
	return workload.Workload{Kind: workload.Put, Data: data, Callers: fewCallers, Timeout: callTimeout}
}

func (t trial) standard(kind workload.Kind, callers int) workload.Workload {
	w := over(t.data)
	w.Kind = kind
	w.Callers = callers
	return w
}

// failure is for a healthy cluster, where any failed call makes the figures worthless.
func failure(result workload.Result) error {
	if result.Errors > 0 {
		return fmt.Errorf("%d calls failed, the first with: %w", result.Errors, result.FirstError)
	}
	return nil
}

// timed runs a step within waitLimit, and returns how many seconds it took.
func timed(ctx context.Context, step func(context.Context) error) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	began := time.Now()
	err := step(ctx)
	return time.Since(began).Seconds(), err
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (t trial) drive(ctx context.Context, w workload.Workload, store workload.Store) workload.Result {
	defer t.profile(ctx)()
	w.Duration = t.duration
	return w.Run(ctx, store)
}

func (t trial) speed(ctx context.Context, w workload.Workload, store workload.Store) ([]figure, error) {
	result := t.drive(ctx, w, store)
	if err := failure(result); err != nil {
		return nil, err
	}
	if w.Callers == 1 {
		return []figure{{median, result.Median.Seconds()}, {p99, result.P99.Seconds()}}, nil
	}
	return []figure{{rate, result.Rate()}, {p99, result.P99.Seconds()}}, nil
}

// putsLeftAlone also shows how far the cluster has split under the load.
func putsLeftAlone(ctx context.Context, t trial) ([]figure, error) {
	figures, err := calls(workload.Put, 1024)(ctx, t)
	if err != nil {
		return nil, err
	}
	shards, err := t.shardd().shardCount(ctx)
	return append(figures, figure{finalShards, shards}), err
}

func leaderKilled(ctx context.Context, t trial) ([]figure, error) {
	return t.failover(ctx, (*processes.Process).Kill)
}

func leaderFrozen(ctx context.Context, t trial) ([]figure, error) {
	return t.failover(ctx, (*processes.Process).Freeze)
}

// failover strikes a leader for good, a third of the way in. A pause that outlasts the trial is still measured in full.
func (t trial) failover(ctx context.Context, strike func(*processes.Process)) ([]figure, error) {
	leader, err := t.cluster.leader(ctx)
	if err != nil {
		return nil, err
	}
	t.profiles = "" // the victim would never deliver its own
	defer time.AfterFunc(t.duration/3, func() { strike(leader) }).Stop()
	return disturbances(t.drive(ctx, t.standard(workload.Put, fewCallers), t.cluster.resilient())), nil
}

func disturbances(result workload.Result) []figure {
	if result.Errors > 0 {
		log.Printf("the first failed call: %v", result.FirstError)
	}
	return []figure{{longestPause, result.LongestPause.Seconds()}, {failedCalls, float64(result.Errors)}}
}

// soak counts the elections that full load causes.
func soak(ctx context.Context, t trial) ([]figure, error) {
	c := t.shardd()
	before, err := c.counters(ctx)
	if err != nil {
		return nil, err
	}
	result := t.drive(ctx, t.standard(workload.Put, 1024), c.native())
	after, err := c.counters(ctx)
	figures := []figure{{elections, float64(after.elections - before.elections)}, {rate, result.Rate()}, {p99, result.P99.Seconds()}}
	return append(figures, disturbances(result)...), err
}
