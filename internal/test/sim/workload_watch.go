package sim

import (
	"errors"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// watcher follows one range through a run, in one watch after another. Once the callers stop it must catch up.
type watcher struct {
	*workload
	client *client
	keys   meta.Range
	// stall is the chance that it leaves its news lying for a while.
	stall  float64
	record *watchRecord
	watch  *router.Watch
	// tell passes the watch's news on to the history of an etcdWorkload, if there is one.
	tell func(router.News)
	// goal is 0 until the callers have stopped.
	goal meta.Revision
	end  func()
}

func (w *workload) runWatcher(c *client) {
	keys := pick(w.world, meta.Range{}, meta.Only(pick(w.world, w.mix.Keys...)), meta.Only(pick(w.world, w.mix.Keys...)), w.drawRange())
	if !keys.Empty() && !w.stopped {
		x := &watcher{workload: w, client: c, keys: keys, stall: pick(w.world, 0, 0, 0.2)}
		x.end = w.begin(x)
		c.dispatcher.LimitWatches(pick(w.world, 1, 1000, 64<<20, 64<<20))
		x.open(pick(w.world, 0, w.pastRevision()))
		x.review()
	}
}

func (x *watcher) String() string { return x.record.String() }

func (x *watcher) open(after meta.Revision) {
	record := &watchRecord{client: x.client.name, keys: x.keys, after: after, began: x.history.moment(), at: x.now}
	x.record = record
	x.history.watches = append(x.history.watches, record)
	x.tell = func(router.News) {}
	var options router.WatchOptions
	if x.history.etcd != nil {
		options = router.WatchOptions{Previous: x.chance(0.5), Shared: x.chance(0.5)}
		told := x.history.etcd.Watch(x.client.name, x.keys, after)
		x.tell = func(news router.News) { told(etcdNews(news, options)) }
	}
	x.logf("begins %v", record)
	ready := func() {
		wait := x.upTo(ms)
		if x.faultChance(x.stall) {
			wait = x.between(0, 3*time.Second)
		}
		x.after(wait, func() {
			if x.record == record && x.watch != nil {
				x.take()
			}
		})
	}
	x.client.handle(func() { x.watch = x.client.dispatcher.WatchWith(x.keys, after, options, ready) })
}

func (x *watcher) take() {
	var news []router.News
	var err error
	x.client.handle(func() { news, err = x.client.dispatcher.TakeNews(x.watch) })
	record := x.record
	if len(record.news) == 0 {
		record.established = x.history.moment()
	}
	record.news = append(record.news, news...)
	for _, piece := range news {
		x.tell(piece)
	}
	if len(record.news) > 0 {
		x.tell(router.News{Revision: x.watch.Taken()})
	}
	if len(news) > 0 {
		record.lastHeard = x.history.moments
		x.client.seen = max(x.client.seen, record.reached())
	}
	switch {
	case err == nil:
	case errors.Is(err, errCancelled):
		x.reopen(record.reached())
	case errors.Is(err, router.ErrCompacted) && x.pins.outlived(record.reached()):
		x.stats[WatchesCompacted]++
		x.reopen(0)
	default:
		failf("%v\n  failed: %v", record, err)
	}
}

func (x *watcher) reopen(after meta.Revision) {
	x.close()
	x.open(after)
}

func (x *watcher) close() {
	x.client.handle(func() { x.client.dispatcher.CloseWatch(x.watch) })
	x.watch = nil
}

// review now and then moves the watch to another client, and in the end waits for it to catch up.
func (x *watcher) review() {
	if x.stopped && x.goal == 0 {
		x.goal = max(x.versions.newest(x.keys), 1)
		if x.chance(0.02) && !x.client.cluster.scenario.Etcd { // There revisions stand still without writes.
			x.goal = max(x.goal, x.record.reached()) + 1 // In an idle range only a notice of progress gets there.
		}
	}
	switch {
	case x.goal != 0 && len(x.record.news) > 0 && x.record.reached() >= x.goal:
		x.close()
		x.end()
		return
	case x.faultChance(0.03):
		x.stats[WatchesResumed]++
		x.close()
		x.client = pick(x.world, x.clients...)
		x.open(x.record.reached())
	case x.history.etcd != nil && x.client.seen != 0 && x.chance(0.5): // As for etcd's request for progress.
		x.client.handle(func() { x.client.dispatcher.Hasten(x.client.seen, x.watch) })
	}
	x.after(x.between(0, 200*ms), x.review)
}
