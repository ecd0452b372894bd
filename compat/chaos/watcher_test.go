package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/serial"
)

// watcher follows the epoch's keys from some key on, in one watch after another, until the last key is written.
type watcher struct {
	*load
	name    string
	client  *clientv3.Client
	random  *rand.Rand
	reached meta.Revision
	done    bool
}

func (w *watcher) follow(ctx context.Context) error {
	keys := meta.Range{Start: pick(w.random, w.Span.Start, pick(w.random, w.Keys...)), End: w.Span.End}
	for !w.done {
		if err := w.watch(ctx, keys); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		w.client = pick(w.random, w.clients...)
	}
	return nil
}

// watch returns at a random time, or if a compaction has overtaken it. It takes each response's header for a mark of progress.
func (w *watcher) watch(ctx context.Context, keys meta.Range) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tell := w.history.Watch(w.name, keys, w.reached)
	for response := range w.client.Watch(ctx, keys.Start, clientv3.WithRange(keys.End), clientv3.WithRev(int64(w.reached)+1), clientv3.WithPrevKV()) {
		if response.CompactRevision != 0 {
			w.reached = meta.Revision(response.CompactRevision) - 1
			return nil
		}
		if err := response.Err(); err != nil {
			return err
		}
		news := serial.News{Revision: meta.Revision(response.Header.Revision)}
		for _, e := range response.Events {
			event := serial.Event{Row: rowOf(e.Kv)}
			// The client may have begun or resumed the watch at the compacted revision, which has no previous values.
			if e.PrevKv != nil || event.Revision > w.reached+1 {
				event.Previous = new(rowOf(e.PrevKv))
			}
			news.Events = append(news.Events, event)
		}
		tell(news)
		w.reached = news.Revision
		w.done = slices.ContainsFunc(news.Events, func(e serial.Event) bool { return e.Key == w.LastKey })
		if w.done || w.random.IntN(100) == 0 {
			return nil
		}
		if w.random.IntN(10) == 0 {
			if err := w.client.RequestProgress(ctx); err != nil {
				return err
			}
		}
	}
	return errors.Join(errors.New("the watch has ended"), ctx.Err())
}
