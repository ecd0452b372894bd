package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/sim"
)

const (
	keyCount      = 24
	operatorCount = 2
)

// Stage is where an epoch's load plays.
type Stage struct {
	Endpoints []string
	// Span holds all the epoch's keys, and no others. Keys ascend, and are where shards are cut. LastKey, which is above them,
	// is written once, to end the epoch.
	Span    meta.Range
	Keys    []string
	LastKey string
	// Fork gives a goroutine randomness of its own. Only the methods of a Load may call it, and not what they return.
	Fork func() *rand.Rand
}

// EndsWith reports whether some news has the write of the last key.
func (s Stage) EndsWith(news kv.News) bool {
	return len(news.Events) > 0 && news.Events[len(news.Events)-1].Key == s.LastKey
}

// Load is the callers of one epoch, and their history, which String gives.
type Load interface {
	fmt.Stringer
	// Watchers each follow the changes after a revision, and return when they have seen that of the last key.
	Watchers(after meta.Revision) []func(context.Context) error
	// Callers are each called again and again during the storm.
	Callers() []func(context.Context) error
	// Finish uses each key once more, in a cluster that is healthy again, and then writes the last key.
	Finish(context.Context) error
	// Check judges the history by all the changes in the span, and Summary then counts what it has checked.
	Check(changes []kv.News) error
	Summary() string
	Close()
}

// epoch is one storm and its history.
type epoch struct {
	*run
	Stage
	load       Load
	reshapings atomic.Int64
}

func (r *run) newEpoch(number int) (e *epoch, err error) {
	prefix := fmt.Sprintf("epoch %05d/", number)
	e = &epoch{run: r, Stage: Stage{Endpoints: r.cluster.Endpoints(), Span: meta.Prefix(prefix), LastKey: prefix + "end", Fork: r.fork}}
	for i := range keyCount {
		e.Keys = append(e.Keys, fmt.Sprintf("%s%02d", prefix, i))
	}
	if r.EtcdLoad != nil {
		e.load, err = r.EtcdLoad(e.Stage)
	} else {
		e.load = &nativeLoad{Stage: e.Stage, clients: r.clients, recording: sim.NewRecording()}
	}
	return e, err
}

func (e *epoch) weather(ctx context.Context, length time.Duration) error {
	defer e.load.Close()
	var start meta.Revision
	if err := withTimeout(ctx, func(ctx context.Context) (err error) {
		start, err = e.clients[0].Revision(ctx, e.Span)
		return errors.Join(err, e.db.Admin().Split(ctx, e.Keys[0], e.Keys[keyCount/3], e.Keys[2*keyCount/3]))
	}); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer fail(nil)
	for _, follow := range e.load.Watchers(start) {
		watching.Go(func() { report(fail, follow(ctx)) })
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
	for _, call := range e.load.Callers() {
		repeat(call)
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
	return errors.Join(e.load.Finish(ctx), e.canaries.check(ctx, e.db))
}

// check takes the changes that a new watch finds for what was stored. Should that miss one or make one up, the calls show it.
func (e *epoch) check(ctx context.Context, start meta.Revision) error {
	var changes []kv.News
	for news, err := range e.clients[0].Watch(ctx, e.Span, start) {
		if err != nil {
			return err
		}
		changes = append(changes, news)
		if e.EndsWith(news) {
			break
		}
	}
	return e.load.Check(changes)
}
