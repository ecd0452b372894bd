package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/serial"
	"github.com/shardd/shardd/router"
)

// history is what the callers asked and what they were told.
type history struct {
	calls        []*callRecord
	scans        []*scanRecord
	transactions []*transactionRecord
	views        []*viewRecord
	watches      []*watchRecord
	locks        []*lockRecord
	// etcd is nil unless there is an etcdWorkload. It has that one's calls, and the watches again.
	etcd *serial.History
	// boundaries is the keys of the splits that were acknowledged.
	boundaries []string
	// merges is the keys of those that were asked for. A late request can take effect long after its caller has gone.
	merges []string
	// held says that an operator has asked for a move or a transfer.
	held    bool
	moments moment
}

// moment orders the starts and ends of calls, even those at the same virtual time.
type moment int64

func (h *history) moment() moment {
	h.moments++
	return h.moments
}

// callRecord is one get or write.
type callRecord struct {
	client       string
	key          string
	change       *router.Change // nil for a get
	began, ended moment
	at           time.Duration
	// seen is the highest revision that the client had been given when the call began.
	seen   meta.Revision
	result *api.Result
	err    error
}

func (c *callRecord) unknown() bool { return errors.Is(c.err, router.ErrUnknownOutcome) }

// wrote reports whether the call is a write that was acknowledged as done, at a revision of its own.
func (c *callRecord) wrote() bool {
	return c.writes() && c.result != nil && c.result.Outcome == api.Outcome_OK && !c.result.Unnumbered
}

// writes is false for a renewal, which makes no version.
func (c *callRecord) writes() bool { return c.change != nil && c.change.Kind != api.Write_RENEW }

// stored is false for a delete that found no key.
func (c *callRecord) stored(versions ledger) bool {
	return c.wrote() && versions.asOf(c.key, c.revision()).revision == c.revision()
}

func (c *callRecord) revision() meta.Revision { return meta.Revision(c.result.GetRevision()) }

func (c *callRecord) String() string {
	text := fmt.Sprintf("%s at %.6f: ", c.client, c.at.Seconds())
	if c.change == nil {
		text += fmt.Sprintf("GET %q", c.key)
	} else {
		text += fmt.Sprintf("%v %q value=%.12q delta=%d ttl=%v", c.change.Kind, c.key, c.change.Value, c.change.Delta, c.change.TTL)
		if c.change.IfRevision != nil {
			text += fmt.Sprintf(" if=%d", *c.change.IfRevision)
		}
	}
	switch {
	case c.err != nil:
		return fmt.Sprintf("%s -> %v", text, c.err)
	case c.result != nil:
		return fmt.Sprintf("%s -> %v revision=%d value=%.12q sum=%d", text, c.result.Outcome, c.result.Revision, c.result.Value, c.result.Sum)
	}
	return text
}

// scanRecord is one scan, which may have been cancelled after some rows.
type scanRecord struct {
	client string
	query  router.Query
	// began is that of its snapshot, or 0 for a scan of the past.
	began, ended moment
	at           time.Duration
	rows         []*api.KeyValue
	revision     meta.Revision
	err          error
}

func (s *scanRecord) String() string {
	return fmt.Sprintf("%s at %.6f: SCAN %+v -> %d rows at %d, error %v", s.client, s.at.Seconds(), s.query, len(s.rows), s.revision, s.err)
}

// callsByKey keeps the order in which the calls began.
func (h *history) callsByKey() map[string][]*callRecord {
	byKey := map[string][]*callRecord{}
	for _, call := range h.calls {
		byKey[call.key] = append(byKey[call.key], call)
	}
	return byKey
}
