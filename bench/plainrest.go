package main

import (
	"context"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
)

// plainRest gives the median time of the plain gRPC calls that have no row of their own, for one caller.
func plainRest(ctx context.Context, t trial) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, t.duration+callTimeout)
	defer cancel()
	kv, key := api.NewKVClient(t.shardd().socket), []byte("other")
	changes, err := kv.Watch(ctx, &api.WatchRequest{Key: key})
	if err != nil {
		return nil, err
	}
	if _, err := changes.Recv(); err != nil {
		return nil, err
	}
	spread := &api.GetManyRequest{}
	for _, boundary := range t.data.Boundaries(11) {
		spread.Keys = append(spread.Keys, []byte(boundary))
	}
	steps := []struct {
		name string
		call func() error
	}{
		{"GetMany of 10", func() error { return errorOf(kv.GetMany(ctx, spread)) }},
		{"Revision", func() error { return errorOf(kv.Revision(ctx, &api.RevisionRequest{})) }},
		{"Add", func() error { return errorOf(kv.Add(ctx, &api.AddRequest{Key: []byte("counter"), Delta: 1})) }},
		{"Put to Watch", func() error { return putAndSee(ctx, kv, key, changes) }},
		{"Renew", func() error { return errorOf(kv.Renew(ctx, &api.RenewRequest{Key: key})) }},
		{"DeleteRange of 1", func() error { return errorOf(kv.DeleteRange(ctx, &api.DeleteRangeRequest{Prefix: key})) }},
	}
	times := make([][]float64, len(steps))
	for end := time.Now().Add(t.duration); time.Now().Before(end); {
		for i, step := range steps {
			began := time.Now()
			if err := step.call(); err != nil {
				return nil, fmt.Errorf("%s: %w", step.name, err)
			}
			times[i] = append(times[i], time.Since(began).Seconds())
		}
	}
	for i, step := range steps {
		figures = append(figures, figure{metric{step.name, seconds}, medianOf(times[i])})
	}
	return figures, nil
}

func errorOf[R any](_ *R, err error) error { return err }

func putAndSee(ctx context.Context, kv api.KVClient, key []byte, changes api.KV_WatchClient) error {
	put, err := kv.Put(ctx, &api.PutRequest{Key: key, TtlMs: new(time.Hour.Milliseconds())})
	for seen := (&api.WatchResponse{}); err == nil && seen.Revision < put.Revision; {
		seen, err = changes.Recv()
	}
	return err
}
