package chaos

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/flow"
)

const (
	canaryPrefix = "canary/"
	canaryPause  = 200 * time.Millisecond
)

// canaries are keys that are written once and must last through every later epoch. They also give shards something to split and copy.
type canaries struct{ count int }

func canary(i int) (key string, value []byte) {
	key = fmt.Sprintf("%s%08d", canaryPrefix, i)
	return key, bytes.Repeat([]byte(key), 200)
}

func (k *canaries) add(ctx context.Context, db *client.Client) error {
	key, value := canary(k.count)
	if _, err := db.Put(ctx, key, value, client.IfAbsent()); err != nil {
		return err
	}
	k.count++
	flow.Sleep(ctx, canaryPause)
	return nil
}

func (k *canaries) check(ctx context.Context, db *client.Client) error {
	found := 0
	for kv, err := range db.Scan(ctx, client.Prefix(canaryPrefix)) {
		if err != nil {
			return err
		}
		if key, value := canary(found); kv.Key != key || !bytes.Equal(kv.Value, value) {
			return fmt.Errorf("in place of %q there is %q, holding %.40q", key, kv.Key, kv.Value)
		}
		found++
	}
	if found != k.count {
		return fmt.Errorf("%d canaries were acknowledged, and %d are there", k.count, found)
	}
	return nil
}
