package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/processes"
)

func TestKeysAndLocksCanBeRenewedAfterAnOutageLongerThanTheirTimeToLive(t *testing.T) {
	t.Parallel()
	const ttl = 4 * time.Second
	for name, outage := range map[string]struct {
		begin func(*processes.Process)
		end   func(*processes.Node) error
	}{
		"killed": {(*processes.Process).Kill, (*processes.Node).Start},
		"frozen": {(*processes.Process).Freeze, func(node *processes.Node) error { node.Thaw(); return nil }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startFixedCluster(t, 3)
			ctx := testContext(t)
			lock, err := c.db.Lock(ctx, "lock", client.TTL(ttl))
			expect.NoError(t, err)
			kept, err := c.db.Put(ctx, "kept", nil, client.TTL(ttl))
			expect.NoError(t, err)
			_, err = c.db.Put(ctx, "abandoned", nil, client.TTL(ttl))
			expect.NoError(t, err)

			for _, node := range c.Nodes {
				outage.begin(node.Process)
			}
			time.Sleep(ttl + time.Second)
			select {
			case <-lock.Done():
			default:
				t.Error("the holder still trusts a lock that it could not renew")
			}
			for _, node := range c.Nodes {
				expect.NoError(t, outage.end(node))
			}

			// This holder is slower than a sweep: the key has to be spared, and not just reached first.
			c.locate("kept")
			time.Sleep(ttl / 4)
			_, err = c.db.Renew(ctx, "kept", client.TTL(time.Hour))
			expect.NoError(t, err)
			// The key that nobody renews shows when the others would have gone.
			await(t, func() error {
				if kv, err := c.db.Get(ctx, "abandoned"); !errors.Is(err, client.ErrNotFound) {
					return errors.Join(err, fmt.Errorf("%+v has not expired", kv))
				}
				return nil
			})
			rows, err := c.db.GetMany(ctx, []string{"kept", "lock"})
			expect.NoError(t, err)
			if rows[0].Revision != kept || rows[1].Revision != lock.Fence() {
				t.Errorf("got %+v, want the revisions %d and %d", rows, kept, lock.Fence())
			}
			expect.NoError(t, lock.Unlock(ctx))
		})
	}
}
