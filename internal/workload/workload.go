// Package workload drives a key-value store with many blocking callers and measures what they see.
// Both shardctl bench and the comparison with etcd run on it, so their figures mean the same.
//
// The driver shares its cores with the system that it measures. So callers share almost nothing while they run,
// and a call costs one reading of the clock and no context or timer.
package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// Store is the system under load. It keeps no value that it was passed once a call has returned.
type Store interface {
	Put(ctx context.Context, key string, value []byte) error
	// Get fails if the key is absent.
	Get(ctx context.Context, key string) ([]byte, error)
	// Scan visits the rows from start up to, but without, end.
	Scan(ctx context.Context, start, end string, visit func(key string, value []byte) error) error
}

// ErrWrongData marks a read that returned something other than what was written.
var ErrWrongData = errors.New("wrong data")

const (
	// ScanRows is the length of one scan.
	ScanRows = 100
	// maxCallers bounds the memory for callers, each of which has a value and a stack of its own.
	maxCallers = 16384
	// loadCallers keeps a store busy, whatever the number of callers that will be measured.
	loadCallers = 1024
	// loadBytes bounds the values in flight during a load.
	loadBytes = 64 << 20
)

// Workload describes one measurement.
type Workload struct {
	Kind Kind
	Data Dataset
	// Distribution, if set, replaces the kind's own.
	Distribution Distribution
	// Apart is the least distance between the numbers of a transfer's keys, so that they can be kept in different shards.
	Apart int
	// Callers each keep one call in flight.
	Callers  int
	Duration time.Duration
	// Timeout is how long all callers may go without one successful call before their calls are ended.
	Timeout time.Duration
	// Progress, if set, is told the number of successful calls a few times a second.
	Progress func(calls int64)
}

// Validate says what is wrong with the description, if anything.
func (w Workload) Validate() error {
	switch {
	case !slices.Contains(Kinds, w.Kind):
		return fmt.Errorf("there is no workload %q: choose one of %v", w.Kind, Kinds)
	case w.Distribution != "" && !slices.Contains(Distributions, w.Distribution):
		return fmt.Errorf("there is no distribution %q: choose one of %v", w.Distribution, Distributions)
	case w.Callers < 1 || w.Callers > maxCallers:
		return fmt.Errorf("the number of callers is %d: it must be from 1 to %d", w.Callers, maxCallers)
	case w.Duration <= 0:
		return fmt.Errorf("the duration is %v: it must be above zero", w.Duration)
	case w.Kind == Transfer && w.Data.Keys < 2*max(w.Apart, 1):
		return fmt.Errorf("the number of keys is %d: transfers need at least %d", w.Data.Keys, 2*max(w.Apart, 1))
	}
	return w.Data.validate()
}

// Load writes every key of the dataset once.
func (w Workload) Load(ctx context.Context, store Store) error {
	return w.eachKey(ctx, store, func(ctx context.Context, c *caller, number int) error { return c.put(ctx, number) })
}

// Rewrite gives new values to the keys whose numbers are multiples of step.
func (w Workload) Rewrite(ctx context.Context, store Store, step int) error {
	multiples := w
	multiples.Data.Keys = (w.Data.Keys + step - 1) / step
	return multiples.eachKey(ctx, store, func(ctx context.Context, c *caller, number int) error { return c.put(ctx, number*step) })
}

// LoadMissing writes the keys of the dataset that are absent.
func (w Workload) LoadMissing(ctx context.Context, store Store) error {
	present := map[string]bool{}
	err := store.Scan(ctx, w.Data.Key(0), w.Data.Key(w.Data.Keys), func(key string, _ []byte) error {
		present[key] = true
		return nil
	})
	if err != nil {
		return err
	}
	return w.eachKey(ctx, store, func(ctx context.Context, c *caller, number int) error {
		if present[w.Data.Key(number)] {
			return nil
		}
		return c.put(ctx, number)
	})
}

// eachKey makes one call for every key, many at once.
func (w Workload) eachKey(ctx context.Context, store Store, call func(ctx context.Context, c *caller, number int) error) error {
	callers := min(loadCallers, w.Data.Keys, loadBytes/w.Data.ValueBytes)
	return w.drive(ctx, store, callers, func(ctx context.Context, c *caller) {
		for number := c.index; number < w.Data.Keys && c.errors == 0; number += callers {
			c.record(call(ctx, c, number))
		}
	}).FirstError
}

// Run measures the workload. Calls in flight when its time is up are waited for, and counted.
func (w Workload) Run(ctx context.Context, store Store) Result {
	return w.run(ctx, store, func(c *caller) bool { return c.elapsed < w.Duration })
}

// During measures the workload for as long as an event takes, whatever its Duration, and returns the event's error.
func (w Workload) During(ctx context.Context, store Store, event func() error) (Result, error) {
	var over atomic.Bool
	measured := make(chan Result)
	go func() { measured <- w.run(ctx, store, func(*caller) bool { return !over.Load() }) }()
	err := event()
	over.Store(true)
	return <-measured, err
}

func (w Workload) run(ctx context.Context, store Store, goOn func(*caller) bool) Result {
	p := w.plan()
	result := w.drive(ctx, store, w.Callers, func(ctx context.Context, c *caller) {
		for goOn(c) {
			err := c.call(ctx, p)
			c.record(err)
			if err != nil && ctx.Err() != nil {
				return
			}
		}
	})
	result.Inserted = p.inserts.claimed() - w.Data.Keys
	return result
}

// plan is what the callers of one run have in common.
type plan struct {
	mix
	callers, apart int
	zipf           zipf
	inserts        *inserts
}

func (w Workload) plan() *plan {
	p := &plan{mix: mixes[w.Kind], callers: w.Callers, apart: max(w.Apart, 1), zipf: newZipf(w.Data.Keys), inserts: newInserts(w.Data.Keys)}
	p.distribution = cmp.Or(w.Distribution, p.distribution)
	return p
}
