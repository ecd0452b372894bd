package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

const (
	expiringKeys = 1_000_000
	// expiryLead is allowed for writing them. A key that is written past its time gets minTTL.
	expiryLead = 15 * time.Second
	minTTL     = time.Second
)

var (
	earlyKeys     = metric{"keys gone early", count}
	worstLateness = metric{"lateness, worst", seconds}
)

// expiry deals the times out to the keys at random, evenly over the trial's duration.
func expiry(ctx context.Context, t trial) ([]figure, error) {
	c, data := t.shardd(), sized(t.scaled(expiringKeys))
	ctx, cancel := context.WithTimeout(ctx, t.duration+waitLimit)
	defer cancel()
	empty, err := c.db.Revision(ctx, client.Prefix(data.Prefix))
	if err != nil {
		return nil, err
	}
	turns, began := rand.Perm(data.Keys), time.Now()
	first, interval := began.Add(time.Duration(t.scaled(int(expiryLead)))), t.duration/time.Duration(data.Keys)
	var loadTime time.Duration
	lives := lifetimes{data: data, expires: make([]time.Time, data.Keys)}
	both, running := errgroup.WithContext(ctx)
	both.Go(func() error { return lives.watch(running, c.db, empty) })
	both.Go(func() error {
		err := over(data).Fill(running, workload.Client{Client: c.db}, func(number int) []client.WriteOption {
			return []client.WriteOption{client.TTL(max(time.Until(first.Add(time.Duration(turns[number])*interval)), minTTL))}
		})
		loadTime = time.Since(began)
		t.profile(running)()
		return err
	})
	if err := both.Wait(); err != nil {
		return nil, err
	}
	shards, err := c.shardCount(ctx)
	return []figure{
		{metric{"time to write them", seconds}, loadTime.Seconds()},
		{metric{"first time to last", seconds}, lives.last.Sub(lives.first).Seconds()},
		{earlyKeys, float64(lives.early)},
		{metric{"lateness, least", seconds}, slices.Min(lives.lateness)},
		{metric{"lateness, median", seconds}, medianOf(lives.lateness)},
		{worstLateness, slices.Max(lives.lateness)},
		{metric{"lateness by revision, worst", seconds}, lives.slowest.Seconds()},
		{finalShards, shards},
	}, errors.Join(err, c.checkEmpty(ctx, data))
}

// lifetimes is what a watcher sees of keys that expire. It shares the nodes' clock, as they are on one machine.
type lifetimes struct {
	data workload.Dataset
	// expires has the time of each key that exists.
	expires     []time.Time
	first, last time.Time
	// lateness is the seconds from a key's time until the watcher had its deletion.
	lateness []float64
	// slowest is the most from a key's time to the revision of its deletion, which leaves the watch's delay out.
	slowest time.Duration
	early   int
}

func (l *lifetimes) watch(ctx context.Context, db *client.Client, after int64) error {
	for change, err := range db.Watch(ctx, client.Prefix(l.data.Prefix), after) {
		if err != nil {
			return fmt.Errorf("%d keys of %d have expired: %w", len(l.lateness), l.data.Keys, err)
		}
		now := time.Now()
		for _, event := range change.Events {
			if err := l.note(event, now); err != nil {
				return err
			}
		}
		if len(l.lateness) == l.data.Keys {
			break
		}
	}
	return nil
}

func (l *lifetimes) note(event client.Event, now time.Time) error {
	number, err := numberOf(l.data, event.Key)
	if err != nil {
		return err
	}
	expires := l.expires[number]
	if event.Deleted == expires.IsZero() {
		return fmt.Errorf("%w: the watcher saw %q created twice, or deleted when absent", workload.ErrWrongData, event.Key)
	}
	l.expires[number] = event.Expires
	if !event.Deleted {
		return nil
	}
	removal := time.UnixMicro(event.Revision).Sub(expires)
	l.slowest = max(l.slowest, removal)
	if now.Before(expires) || removal < 0 {
		l.early++
	}
	if l.first.IsZero() || expires.Before(l.first) {
		l.first = expires
	}
	if expires.After(l.last) {
		l.last = expires
	}
	l.lateness = append(l.lateness, now.Sub(expires).Seconds())
	return nil
}
