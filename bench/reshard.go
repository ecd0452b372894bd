package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/workload"
)

const (
	splitKeys  = 400_000
	splitCount = 8
)

var (
	worstSplitPause = metric{"longest pause, worst split", seconds}
	idleMoveSpeed   = metric{"speed when idle", bytesPerSecond}
	moveSlowdown    = metric{"p99, during against before", factor}

	moveTargets = []target{atLeast(idleMoveSpeed, 100e6, absolute), atMost(moveSlowdown, 2, absolute)}
)

// during runs callers for as long as an event takes.
func (c *sharddCluster) during(ctx context.Context, w workload.Workload, event func(context.Context) error) (workload.Result, error) {
	result, err := w.During(ctx, c.native(), func() error {
		_, err := timed(ctx, event)
		return err
	})
	return result, errors.Join(err, failure(result))
}

// lasting is an event in which nothing happens.
func lasting(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		sleep(ctx, d)
		return nil
	}
}

// splitPause alternates stretches of equal length with and without a split, so that both get the same noise.
func splitPause(ctx context.Context, t trial) ([]figure, error) {
	c, w, stretch := t.shardd(), over(sized(t.scaled(splitKeys))), t.duration/(2*splitCount)
	if err := w.Load(ctx, c.native()); err != nil {
		return nil, err
	}
	defer t.profile(ctx)()
	var with, without []float64
	for _, key := range w.Data.Boundaries(splitCount + 1) {
		calm, calmErr := c.during(ctx, w, lasting(stretch))
		split, splitErr := c.during(ctx, w, func(ctx context.Context) error {
			sleep(ctx, stretch/4)
			defer sleep(ctx, stretch*3/4)
			return c.db.Admin().Split(ctx, key)
		})
		if err := errors.Join(calmErr, splitErr); err != nil {
			return nil, err
		}
		with, without = append(with, split.LongestPause.Seconds()), append(without, calm.LongestPause.Seconds())
	}
	return []figure{
		{worstSplitPause, slices.Max(with)},
		{metric{"longest pause, worst stretch without", seconds}, slices.Max(without)},
		{metric{"longest pause, median split", seconds}, medianOf(with)},
		{metric{"longest pause, median stretch without", seconds}, medianOf(without)},
	}, w.Data.Verify(ctx, c.native(), 1)
}

// move takes a follower's replica to the spare node, first when idle and then under load.
func move(keys, valueBytes int) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		c, w := t.shardd(), over(workload.Standard())
		w.Data.Keys = t.scaled(keys)
		w.Data.ValueBytes = valueBytes
		if err := w.Load(ctx, c.native()); err != nil {
			return nil, err
		}
		sleep(ctx, settleTime)
		shard, err := c.locate(ctx, w.Data.Key(0))
		if err != nil {
			return nil, err
		}
		defer t.profile(ctx)()
		took, err := timed(ctx, c.moveFollower)
		if err != nil {
			return nil, err
		}
		before, beforeErr := c.during(ctx, w, lasting(t.duration))
		during, duringErr := c.during(ctx, w, c.moveFollower)
		return []figure{
			{metric{"size", bytes}, float64(shard.Bytes)},
			{idleMoveSpeed, float64(shard.Bytes) / took},
			{metric{"time under load", seconds}, during.Elapsed.Seconds()},
			{metric{"p99 before", seconds}, before.P99.Seconds()},
			{metric{"p99 during", seconds}, during.P99.Seconds()},
			{moveSlowdown, during.P99.Seconds() / before.P99.Seconds()},
			{longestPause, during.LongestPause.Seconds()},
		}, errors.Join(beforeErr, duringErr)
	}
}

func (c *sharddCluster) moveFollower(ctx context.Context) error {
	shard, err := c.locate(ctx, workload.Standard().Key(0))
	if err != nil {
		return err
	}
	follower, outsider := c.Roles(shard)
	return c.db.Admin().Move(ctx, shard.ID, follower.ID, outsider.ID)
}
