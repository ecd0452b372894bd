package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

const (
	watcherCount = 10_000
	// keysPerPrefix is the keys that differ only in their last digit.
	keysPerPrefix = 10
	stalledStep   = 10
)

var rateKept = metric{"rate, with against without", factor}

// manyWatchers measures without watchers both before and after, since a cluster's rate drifts as it fills.
func manyWatchers(ctx context.Context, t trial) ([]figure, error) {
	c, w := t.shardd(), t.standard(workload.Put, 1024)
	w.Data = sized(t.scaled(watcherCount) * keysPerPrefix)
	w.Duration = t.duration
	if err := c.fill(ctx, w.Data); err != nil {
		return nil, err
	}
	before := w.Run(ctx, c.tallying(w.Data, keysPerPrefix))
	with, lag, err := t.watched(ctx, w)
	if err != nil {
		return nil, err
	}
	after := w.Run(ctx, c.tallying(w.Data, keysPerPrefix))
	return []figure{
		{metric{"rate before", perSecond}, before.Rate()},
		{metric{"rate with watchers", perSecond}, with.Rate()},
		{metric{"rate after", perSecond}, after.Rate()},
		{rateKept, 2 * with.Rate() / (before.Rate() + after.Rate())},
		{metric{"watchers done after a further", seconds}, lag.Seconds()},
	}, errors.Join(failure(before), failure(with), failure(after))
}

// watched runs a workload while another client has a watcher on each prefix. Some read nothing until it is over, and all
// must then have every put. Lag is how long that takes.
func (t trial) watched(ctx context.Context, w workload.Workload) (result workload.Result, lag time.Duration, err error) {
	c := t.shardd()
	db, err := c.dial(ctx)
	if err != nil {
		return result, 0, err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(ctx, t.duration+waitLimit)
	defer cancel()
	watchers, ctx := errgroup.WithContext(ctx)
	stall, endStall := context.WithCancel(ctx)
	defer endStall()

	store := c.tallying(w.Data, keysPerPrefix)
	var establishing sync.WaitGroup
	for i := range store.tallies {
		first := w.Data.Key(i * keysPerPrefix)
		f := &follower{keys: client.Prefix(first[:len(first)-1])}
		establishing.Add(1)
		established := sync.OnceFunc(establishing.Done)
		watchers.Go(func() error {
			defer established()
			err := f.follow(ctx, db, func() bool {
				established()
				if i%stalledStep == 0 {
					<-stall.Done()
				}
				return true
			})
			if err != nil {
				return err
			}
			return f.check(&store.tallies[i])
		})
	}
	establishing.Wait()
	sleep(ctx, watchWarmUp)

	result = t.drive(ctx, w, store)
	ended := time.Now()
	endStall()
	watchers.Go(func() error {
		var ends client.Txn
		for i := range store.tallies {
			ends.Then = append(ends.Then, client.OpDelete(w.Data.Key(i*keysPerPrefix)))
		}
		_, err := c.db.Commit(ctx, ends)
		return err
	})
	err = watchers.Wait()
	return result, time.Since(ended), err
}

// resume has a watcher lose its client, and come back with another. The load goes on until it has made up for the gap.
func resume(ctx context.Context, t trial) ([]figure, error) {
	c, w := t.shardd(), t.standard(workload.Put, 1024)
	ctx, cancel := context.WithTimeout(ctx, t.duration+waitLimit)
	defer cancel()
	store, f := c.tallying(w.Data, w.Data.Keys), &follower{keys: client.Prefix(w.Data.Prefix)}
	written := &store.tallies[0]
	connect := func(goOn func() bool) error {
		db, err := c.dial(ctx)
		if err != nil {
			return err
		}
		defer db.Close()
		return f.follow(ctx, db, goOn)
	}
	// The key is there to be deleted at the end.
	var err error
	f.cursor, err = c.db.Put(ctx, w.Data.Prefix, nil)
	if err != nil {
		return nil, err
	}

	var missed int64
	var took time.Duration
	result, err := w.During(ctx, store, func() error {
		if err := connect(func() bool { return f.seen.puts.Load() < int64(w.Callers) }); err != nil {
			return err
		}
		sleep(ctx, t.duration)
		defer t.profile(ctx)()
		goal, resumed := written.puts.Load(), time.Now()
		missed = goal - f.seen.puts.Load()
		defer func() { took = time.Since(resumed) }()
		return connect(func() bool { return f.seen.puts.Load() < goal })
	})
	err = errors.Join(err, failure(result))
	if err != nil {
		return nil, err
	}
	if _, err := c.db.Delete(ctx, w.Data.Prefix); err != nil {
		return nil, err
	}
	ended := time.Now()
	if err := connect(func() bool { return true }); err != nil {
		return nil, err
	}
	return []figure{
		{metric{"rate of puts", perSecond}, result.Rate()},
		{metric{"events in the gap", number}, float64(missed)},
		{metric{"time to get them, under load", seconds}, took.Seconds()},
		{metric{"rate of events", perSecond}, float64(missed) / took.Seconds()},
		{metric{"time for the rest, without load", seconds}, time.Since(ended).Seconds()},
	}, f.check(written)
}
