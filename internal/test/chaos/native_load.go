package chaos

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/sim"
)

const callerCount = 15

// nativeLoad is the Load of shardd's own client.
type nativeLoad struct {
	Stage
	clients   []*kv.Conn
	recording *sim.Recording
	// unique makes values and deltas that show which write stored them.
	unique atomic.Int64
}

func (l *nativeLoad) Watchers(after meta.Revision) (all []func(context.Context) error) {
	for i, c := range l.clients {
		w := &watcher{nativeLoad: l, name: fmt.Sprint("watcher", i+1), client: c, random: l.Fork()}
		all = append(all, func(ctx context.Context) error { return w.follow(ctx, after) })
	}
	return all
}

func (l *nativeLoad) Callers() (all []func(context.Context) error) {
	for i := range callerCount {
		all = append(all, l.newCaller(fmt.Sprint("caller", i+1), l.clients[i%len(l.clients)]).call)
	}
	return all
}

func (l *nativeLoad) newCaller(name string, c *kv.Conn) *caller {
	return &caller{nativeLoad: l, name: name, client: c, random: l.Fork(), revisions: map[string]int64{}}
}

func (l *nativeLoad) Finish(ctx context.Context) error {
	last := l.newCaller("the last caller", l.clients[0])
	for i, key := range l.Keys {
		if err := errors.Join(last.single(ctx, key, nil), last.single(ctx, key, last.drawStore(i))); err != nil {
			return err
		}
	}
	return errors.Join(last.scan(ctx, kv.Query{Range: l.Span}), last.single(ctx, l.LastKey, &kv.Change{Kind: api.Write_PUT}))
}

func (l *nativeLoad) Check(changes []kv.News) error { return l.recording.Check(changes) }

func (l *nativeLoad) Summary() string { return l.recording.Summary() }

func (l *nativeLoad) String() string { return l.recording.String() }

// Close leaves the clients, which are the run's.
func (*nativeLoad) Close() {}
