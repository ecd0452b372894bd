package kv

import (
	"context"
	"fmt"
	"iter"

	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// News is all that happened in a watched range at one revision.
type News = router.News

// Watch yields the changes after a revision, or with 0 from now on, until ctx ends. An error comes last.
func (c *Conn) Watch(ctx context.Context, keys meta.Range, after meta.Revision) iter.Seq2[News, error] {
	return func(yield func(News, error) bool) {
		if err := c.watch(ctx, keys, after, yield); err != nil {
			yield(News{}, fmt.Errorf("watch: %w", err))
		}
	}
}

func (c *Conn) watch(ctx context.Context, keys meta.Range, after meta.Revision, yield func(News, error) bool) error {
	ready := flow.NewSignal()
	w, err := c.OpenWatch(ctx, keys, after, router.WatchOptions{}, ready.Raise)
	if err != nil {
		return err
	}
	defer w.Close()
	defer context.AfterFunc(ctx, ready.Raise)()
	for {
		<-ready
		batch, _, err := w.Take(meta.Newest)
		for _, news := range batch {
			if ctx.Err() == nil && !yield(news, nil) {
				return nil
			}
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w: stopped (%w)", ErrUnavailable, ctx.Err())
		}
		if err != nil {
			return err
		}
	}
}

// Watch is an open watch. It has no goroutine, so one caller can serve any number of them.
type Watch struct {
	driver *driver
	watch  *router.Watch
}

// OpenWatch starts a watch, which the caller must close. ready is called when there may be something for Take. It must not
// block or use the Conn.
func (c *Conn) OpenWatch(ctx context.Context, keys meta.Range, after meta.Revision, options router.WatchOptions, ready func()) (*Watch, error) {
	if keys = Clip(keys); keys.Empty() {
		return nil, fmt.Errorf("%w: the range holds no key, as its end is not above its start", ErrInvalid)
	}
	if err := CheckRevision(after); err != nil {
		return nil, err
	}
	if err := c.calls.discovery.ready(ctx); err != nil {
		return nil, err
	}
	d := c.driver
	d.lock()
	defer d.unlock()
	d.watches++
	return &Watch{driver: d, watch: d.dispatcher.WatchWith(keys, after, options, ready)}, nil
}

// Take hands over the news that has gathered through a revision, and says through which one the caller has now had every event.
// An error comes after all earlier news, and is the end of the watch.
func (w *Watch) Take(through meta.Revision) (news []News, taken meta.Revision, err error) {
	w.driver.lock()
	defer w.driver.unlock()
	news, err = w.driver.dispatcher.TakeNewsThrough(w.watch, through)
	return news, w.watch.Taken(), err
}

// Close ends the watch. Call it once.
func (w *Watch) Close() {
	w.driver.lock()
	defer w.driver.unlock()
	w.driver.watches--
	w.driver.dispatcher.CloseWatch(w.watch)
}

// Hasten is router.Dispatcher.Hasten.
func (c *Conn) Hasten(through meta.Revision, watches []*Watch) {
	routed := make([]*router.Watch, len(watches))
	for i, w := range watches {
		routed[i] = w.watch
	}
	c.driver.lock()
	defer c.driver.unlock()
	c.driver.dispatcher.Hasten(through, routed...)
}
