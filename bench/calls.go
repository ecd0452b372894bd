package main

import (
	"context"
	"errors"
	"time"

	"github.com/shardd/shardd/internal/workload"
)

// connectTime lets new clients make their connections before they are measured.
const connectTime = 3 * time.Second

func calls(kind workload.Kind, callers int) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		return t.speed(ctx, t.standard(kind, callers), t.cluster.native())
	}
}

func plainCalls(kind workload.Kind, callers int) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		return t.speed(ctx, t.standard(kind, callers), t.cluster.plain())
	}
}

func drawn(distribution workload.Distribution, kind workload.Kind) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		w := t.standard(kind, 1024)
		w.Distribution = distribution
		return t.speed(ctx, w, t.cluster.native())
	}
}

// afterPuts first writes the keys that the puts happened to miss, so that each read finds its rows. That takes one scan of them all.
func afterPuts(kind workload.Kind, callers int) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		_, err := timed(ctx, func(ctx context.Context) error { return over(t.data).LoadMissing(ctx, t.cluster.native()) })
		if err != nil {
			return nil, err
		}
		return calls(kind, callers)(ctx, t)
	}
}

func transfers(ctx context.Context, t trial) ([]figure, error) {
	return t.transfers(ctx, t.cluster.native(), 256)
}

func plainTransfers(ctx context.Context, t trial) ([]figure, error) {
	return t.transfers(ctx, t.cluster.plain(), 64)
}

// transfers keeps each one's keys in different shards of three, where a free draw would leave a third within one.
func (t trial) transfers(ctx context.Context, store workload.Store, callers int) (figures []figure, err error) {
	w := t.standard(workload.Transfer, callers)
	w.Apart = w.Data.Keys/nodeCount + 1
	err = w.Audited(ctx, t.cluster.native(), func() (err error) {
		figures, err = t.speed(ctx, w, store)
		return err
	})
	return figures, err
}

// plainDeletes goes through the keys in order, so that each is there to be deleted.
func plainDeletes(ctx context.Context, t trial) ([]figure, error) {
	w := t.standard(workload.Put, 64)
	w.Distribution = workload.Sequential
	return t.speed(ctx, w, deleting{t.cluster.plain()})
}

// deleting deletes the keys that it is given to put.
type deleting struct{ stub }

func (d deleting) Put(ctx context.Context, key string, _ []byte) error { return d.Delete(ctx, key) }

// separateCalls has as many clients as callers, so that no client has calls to batch.
func separateCalls(kind workload.Kind, clients int) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		idle := make(clientPool, clients)
		for range clients {
			store, connections, err := t.cluster.another(ctx)
			if err != nil {
				return nil, err
			}
			defer connections.Close()
			idle <- store
		}
		w := t.standard(kind, clients)
		w.Duration = connectTime
		if err := failure(w.Run(ctx, idle)); err != nil {
			return nil, err
		}
		return t.speed(ctx, w, idle)
	}
}

// clientPool makes each call on a client that has no other in flight.
type clientPool chan workload.Store

func (p clientPool) use(call func(workload.Store) error) error {
	store := <-p
	defer func() { p <- store }()
	return call(store)
}

func (p clientPool) Put(ctx context.Context, key string, value []byte) error {
	return p.use(func(s workload.Store) error { return s.Put(ctx, key, value) })
}

func (p clientPool) Get(ctx context.Context, key string) (value []byte, err error) {
	err = p.use(func(s workload.Store) (err error) {
		value, err = s.Get(ctx, key)
		return err
	})
	return value, err
}

func (p clientPool) Scan(ctx context.Context, start, end string, visit func(string, []byte) error) error {
	return p.use(func(s workload.Store) error { return s.Scan(ctx, start, end, visit) })
}

// withFootprint adds what the largest node takes once the row has run.
func withFootprint(run measure) measure {
	return func(ctx context.Context, t trial) ([]figure, error) {
		figures, err := run(ctx, t)
		nodes, nodesErr := t.shardd().footprints(ctx)
		return append(figures,
			figure{metric{"memory, largest node", bytes}, nodes.largest().residentBytes},
			figure{metric{"disk, largest node", bytes}, nodes.largest().diskBytes}), errors.Join(err, nodesErr)
	}
}
