package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// watcher follows the epoch's keys from some key on, in one watch after another, until the last key is written.
type watcher struct {
	*nativeLoad
	name   string
	client *kv.Conn
	random *rand.Rand
}

func (w *watcher) follow(ctx context.Context, after meta.Revision) error {
	keys := meta.Range{Start: pick(w.random, w.Span.Start, pick(w.random, w.Keys...)), End: w.Span.End}
	for {
		record := w.recording.Watch(w.name, keys, after)
		for news, err := range w.client.Watch(ctx, keys, after) {
			if err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
			record(news)
			if w.EndsWith(news) {
				return nil
			}
			after = news.Revision
			if w.random.IntN(200) == 0 {
				break
			}
		}
		w.client = pick(w.random, w.clients...)
	}
}
