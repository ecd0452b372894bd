package differential

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
)

const (
	rivals = 7
	// rounds is how often the rivals all start at once, which is when two could each believe to be first.
	rounds = 60
	prize  = "prize"
)

// contender wins the prize, and returns the create revision of its key and the way to give the prize up.
type contender func(ctx context.Context, session *concurrency.Session) (fence int64, release func(context.Context) error, err error)

func TestAMutexHasOneHolder(t *testing.T) {
	contend(t, func(ctx context.Context, session *concurrency.Session) (int64, func(context.Context) error, error) {
		mutex := concurrency.NewMutex(session, prize)
		if err := mutex.Lock(ctx); err != nil {
			return 0, nil, err
		}
		own, err := session.Client().Get(ctx, mutex.Key())
		if err != nil || len(own.Kvs) != 1 {
			return 0, nil, fmt.Errorf("the holder's key reads as %v: %w", own, err)
		}
		return own.Kvs[0].CreateRevision, mutex.Unlock, nil
	})
}

func TestAnElectionHasOneLeader(t *testing.T) {
	contend(t, func(ctx context.Context, session *concurrency.Session) (int64, func(context.Context) error, error) {
		election := concurrency.NewElection(session, prize)
		if err := election.Campaign(ctx, "me"); err != nil {
			return 0, nil, err
		}
		leader, err := election.Leader(ctx)
		if err == nil && string(leader.Kvs[0].Key) != election.Key() {
			err = fmt.Errorf("%s has won, and the leader is %s", election.Key(), leader.Kvs[0].Key)
		}
		return election.Rev(), election.Resign, err
	})
}

// contend wants one holder at a time, each with a higher fence than the last. A rival's key ends in the id of its
// lease, so each starts in a shard of its own.
func contend(t *testing.T, win contender) {
	t.Parallel()
	var cuts []string
	for id := 1; id <= rivals; id++ {
		cuts = append(cuts, fmt.Sprintf("%s/%x", prize, id))
	}
	store := rig.For(t, rig.Options{Cuts: cuts})
	var sessions []*concurrency.Session
	for id := range int64(rivals) {
		sessions = append(sessions, openSession(t, store.Client(t), id+1))
	}
	stop := store.Reshaper(1, cuts).Run(t, 20*time.Millisecond)
	var holders, lastFence atomic.Int64
	for round := range rounds {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Generous)
		group, ctx := errgroup.WithContext(ctx)
		for _, session := range sessions {
			group.Go(func() error {
				fence, release, err := win(ctx, session)
				if err != nil {
					return err
				}
				if count, last := holders.Add(1), lastFence.Swap(fence); count != 1 || fence <= last {
					return fmt.Errorf("round %d has %d holders, and fence %d follows %d", round, count, fence, last)
				}
				time.Sleep(2 * time.Millisecond)
				holders.Add(-1)
				return release(ctx)
			})
		}
		err := group.Wait()
		cancel()
		expect.NoError(t, err)
	}
	stop()
}

func openSession(t *testing.T, c *clientv3.Client, id int64) *concurrency.Session {
	_, err := pb.NewLeaseClient(c.ActiveConnection()).LeaseGrant(t.Context(), &pb.LeaseGrantRequest{ID: id, TTL: 600})
	expect.NoError(t, err)
	session, err := concurrency.NewSession(c, concurrency.WithLease(clientv3.LeaseID(id)))
	expect.NoError(t, err)
	t.Cleanup(session.Orphan)
	return session
}
