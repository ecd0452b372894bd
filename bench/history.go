package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

const (
	deletedKeys = 1_000_000
	headReads   = 201
)

var (
	putsKept      = metric{"rate, against the first 30 s", factor}
	scansKept     = metric{"scans, against fresh", factor}
	getsKept      = metric{"gets, against fresh", factor}
	forwardsCost  = metric{"forwards, against none", factor}
	backwardsCost = metric{"backwards, against none", factor}
	expiryGrowth  = metric{"time for each, against a quarter as many", factor}
)

var historyRows = []*row{
	{
		name: "ten-minutes", title: "put for 10 minutes, default settings; the last minute", setup: &setup{loaded: true}, duration: 10 * time.Minute,
		measure: longPuts,
		targets: []target{
			atLeast(rate, 6.5, ofEtcd), atLeast(putsKept, 0.8, absolute), atMost(longestPause, 0.150, absolute),
			atLeast(scansKept, 0.75, absolute), atLeast(getsKept, 0.75, absolute),
		},
		baseline: fullSpeed, sharddOnly: true, once: true,
	},
	{
		name: "beside-deleted", title: "Limit(1) beside 1 million deleted keys, one shard", setup: emptyCluster(1),
		measure: besideDeleted, targets: []target{atMost(forwardsCost, 2, absolute), atMost(backwardsCost, 2, absolute)},
		sharddOnly: true,
	},
	{
		name: "expire-at-once", title: "1 million keys expire at once", setup: &setup{},
		measure: expireAtOnce, targets: []target{atMost(expiryGrowth, 1.5, absolute)},
		sharddOnly: true,
	},
}

// longPuts overwrites the same keys at full speed, and reads them before and straight after. In a short trial, the first
// 30 s and the last minute are each a third of it.
func longPuts(ctx context.Context, t trial) ([]figure, error) {
	var failed error
	run := func(kind workload.Kind, callers int, d time.Duration) workload.Result {
		w := t.standard(kind, callers)
		w.Duration = d
		result := w.Run(ctx, t.cluster.native())
		failed = errors.Join(failed, failure(result))
		return result
	}
	reads := func() (scans, gets float64) {
		return run(workload.Scan, 64, medium).Rate(), run(workload.Get, 1024, medium).Rate()
	}
	freshScans, freshGets := reads()
	opening, closing := min(30*time.Second, t.duration/3), min(time.Minute, t.duration/3)
	endProfile := t.profile(ctx)
	first := run(workload.Put, 1024, opening)
	middle := run(workload.Put, 1024, t.duration-opening-closing)
	last := run(workload.Put, 1024, closing)
	scans, gets := reads()
	endProfile()
	shards, err := t.shardd().shardCount(ctx)
	return []figure{
		{rate, last.Rate()}, {metric{"rate, first 30 s", perSecond}, first.Rate()}, {putsKept, last.Rate() / first.Rate()},
		{longestPause, max(first.LongestPause, middle.LongestPause, last.LongestPause).Seconds()},
		{metric{"scans, fresh", perSecond}, freshScans}, {scansKept, scans / freshScans},
		{metric{"gets, fresh", perSecond}, freshGets}, {getsKept, gets / freshGets},
		{finalShards, shards},
	}, errors.Join(failed, err)
}

// besideDeleted finds the one live key of a queue, from the far end of the deleted ones, and that of a queue that has none.
func besideDeleted(ctx context.Context, t trial) (figures []figure, err error) {
	c, data := t.shardd(), sized(t.scaled(deletedKeys))
	data.Prefix = "bench/used/job/"
	for _, key := range []string{"bench/fresh/a", "bench/fresh/z", "bench/used/a", "bench/used/z"} {
		if _, err := c.db.Put(ctx, key, []byte("job")); err != nil {
			return nil, err
		}
	}
	if err := over(data).Fill(ctx, workload.Client{Client: c.db}, nil); err != nil {
		return nil, err
	}
	if _, err := c.db.DeleteRange(ctx, client.Prefix(data.Prefix)); err != nil {
		return nil, err
	}
	for _, way := range []struct {
		name     string
		cost     metric
		from, to string
		opts     []client.ReadOption
	}{
		{"forwards", forwardsCost, "b", "~", []client.ReadOption{client.Limit(1)}},
		{"backwards", backwardsCost, "a", "y", []client.ReadOption{client.Limit(1), client.Reverse()}},
	} {
		times := map[string][]float64{}
		for range headReads {
			for _, queue := range []string{"bench/used/", "bench/fresh/"} {
				took, err := timed(ctx, func(ctx context.Context) error {
					return c.findOne(ctx, client.Range{Start: queue + way.from, End: queue + way.to}, way.opts)
				})
				if err != nil {
					return nil, err
				}
				times[queue] = append(times[queue], took)
			}
		}
		used := times["bench/used/"]
		figures = append(figures, figure{metric{way.name + ", first", seconds}, used[0]})
		figures = append(figures, figure{metric{way.name + ", median", seconds}, medianOf(used)})
		figures = append(figures, figure{way.cost, medianOf(used) / medianOf(times["bench/fresh/"])})
	}
	return figures, nil
}

func (c *sharddCluster) findOne(ctx context.Context, keys client.Range, opts []client.ReadOption) error {
	for _, err := range c.db.Scan(ctx, keys, opts...) {
		return err
	}
	return fmt.Errorf("%w: %v has no key", workload.ErrWrongData, keys)
}

// expireAtOnce has keys expire together, a quarter of them first, and times how long each lot takes to go.
func expireAtOnce(ctx context.Context, t trial) (figures []figure, err error) {
	var each []float64
	for _, keys := range []int{expiringKeys / 4, expiringKeys} {
		data := sized(t.scaled(keys))
		data.Prefix = fmt.Sprintf("bench/%d/", keys)
		took, err := t.shardd().expireTogether(ctx, data)
		if err != nil {
			return nil, err
		}
		each = append(each, took/float64(data.Keys))
		figures = append(figures, figure{metric{number.format(float64(data.Keys)) + " keys, gone after", seconds}, took})
	}
	return append(figures, figure{expiryGrowth, each[1] / each[0]}), nil
}

// expireTogether returns the seconds from the keys' time until the last has gone.
func (c *sharddCluster) expireTogether(ctx context.Context, data workload.Dataset) (float64, error) {
	due := time.Now().Add(minTTL + 2*expiryLead*time.Duration(data.Keys)/expiringKeys)
	err := over(data).Fill(ctx, workload.Client{Client: c.db}, func(int) []client.WriteOption {
		return []client.WriteOption{client.TTL(max(time.Until(due), minTTL))}
	})
	if err != nil {
		return 0, err
	}
	sleep(ctx, time.Until(due))
	return timed(ctx, func(ctx context.Context) error {
		for {
			if err := c.checkEmpty(ctx, data, client.Limit(1)); !errors.Is(err, workload.ErrWrongData) {
				return err
			}
			sleep(ctx, 50*time.Millisecond)
		}
	})
}
