package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/chaos"
	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/test/serial"
)

const (
	callerCount = 15
	// leaseCount is how many ids an epoch uses, again and again.
	leaseCount = 6
)

// load is the callers of one epoch.
type load struct {
	chaos.Stage
	// clients has one for each node, and one that knows them all.
	clients []*clientv3.Client
	history *serial.History
	tally   serial.Tally
	// start is the revision at which the epoch began. Compactions that the history lacks have passed the earlier ones.
	start meta.Revision
	// firstLease is the lowest of the epoch's ids, and unique makes values that show which put stored them.
	firstLease meta.LeaseID
	unique     atomic.Int64
}

func newLoad(stage chaos.Stage) (chaos.Load, error) {
	began := time.Now()
	l := &load{Stage: stage, history: serial.NewHistory(func() time.Duration { return time.Since(began) }), firstLease: meta.LeaseID(stage.Fork().Uint32()) + 1}
	lists := [][]string{stage.Endpoints}
	for _, endpoint := range stage.Endpoints {
		lists = append(lists, []string{endpoint})
	}
	for _, endpoints := range lists {
		// Only pings tell this client of a connection that has gone silent, and by default it would sit out much of the storm
		// between two dials.
		redial := grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: callerRest, MaxDelay: callerRest}, MinConnectTimeout: 10 * time.Second,
		})
		c, err := clientv3.New(clientv3.Config{
			Endpoints: endpoints, DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: time.Second,
			DialOptions: []grpc.DialOption{redial}, Logger: zap.NewNop(),
		})
		if err != nil {
			l.Close()
			return nil, err
		}
		l.clients = append(l.clients, c)
	}
	return l, nil
}

func (l *load) Close() {
	for _, c := range l.clients {
		c.Close()
	}
}

func (l *load) Watchers(after meta.Revision) (all []func(context.Context) error) {
	l.start = after
	for i, c := range l.clients[:3] {
		w := &watcher{load: l, name: fmt.Sprint("watcher", i+1), client: c, random: l.Fork(), reached: after}
		all = append(all, w.follow)
	}
	return all
}

func (l *load) Callers() (all []func(context.Context) error) {
	for i := range callerCount {
		all = append(all, l.newCaller(fmt.Sprint("caller", i+1), l.clients[i%len(l.clients)]).callAtRandom)
	}
	return all
}

func (l *load) newCaller(name string, c *clientv3.Client) *caller {
	return &caller{load: l, name: name, client: c, random: l.Fork(), rows: map[string]serial.Row{}}
}

// Finish revokes the leases, so that none ends after the last key is written. An earlier call is repeated if it fails, since etcd's
// client may take a while to find a connection that works.
func (l *load) Finish(ctx context.Context) error {
	last := l.newCaller("the last caller", l.clients[1])
	var steps []func(context.Context) error
	for i := range meta.LeaseID(leaseCount) {
		steps = append(steps, func(ctx context.Context) error { return last.callOnLease(ctx, serial.Revoke, l.firstLease+i) })
	}
	steps = append(steps, func(ctx context.Context) error {
		return last.transact(ctx, serial.Txn{Then: []serial.Op{{Kind: serial.Read, Keys: l.Span}}})
	})
	for _, key := range l.Keys {
		steps = append(steps, func(ctx context.Context) error {
			return last.transact(ctx, serial.Txn{Then: []serial.Op{last.put(key, 0)}})
		})
	}
	for _, step := range steps {
		if err := processes.Await(ctx, func() error { return within(ctx, patience, step) }); err != nil {
			return err
		}
	}
	return last.transact(ctx, serial.Txn{Then: []serial.Op{last.put(l.LastKey, 0)}})
}

func within(ctx context.Context, limit time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return step(ctx)
}

func (l *load) Check(changes []kv.News) (err error) {
	var log []serial.Change
	for _, news := range changes {
		for _, e := range news.Events {
			log = append(log, serial.Change{Key: e.Key, Value: string(e.Value), Revision: news.Revision, Deleted: e.Deleted})
		}
	}
	l.tally, err = l.history.Check(log, serial.Promises{FullTerms: true})
	if err == nil && l.tally.Events == 0 {
		return errors.New("no watcher has had an event")
	}
	return err
}

func (l *load) Summary() string { return strings.ToLower(fmt.Sprintf("%+v", l.tally)) }

func (l *load) String() string { return l.history.String() }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upTo(random *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(most)))
}
