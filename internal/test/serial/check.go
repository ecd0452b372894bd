package serial

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// Change is an entry of the log against which a history is checked.
type Change struct {
	Key, Value string
	Revision   meta.Revision
	Deleted    bool
}

func (c Change) String() string {
	if c.Deleted {
		return fmt.Sprintf("(%q deleted at %d)", c.Key, c.Revision)
	}
	return fmt.Sprintf("(%q=%.12q at %d)", c.Key, c.Value, c.Revision)
}

// Promises is those that hold only in some runs.
type Promises struct {
	// FullTerms says that the clocks were sound, so that no lease may end early in true time.
	FullTerms bool
	// Dense says that the history has the cluster's only caller, which met no failure. Each write must then add one to the
	// revision, from 1, and nothing else may add any.
	Dense bool
}

// Tally counts what a check has come across.
type Tally struct {
	// Writes counts the revisions with changes, Unanswered those of them whose caller never learnt of it, and LeaseEnds
	// those at which a lease's keys went.
	Writes, Unanswered, LeaseEnds int
	// Unchanged counts the answers without a revision of their own, and Refused the refusals.
	Unchanged, Refused int
	Events             int
}

// checker is one check of a history.
type checker struct {
	*History
	Promises
	timeline Timeline
	model    model
	// unordered has the revisions whose deletions several calls may have made, each in another order.
	unordered map[meta.Revision]bool
	tally     Tally
}

// Check is called when every call has ended. The log has all the changes to the history's keys, in any order. Should it miss
// one or make one up, the calls show that.
func (h *History) Check(log []Change, promises Promises) (Tally, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := &checker{History: h, Promises: promises, timeline: h.timeline(), model: model{versions: map[string][]Row{}}, unordered: map[meta.Revision]bool{}}
	for _, check := range []func() error{
		c.timeline.Check, func() error { return c.replay(log) }, c.checkAnswers, c.checkWatches, c.checkLeases, c.checkRefusedReads, c.checkDense,
	} {
		if err := check(); err != nil {
			return c.tally, err
		}
	}
	return c.tally, nil
}

// orphan is a revision with changes that no answer owns.
type orphan struct {
	changes []Row
	// suspects is the calls of unknown outcome that would have made just those changes, and lease the lease whose end would have.
	suspects []*txnCall
	lease    meta.LeaseID
}

// replay fills the model with the log, and wants each revision to be the work of one call or of one lease's end.
func (c *checker) replay(log []Change) error {
	logged, owners := map[meta.Revision][]Change{}, map[meta.Revision]*txnCall{}
	for _, change := range log {
		logged[change.Revision] = append(logged[change.Revision], change)
	}
	for _, t := range c.txns {
		if t.answered() && t.answer.Numbered {
			owners[t.answer.Header] = t
			logged[t.answer.Header] = slices.Clip(logged[t.answer.Header]) // It is replayed even if the log has nothing.
		}
	}
	var orphans []orphan
	for _, revision := range slices.Sorted(maps.Keys(logged)) {
		var changes []Row
		if t := owners[revision]; t != nil {
			if changes, _ = c.model.run(t.Txn, revision-1); !same(changes, logged[revision]) {
				return fmt.Errorf("%v\n  changed:   %v\n  should be: %v", t, logged[revision], changes)
			}
		} else {
			o := c.trace(revision, logged[revision])
			if changes = o.changes; changes == nil {
				return fmt.Errorf("neither a call nor the end of a lease accounts for %v, after %v", logged[revision], c.model.rows(meta.Range{}, revision-1, nil))
			}
			orphans = append(orphans, o)
		}
		c.model.apply(changes)
		c.tally.Writes += min(len(changes), 1)
	}
	return c.adopt(orphans)
}

func same(changes []Row, logged []Change) bool {
	return len(changes) == len(logged) && !slices.ContainsFunc(changes, func(row Row) bool {
		return !slices.Contains(logged, Change{Key: row.Key, Value: row.Value, Revision: row.Revision, Deleted: !row.present()})
	})
}

// trace looks for all that can have made a revision's changes.
func (c *checker) trace(revision meta.Revision, logged []Change) (o orphan) {
	explains := func(changes []Row) bool {
		if !same(changes, logged) {
			return false
		}
		c.unordered[revision] = c.unordered[revision] || o.changes != nil && !slices.Equal(o.changes, changes)
		o.changes = changes
		return true
	}
	seen := c.timeline.windowOf(revision).to
	for _, t := range c.txns {
		if t.unknown() && t.began < seen {
			if changes, _ := c.model.run(t.Txn, revision-1); explains(changes) {
				o.suspects = append(o.suspects, t)
			}
		}
	}
	if id := c.model.asOf(logged[0].Key, revision-1).Lease; id != 0 && explains(deletionsOf(c.model.leased(id, revision-1), revision)) {
		o.lease = id
	}
	return o
}

