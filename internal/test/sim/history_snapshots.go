package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// transactionRecord is one commit, which several clients may have sent under one request id.
type transactionRecord struct {
	*api.Transaction
	client string
	// ended is when the first answer came.
	began, ended moment
	at           time.Duration
	seen         meta.Revision
	// snapshot is the revision that an optimistic one read at.
	snapshot meta.Revision
	result   *api.Result
	// unknown says that a sending ended without an outcome.
	unknown bool
}

func (t *transactionRecord) String() string {
	text := fmt.Sprintf("%s at %.6f: TRANSACT %s", t.client, t.at.Seconds(), describeProto(t.Transaction))
	if t.result != nil {
		return fmt.Sprintf("%s -> %v revision=%d", text, t.result.Outcome, t.result.Revision)
	}
	return fmt.Sprintf("%s -> no answer, unknown=%v", text, t.unknown)
}

// answer takes in how one sending ended.
func (t *transactionRecord) answer(result *api.Result, err error, now moment) {
	switch {
	case result == nil:
		t.unknown = t.unknown || errors.Is(err, router.ErrUnknownOutcome)
	case t.result == nil:
		t.result = result
		t.ended = now
	case result.Outcome != t.result.Outcome || result.Revision != t.result.Revision || result.Deletions != t.result.Deletions:
		failf("%v\n  was sent again under its request id, and answered %s", t, describeProto(result))
	}
}

// viewRecord is all the keys that a snapshot had given by the end of one call, and its revision then.
type viewRecord struct {
	client string
	// began is the snapshot's beginning, or 0 for a read of the past.
	began, ended moment
	at           time.Duration
	revision     meta.Revision
	rows         []version
}

func (v *viewRecord) String() string {
	return fmt.Sprintf("%s at %.6f: READ at %d -> %v", v.client, v.at.Seconds(), v.revision, v.rows)
}

// watchRecord is one watch, from its opening to its end.
type watchRecord struct {
	client string
	keys   meta.Range
	after  meta.Revision
	// established is when its first news was taken, and lastHeard its last.
	began, established, lastHeard moment
	at                            time.Duration
	news                          []router.News
}

// reached is the revision to resume from.
func (w *watchRecord) reached() meta.Revision {
	if len(w.news) == 0 {
		return w.after
	}
	return w.news[len(w.news)-1].Revision
}

func (w *watchRecord) String() string {
	return fmt.Sprintf("%s at %.6f: WATCH %v after %d -> %d news through %d", w.client, w.at.Seconds(), w.keys, w.after, len(w.news), w.reached())
}
