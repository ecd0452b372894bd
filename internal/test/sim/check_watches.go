package sim

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// checkWatches holds each watch to the stored versions between its first and last revisions. Since every revision that
// it gives is above the one before, neither a notice of progress nor the rest of a transaction can come early or late.
// Only an idle etcd cluster may repeat a notice, since its revisions stand still.
func checkWatches(h *history, versions ledger, etcd bool, stats Stats) {
	for _, w := range h.watches {
		if len(w.news) == 0 {
			continue
		}
		start := w.news[0].Revision
		if len(w.news[0].Events) > 0 || w.after != 0 && start != w.after {
			failf("%v\n  begins with %+v", w, w.news[0])
		}
		var got []version
		for i, news := range w.news[1:] {
			if repeats := etcd && len(news.Events) == 0 && news.Revision == w.news[i].Revision; news.Revision <= w.news[i].Revision && !repeats {
				failf("%v\n  gives revision %d after %d", w, news.Revision, w.news[i].Revision)
			}
			if len(news.Events) == 0 {
				stats[ProgressNotices]++
			}
			for _, e := range news.Events {
				got = append(got, version{key: e.Key, value: string(e.Value), revision: news.Revision, deleted: e.Deleted, expiring: e.Expires != 0})
			}
		}
		stats[WatchEvents] += len(got)
		if want := versions.between(w.keys, start, w.reached()); !slices.Equal(got, want) {
			same := 0
			for same < min(len(got), len(want)) && got[same] == want[same] {
				same++
			}
			failf("%v\n  after %d events gave: %v\n  should be: %v", w, same, got[same:min(same+3, len(got))], want[same:min(same+3, len(want))])
		}
		if w.after == 0 {
			w.checkStart(h, versions, start)
		}
	}
}

// checkStart wants "now" to lie between the writes that had ended when the watch began and those that began once it was established.
func (w *watchRecord) checkStart(h *history, versions ledger, start meta.Revision) {
	for _, call := range h.calls {
		early, late := call.ended < w.began && call.revision() > start, call.began > w.established && call.revision() <= start
		if (early || late) && w.keys.Contains(call.key) && call.stored(versions) {
			failf("%v\n  starts at %d, on the wrong side of %v", w, start, call)
		}
	}
}
