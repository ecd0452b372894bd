package storage

import (
	"context"
	"errors"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shardd/shardd/compat/internal/rig"
)

// newestCuts is how many boundaries cutAtNewKeys leaves in place.
const newestCuts = 16

// cutAtNewKeys starts a shard at keys as they are made, until the test ends. The tests of custom resources each draw
// a random prefix, so their keys cannot be cut beforehand. It passes over the keys that come while it is busy.
func cutAtNewKeys(t *testing.T, store *rig.Store) {
	ctx := t.Context()
	changes := store.Client(t).Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithFilterDelete())
	made := make(chan *mvccpb.KeyValue, 1)
	go func() {
		defer close(made)
		for change := range changes {
			for _, event := range change.Events {
				if event.Kv.Version == 1 && len(made) == 0 {
					made <- event.Kv
				}
			}
		}
	}()
	var count int
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		count, err = cutAt(ctx, store, made)
		if ctx.Err() != nil {
			err = nil
		} else if err == nil {
			err = errors.New("the watch for new keys ended")
		}
	}()
	t.Cleanup(func() {
		<-ended
		if err != nil || count == 0 {
			t.Errorf("cut at %d keys: %v", count, err)
		}
		t.Logf("cut at %d keys", count)
	})
}

func cutAt(ctx context.Context, store *rig.Store, made <-chan *mvccpb.KeyValue) (count int, err error) {
	var boundaries []string
	for kv := range made {
		key := string(kv.Key)
		if slices.Contains(boundaries, key) {
			continue
		}
		if err := store.Admin.Split(ctx, key); err != nil {
			return count, err
		}
		count++
		if boundaries = append(boundaries, key); len(boundaries) > newestCuts {
			if err := store.Admin.Merge(ctx, boundaries[0]); err != nil {
				return count, err
			}
			boundaries = boundaries[1:]
		}
	}
	return count, nil
}
