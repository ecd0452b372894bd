package chaos

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/sim"
)

const (
	keyCount      = 24
	callerCount   = 15
	operatorCount = 2
)

// epoch is one storm and its history.
type epoch struct {
	*run
	span meta.Range
	// keys ascend. The last key of the span is none of them, and is written once, to end the epoch.
	keys      []string
	lastKey   string
	recording *sim.Recording
	// unique makes values and deltas that show which write stored them.
	unique     atomic.Int64
	reshapings atomic.Int64
}

func (r *run) newEpoch(number int) *epoch {
	prefix := fmt.Sprintf("epoch %05d/", number)
	e := &epoch{run: r, span: meta.Prefix(prefix), lastKey: prefix + "end", recording: sim.NewRecording()}
	for i := range keyCount {
		e.keys = append(e.keys, fmt.Sprintf("%s%02d", prefix, i))
	}
	return e
}

func (e *epoch) weather(ctx context.Context, length time.Duration) error {
	var start meta.Revision
	if err := withTimeout(ctx, func(ctx context.Context) (err error) {
		start, err = e.clients[0].Revision(ctx, e.span)
		return errors.Join(err, e.db.Admin().Split(ctx, e.keys[0], e.keys[keyCount/3], e.keys[2*keyCount/3]))
	}); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer fail(nil)
	for i, c := range e.clients {
		w := &watcher{epoch: e, name: fmt.Sprint("watcher", i+1), client: c, random: e.fork()}
		watching.Go(func() { report(fail, w.follow(ctx, start)) })
	}
	e.storm(ctx, fail, length)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	return withTimeout(ctx, func(calm context.Context) error {
		defer context.AfterFunc(calm, func() { fail(errors.New("the epoch is stuck, though its faults are over")) })()
		err := e.checkRecovered(calm)
		if err == nil {
			watching.Wait()
			err = e.check(calm, start)
		}
		return errors.Join(context.Cause(ctx), err)
	})
}

func report(fail context.CancelCauseFunc, err error) {
	if err != nil {
		fail(err)
	}
}

// storm returns once the faults have been healed and every call has ended.
func (e *epoch) storm(ctx context.Context, fail context.CancelCauseFunc, length time.Duration) {
	var over atomic.Bool
	var working sync.WaitGroup
	repeat := func(step func(context.Context) error) {
		working.Go(func() {
			for !over.Load() && ctx.Err() == nil {
				report(fail, withTimeout(ctx, step))
			}
		})
	}
	for i := range callerCount {
		c := &caller{epoch: e, name: fmt.Sprint("caller", i+1), client: e.clients[i%len(e.clients)], random: e.fork(), revisions: map[string]int64{}}
		repeat(c.call)
	}
	for range operatorCount {
		repeat((&operator{epoch: e, admin: e.db.Admin(), random: e.fork()}).reshape)
	}
	repeat(func(ctx context.Context) error { return e.canaries.add(ctx, e.db) })
	for began := time.Now(); time.Since(began) < length && ctx.Err() == nil; {
		report(fail, withTimeout(ctx, e.nemesis.strike))
	}
	over.Store(true)
	working.Wait()
}

// checkRecovered wants a healthy cluster, in which no key is left locked and every shard takes a write.
func (e *epoch) checkRecovered(ctx context.Context) error {
	if err := e.cluster.AwaitHealthy(ctx, e.db.Admin()); err != nil {
		return err
	}
	last := &caller{epoch: e, name: "the last caller", client: e.clients[0], random: e.fork(), revisions: map[string]int64{}}
	for i, key := range e.keys {
		if err := errors.Join(last.single(ctx, key, nil), last.single(ctx, key, last.drawStore(i))); err != nil {
			return err
		}
	}
	return errors.Join(
		last.scan(ctx, kv.Query{Range: e.span}),
		last.single(ctx, e.lastKey, &kv.Change{Kind: api.Write_PUT}),
		e.canaries.check(ctx, e.db))
}

// check takes the changes that a new watch finds for what was stored. Should that miss one or make one up, the calls show it.
func (e *epoch) check(ctx context.Context, start meta.Revision) error {
	var changes []kv.News
	for news, err := range e.clients[0].Watch(ctx, e.span, start) {
		if err != nil {
			return err
		}
		changes = append(changes, news)
		if e.endsWith(news) {
			break
		}
	}
	return e.recording.Check(changes)
}

func (e *epoch) endsWith(news kv.News) bool {
	return len(news.Events) > 0 && news.Events[len(news.Events)-1].Key == e.lastKey
}
