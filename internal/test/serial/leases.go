package serial

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

// An id can be granted again once its lease has ended, and a caller cannot tell which life of an id it has met. So the
// rules here speak only of what must lie between two findings: a grant between one of absence and one of presence, and
// the other way round a revocation or a whole time to live.

// LeaseKind is what a LeaseOp does.
type LeaseKind string

// The kinds.
const (
	Grant   LeaseKind = "GRANT"
	Renew   LeaseKind = "RENEW"
	Revoke  LeaseKind = "REVOKE"
	inspect LeaseKind = "INSPECT"
)

// LeaseOp is a call on a lease. TTL is the lease's, whatever the kind.
type LeaseOp struct {
	Kind LeaseKind
	ID   meta.LeaseID
	TTL  time.Duration
}

type leaseCall struct {
	call
	LeaseOp
	found bool
	// keys is what an inspection has listed.
	keys [][]byte
}

func (l *leaseCall) String() string {
	return l.describe(l.LeaseOp, fmt.Sprintf("found=%v keys=%q", l.found, l.keys))
}

// mayHave reports whether the call may have granted, renewed or revoked a lease. A revocation that has been sent twice
// does not find the lease that it has ended.
func (l *leaseCall) mayHave(kind LeaseKind, id meta.LeaseID) bool {
	return l.Kind == kind && l.ID == id && (l.unknown() || l.answered() && (kind == Revoke || l.found != (kind == Grant)))
}

func (l *leaseCall) has(kind LeaseKind, id meta.LeaseID) bool {
	return l.answered() && l.mayHave(kind, id)
}

// finding is a sign that a lease was there, or was not, at some instant of a window.
type finding struct {
	window
	id meta.LeaseID
	by fmt.Stringer
}

// findings lists the signs of leases' presence and those of their absence.
func (c *checker) findings() (present, absent []finding) {
	for _, l := range c.leases {
		f := finding{window: l.window(), id: l.ID, by: l}
		if l.answered() && l.found {
			present = append(present, f)
		}
		if l.answered() && (!l.found || l.Kind == Revoke) {
			absent = append(absent, f)
		}
	}
	for _, t := range c.txns {
		if ids := t.Leases(); t.answered() && t.answer.Refusal == NoLease && len(ids) == 1 {
			c.tally.Refused++
			absent = append(absent, finding{window: t.window(), id: ids[0], by: t})
		}
	}
	for _, row := range c.model.events {
		if row.Lease != 0 {
			present = append(present, finding{window: c.timeline.windowOf(row.Revision), id: row.Lease, by: row})
		}
	}
	return present, absent
}

func (c *checker) checkLeases() error {
	present, absent := c.findings()
	for _, l := range c.leases {
		if l.Kind == inspect && l.answered() && !c.hadKeys(l.ID, l.window(), l.keys) {
			return fmt.Errorf("%v\n  lists keys that the lease never had during the call", l)
		}
	}
	for _, gone := range absent {
		if !c.hadKeys(gone.id, gone.window, nil) {
			return fmt.Errorf("%v\n  was outlived by some of the keys of lease %d", gone.by, gone.id)
		}
		if err := c.objectToEndBy(gone.id, gone.window); err != nil {
			return fmt.Errorf("%v\n  found no lease: %w", gone.by, err)
		}
		for _, there := range present {
			if there.id == gone.id && gone.to < there.from && !c.mayBeGranted(gone.id, window{gone.from, there.to}) {
				return fmt.Errorf("%v\n  found lease %d, with no grant since %v", there.by, there.id, gone.by)
			}
		}
	}
	return nil
}

// hadKeys reports whether a lease had just these keys at some revision within a window.
func (c *checker) hadKeys(id meta.LeaseID, w window, keys [][]byte) bool {
	lowest, highest := c.timeline.revisionsIn(w)
	hadAt := func(revision meta.Revision) bool {
		return slices.EqualFunc(c.model.leased(id, revision), keys, func(row Row, key []byte) bool { return row.Key == string(key) })
	}
	return hadAt(lowest) || slices.ContainsFunc(c.model.events, func(row Row) bool {
		return lowest < row.Revision && row.Revision <= highest && hadAt(row.Revision)
	})
}

func (c *checker) mayBeGranted(id meta.LeaseID, w window) bool {
	return slices.ContainsFunc(c.leases, func(l *leaseCall) bool { return l.mayHave(Grant, id) && l.began < w.to && l.ended > w.from })
}

// objectToEnd says why a revision cannot be the end of a lease, if there is a reason.
func (c *checker) objectToEnd(id meta.LeaseID, revision meta.Revision) error {
	end := c.timeline.windowOf(revision)
	i := slices.IndexFunc(c.model.events, func(row Row) bool { return row.Revision > revision && row.Lease == id })
	if i >= 0 && !c.mayBeGranted(id, window{end.from, c.timeline.windowOf(c.model.events[i].Revision).to}) {
		return fmt.Errorf("lease %d went on to get %v", id, c.model.events[i])
	}
	return c.objectToEndBy(id, end)
}

// objectToEndBy says why a lease cannot have been absent within a window, if there is a reason: nobody can have revoked it
// since its last grant, and it had time left.
func (c *checker) objectToEndBy(id meta.LeaseID, w window) error {
	var granted moment
	var promise *leaseCall
	for _, l := range c.leases {
		if l.has(Grant, id) && l.ended < w.from {
			granted = l.began
		}
		// A renewal that ended later is of the same life, unless a grant can have come between.
		if (l.has(Grant, id) || l.has(Renew, id)) && (l.ended < w.from || !c.mayBeGranted(id, window{w.from, l.ended})) {
			promise = l
		}
	}
	revoked := slices.ContainsFunc(c.leases, func(l *leaseCall) bool { return l.mayHave(Revoke, id) && l.began < w.to && l.ended > granted })
	if !c.FullTerms || revoked || promise == nil || c.timeOf(w.to) >= promise.at+promise.TTL {
		return nil
	}
	return fmt.Errorf("lease %d was over by %.6f, too soon after %v", id, c.timeOf(w.to).Seconds(), promise)
}
