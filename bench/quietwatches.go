package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/workload"
)

const (
	idleWatchShards = 1000
	// lonePutInterval is long enough that no two puts share any work.
	lonePutInterval = 50 * time.Millisecond
	// watchStartTime outlasts the work that follows the start of a watch: shards forget their recent changes after ten seconds.
	watchStartTime  = 12 * time.Second
	largeValueBytes = 1 << 20
)

var (
	busyCores = metric{"the nodes' CPU seconds for each second", number}
	cpuPerPut = metric{"the nodes' CPU time for each put", seconds}
	cpuPerMiB = metric{"the nodes' CPU time for each MiB", seconds}
)

// shardEach gives each of so many keys a shard of its own.
func (t trial) shardEach(ctx context.Context, keys int) (workload.Dataset, error) {
	data := sized(max(t.scaled(keys), 2))
	return data, t.shardd().split(ctx, data.Boundaries(data.Keys))
}

// cpuSecondsOf is what the nodes use while some work is done.
func (c *sharddCluster) cpuSecondsOf(ctx context.Context, work func() error) (float64, error) {
	before, beforeErr := c.footprints(ctx)
	err := work()
	after, afterErr := c.footprints(ctx)
	return after.cpuSeconds() - before.cpuSeconds(), errors.Join(beforeErr, err, afterErr)
}

// startWatchers has so many clients each watch a dataset until stop is called, and returns once all are established.
func (c *sharddCluster) startWatchers(ctx context.Context, data workload.Dataset, count int, visit func()) (stop func() error, err error) {
	running, end := context.WithCancel(ctx)
	var watchers errgroup.Group
	var established sync.WaitGroup
	established.Add(count)
	for range count {
		watchers.Go(func() error {
			done := sync.OnceFunc(established.Done)
			defer done()
			db, err := c.dial(running)
			if err != nil {
				return err
			}
			defer db.Close()
			for change, err := range db.Watch(running, client.Prefix(data.Prefix), 0) {
				if err != nil && running.Err() == nil {
					return err
				}
				done()
				for range change.Events {
					visit()
				}
			}
			return nil
		})
	}
	established.Wait()
	return func() error {
		end()
		return watchers.Wait()
	}, ctx.Err()
}

// idleWatches has some clients each watch idleWatchShards shards in which nothing happens.
func idleWatches(watchers int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		c := t.shardd()
		data, err := t.shardEach(ctx, idleWatchShards)
		return func(ctx context.Context) ([]figure, error) {
			stop, err := c.startWatchers(ctx, data, watchers, func() {})
			used, idleErr := c.cpuSecondsOf(ctx, func() error {
				sleep(ctx, t.duration)
				return nil
			})
			return []figure{{busyCores, used / t.duration.Seconds()}}, errors.Join(err, idleErr, stop())
		}, err
	})
}

// lonePuts puts to one shard at a time under a watch of them all, and waits for each event.
func lonePuts(shards int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		c, seen := t.shardd(), make(chan struct{}, 1)
		data, err := t.shardEach(ctx, shards)
		if err != nil {
			return nil, err
		}
		stop, err := c.startWatchers(ctx, data, 1, func() { seen <- struct{}{} })
		sleep(ctx, watchStartTime)
		return func(ctx context.Context) ([]figure, error) {
			var delays latencies
			used, err := c.cpuSecondsOf(ctx, func() error {
				for range max(t.duration/lonePutInterval, 1) {
					began := time.Now()
					if _, err := c.db.Put(ctx, data.Key(len(delays)%data.Keys), nil); err != nil {
						return err
					}
					select {
					case <-seen:
					case <-ctx.Done():
						return fmt.Errorf("put %d was not watched: %w", len(delays), ctx.Err())
					}
					delays = append(delays, time.Since(began))
					sleep(ctx, lonePutInterval)
				}
				return nil
			})
			if err = errors.Join(err, stop()); err != nil {
				return nil, err
			}
			return []figure{{cpuPerPut, used / float64(len(delays))}, {metric{"from put to event, p99", seconds}, delays.p99().Seconds()}}, nil
		}, err
	})
}

// largeValues has a node serve one plain gRPC watch that catches up on a large value in each of so many shards.
func largeValues(shards int) measure {
	return beside(func(ctx context.Context, t trial) (load, error) {
		c := t.shardd()
		data, err := t.shardEach(ctx, shards)
		if err != nil {
			return nil, err
		}
		after, err := c.db.Put(ctx, bystanderKey, nil)
		for i := 0; i < data.Keys && err == nil; i++ {
			_, err = c.db.Put(ctx, data.Key(i), make([]byte, largeValueBytes))
		}
		return func(ctx context.Context) ([]figure, error) {
			used, err := c.cpuSecondsOf(ctx, func() error { return c.watchPlainly(ctx, data, after) })
			return []figure{{cpuPerMiB, used / float64(data.Keys)}}, err
		}, err
	})
}

// watchPlainly returns once a plain gRPC watch has had an event for each key of a dataset, in order.
func (c *sharddCluster) watchPlainly(ctx context.Context, data workload.Dataset, after int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := &api.WatchRequest{Prefix: []byte(data.Prefix), After: after}
	stream, err := api.NewKVClient(c.socket).Watch(ctx, request, grpc.MaxCallRecvMsgSize(2*largeValueBytes))
	for next := 0; next < data.Keys && err == nil; {
		var response *api.WatchResponse
		response, err = stream.Recv()
		for _, event := range response.GetEvents() {
			if string(event.Key) != data.Key(next) {
				return fmt.Errorf("the watch gave %q in place of %q", event.Key, data.Key(next))
			}
			next++
		}
	}
	return err
}
