package main

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/shardd/shardd/internal/workload"
)

const (
	audienceSize = 100
	// watchWarmUp lets new watches settle into their steady state.
	watchWarmUp = time.Second
)

// audience is watchers that each follow the whole dataset, through the client that also writes.
type audience struct {
	store    workload.Store
	data     workload.Dataset
	receipts chan receipt
}

// receipt is an event as one watcher got it. An empty one says that a watch is established.
type receipt struct {
	key   string
	value []byte
	at    time.Time
}

// watchDelay makes one put at a time, and measures from just before it is issued until each watcher has it.
func watchDelay(ctx context.Context, t trial) ([]figure, error) {
	ctx, cancel := context.WithTimeout(ctx, t.duration+callTimeout)
	defer cancel()
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	a := audience{t.cluster.native(), t.data, make(chan receipt, audienceSize)}
	for range audienceSize {
		watchers.Go(func() { stop(a.watch(ctx, t.cluster)) })
	}
	if _, err := a.await(ctx, receipt{}); err != nil {
		return nil, err
	}
	if _, err := a.delays(ctx, watchWarmUp); err != nil {
		return nil, err
	}
	defer t.profile(ctx)()
	delays, err := a.delays(ctx, t.duration)
	if err != nil {
		return nil, err
	}
	slices.Sort(delays)
	return []figure{{median, medianOf(delays)}, {p99, delays[len(delays)*99/100]}}, nil
}

func (a audience) watch(ctx context.Context, c cluster) error {
	hand := func(key string, value []byte) {
		select {
		case a.receipts <- receipt{key, value, time.Now()}:
		case <-ctx.Done():
		}
	}
	return c.watch(ctx, a.data, func() { hand("", nil) }, hand)
}

// delays puts for a while, and gives the seconds that each put took to reach each watcher.
func (a audience) delays(ctx context.Context, d time.Duration) (all []float64, err error) {
	put := receipt{value: make([]byte, a.data.ValueBytes)}
	for began := time.Now(); len(all) == 0 || time.Since(began) < d; {
		rand.Read(put.value)
		put.key = a.data.Key(mathrand.N(a.data.Keys))
		put.at = time.Now()
		if err := a.store.Put(ctx, put.key, put.value); err != nil {
			return nil, err
		}
		delays, err := a.await(ctx, put)
		if err != nil {
			return nil, err
		}
		all = append(all, delays...)
	}
	return all, nil
}

func (a audience) await(ctx context.Context, put receipt) (delays []float64, err error) {
	for len(delays) < audienceSize {
		select {
		case got := <-a.receipts:
			if got.key != put.key || !slices.Equal(got.value, put.value) {
				return nil, fmt.Errorf("%w: a watcher got a change of %q that is not the last put, to %q", workload.ErrWrongData, got.key, put.key)
			}
			delays = append(delays, got.at.Sub(put.at).Seconds())
		case <-ctx.Done():
			return nil, fmt.Errorf("%d watchers of %d have had their turn: %w", len(delays), audienceSize, context.Cause(ctx))
		}
	}
	return delays, nil
}