// adopt gives each orphan that the end of a lease cannot explain a call of its own. Deletions look alike, so a call that was
// given to one may have to be taken back for another.
func (c *checker) adopt(orphans []orphan) error {
	made := map[*txnCall]*orphan{}
	var assign func(o *orphan, tried map[*txnCall]bool) bool
	assign = func(o *orphan, tried map[*txnCall]bool) bool {
		return slices.ContainsFunc(o.suspects, func(t *txnCall) bool {
			if tried[t] {
				return false
			}
			tried[t] = true
			if made[t] != nil && !assign(made[t], tried) {
				return false
			}
			made[t] = o
			return true
		})
	}
	for i, o := range orphans {
		objection := errors.New("each call that could have has made another revision")
		if o.lease != 0 {
			objection = c.objectToEnd(o.lease, o.changes[0].Revision)
		}
		switch {
		case objection == nil:
			c.tally.LeaseEnds++
		case assign(&orphans[i], map[*txnCall]bool{}):
			c.tally.Unanswered++
		default:
			return fmt.Errorf("nothing accounts for %v: %w", o.changes, objection)
		}
	}
	return nil
}

// checkAnswers runs each transaction on the keys as it found them.
func (c *checker) checkAnswers() error {
	for _, t := range c.txns {
		got := t.answer
		if !t.answered() || got.Refusal != "" {
			continue
		}
		before := cmp.Or(t.At, got.Header)
		if got.Numbered {
			before--
		} else {
			c.tally.Unchanged++
		}
		changes, want := c.model.run(t.Txn, before)
		if !got.Numbered && len(changes) > 0 {
			return fmt.Errorf("%v\n  took no revision, and should have changed %v", t, changes)
		}
		if got.Failed != want.Failed || got.Deleted != want.Deleted || !slices.EqualFunc(got.Pages, want.Pages, Page.matches) {
			return fmt.Errorf("%v\n  should be: failed=%v deleted=%d pages=%v", t, want.Failed, want.Deleted, want.Pages)
		}
	}
	return nil
}

func (p Page) matches(want Page) bool {
	return slices.Equal(p.Rows, want.Rows) && (p.Count == nil || *p.Count == *want.Count)
}

// checkWatches wants each piece of news to be all that happened since the one before.
func (c *checker) checkWatches() error {
	for _, w := range c.watches {
		reached := w.after
		for _, news := range w.news {
			reached = cmp.Or(reached, news.Revision)
			first, _ := slices.BinarySearchFunc(c.model.events, reached+1, func(row Row, r meta.Revision) int { return cmp.Compare(row.Revision, r) })
			var want []Row
			for _, row := range c.model.events[first:] {
				if row.Revision > news.Revision {
					break
				}
				if w.keys.Contains(row.Key) {
					want = append(want, row)
				}
			}
			if news.Revision < reached || !c.tell(news.Events, want) {
				return fmt.Errorf("%v\n  after %d gave: %+v\n  should be: %v", w, reached, news, want)
			}
			reached = news.Revision
			c.tally.Events += len(want)
		}
	}
	return nil
}

// tell reports whether some events are the given changes, in their order and with what each replaced.
func (c *checker) tell(events []Event, changes []Row) bool {
	for i, e := range events {
		inPlace := i < len(changes) && (e.Row == changes[i] || c.unordered[e.Revision] && e.Revision == changes[i].Revision && slices.Contains(changes, e.Row))
		previous := c.model.asOf(e.Key, e.Revision-1)
		if !inPlace || e.Previous != nil && *e.Previous != previous && (e.Previous.present() || previous.present()) {
			return false
		}
	}
	return len(events) == len(changes)
}

func (c *checker) checkDense() error {
	if !c.Dense {
		return nil
	}
	last := meta.Revision(1)
	for _, row := range c.model.events {
		if row.Revision > last+1 {
			break
		}
		last = row.Revision
	}
	for _, s := range c.timeline {
		if s.Revision > last || s.Revision < 1 {
			return fmt.Errorf("revision %d changed nothing, and %d was shown to %v", last+1, s.Revision, s.Call)
		}
	}
	return nil
}
