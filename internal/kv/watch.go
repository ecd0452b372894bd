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
	if err := c.begin(ctx); err != nil {
		return err
	}
	ready := flow.NewSignal()
	c.lock()
	c.watches++
	w := c.dispatcher.Watch(keys, after, ready.Raise)
	if c.closed {
		c.dispatcher.CancelAll(ErrClosed)
	}
	c.unlock()
	defer func() {
		c.lock()
		defer c.unlock()
		c.watches--
		w.Close()
	}()
	defer context.AfterFunc(ctx, ready.Raise)()
	for {
		<-ready
		c.lock()
		batch, err := w.Take()
		c.unlock()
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
