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
		if err := c.watch(ctx, Clip(keys), after, yield); err != nil {
			yield(News{}, fmt.Errorf("watch: %w", err))
		}
	}
}

func (c *Conn) watch(ctx context.Context, keys meta.Range, after meta.Revision, yield func(News, error) bool) error {
	if keys.Empty() {
		return fmt.Errorf("%w: the range holds no key, as its end is not above its start", ErrInvalid)
	}
	if err := CheckRevision(after); err != nil {
		return err
	}
	if err := c.calls.discovery.ready(ctx); err != nil {
		return err
	}
	d := c.driver
	ready := flow.NewSignal()
	d.lock()
	d.watches++
	w := d.dispatcher.Watch(keys, after, ready.Raise)
	d.unlock()
	defer func() {
		d.lock()
		defer d.unlock()
		d.watches--
		d.dispatcher.CloseWatch(w)
	}()
	defer context.AfterFunc(ctx, ready.Raise)()
	for {
		<-ready
		d.lock()
		batch, err := d.dispatcher.TakeNews(w)
		d.unlock()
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
