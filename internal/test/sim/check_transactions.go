package sim

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// checkTransactions replays each that committed on the state just below its revision, and adds what it should have
// written to the history, as one call for each key. The checkers of single calls then find any part that is missing,
// stored twice or out of order, and any trace of a transaction that did not commit.
func checkTransactions(h *history, versions ledger, pins *pinChecker, stats Stats) {
	for _, t := range h.transactions {
		switch outcome, revision := t.result.GetOutcome(), meta.Revision(t.result.GetRevision()); {
		case t.result == nil && t.unknown:
			if revision, otherwise := t.find(versions); revision != 0 {
				stats[UnansweredCommits]++
				t.ended = math.MaxInt64
				h.calls = append(h.calls, t.replay(versions, revision, otherwise)...)
			}
		case t.result == nil:
		case outcome == api.Outcome_CONDITION_FAILED && t.Optimistic:
			stats[Conflicts]++
			t.checkConflict(versions, pins)
		case t.result.Unnumbered && meta.Commits(outcome, t.Transaction):
			t.checkUnchanged(versions)
		case outcome == api.Outcome_OK || outcome == api.Outcome_CONDITION_FAILED:
			stats[Commits]++
			h.calls = append(h.calls, t.replay(versions, revision, outcome != api.Outcome_OK)...)
		default:
			stats[FailedAdds]++
			t.checkFault(versions)
		}
	}
}

func (t *transactionRecord) branch(otherwise bool) map[string][]*api.Write {
	ops, byKey := t.Then, map[string][]*api.Write{}
	if otherwise {
		ops = t.Otherwise
	}
	for _, op := range ops {
		byKey[string(op.Key)] = append(byKey[string(op.Key)], op)
	}
	return byKey
}

// netChange is what a key's operations come to, on a version. It is nil if they only hold the key, or fail.
func netChange(ops []*api.Write, before version) (net *router.Change, outcome api.Outcome) {
	value, present := before.value, !before.deleted
	for _, op := range ops {
		switch op.Kind {
		case api.Write_PUT:
			net, value, present = &router.Change{Value: op.Value, TTL: time.Duration(op.Ttl) * us}, string(op.Value), true
		case api.Write_DELETE:
			net, present = &router.Change{Kind: api.Write_DELETE}, false
		case api.Write_ADD:
			sum := new(big.Int)
			if _, numeric := sum.SetString(value, 10); !present {
				sum.SetInt64(0)
			} else if !numeric {
				return nil, api.Outcome_NOT_A_NUMBER
			}
			if !sum.Add(sum, big.NewInt(op.Delta)).IsInt64() {
				return nil, api.Outcome_OVERFLOW
			}
			value, present, net = sum.String(), true, cmp.Or(net, &router.Change{Kind: api.Write_ADD})
			net.Delta += op.Delta
			if net.Kind != api.Write_ADD {
				net = &router.Change{Value: []byte(value), TTL: net.TTL}
			}
		default:
		}
	}
	return net, api.Outcome_OK
}

// find looks for a version that only this transaction can have made.
func (t *transactionRecord) find(versions ledger) (revision meta.Revision, otherwise bool) {
	for _, otherwise := range [...]bool{false, true} {
		byKey := t.branch(otherwise)
		for _, key := range slices.Sorted(maps.Keys(byKey)) {
			for _, v := range versions[key] {
				before := versions.asOf(key, v.revision-1)
				if net, _ := netChange(byKey[key], before); net != nil && !v.deleted && explains(&callRecord{change: net}, before, v) {
					return v.revision, otherwise
				}
			}
		}
	}
	return 0, false
}

func (t *transactionRecord) replay(versions ledger, revision meta.Revision, otherwise bool) (calls []*callRecord) {
	if revision <= t.seen {
		failf("the client had seen revision %d before %v", t.seen, t)
	}
	if holds := t.holds(versions, revision-1); holds == otherwise {
		failf("%v\n  committed at %d, where its conditions were %v", t, revision, holds)
	}
	byKey := t.branch(otherwise)
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		before := versions.asOf(key, revision-1)
		net, outcome := netChange(byKey[key], before)
		if outcome != api.Outcome_OK {
			failf("%v\n  committed at %d, where it should have met %v in %v", t, revision, outcome, before)
		}
		if net != nil {
			result := &api.Result{Revision: int64(revision), Sum: sumOf(net, versions.asOf(key, revision))}
			calls = append(calls, &callRecord{client: t.client + "'s transaction", key: key, change: net, began: t.began, ended: t.ended, at: t.at, result: result})
		}
	}
	return calls
}

// checkUnchanged wants a transaction that took no revision to have had nothing to change, at the one that it was given.
func (t *transactionRecord) checkUnchanged(versions ledger) {
	revision := meta.Revision(t.result.Revision)
	for _, call := range t.replay(versions, revision+1, t.result.Outcome != api.Outcome_OK) {
		if call.change.Kind != api.Write_DELETE || !versions.asOf(call.key, revision).deleted {
			failf("%v\n  took no revision, and should have changed %q", t, call.key)
		}
	}
}

func (t *transactionRecord) holds(versions ledger, revision meta.Revision) bool {
	return !slices.ContainsFunc(t.Conditions, func(c *api.Condition) bool { return !meets(versions.asOf(string(c.Key), revision), c) }) &&
		!slices.ContainsFunc(t.Scanned, func(span *api.Span) bool {
			return len(versions.between(meta.RangeFrom(span), meta.Revision(t.ReadRevision), revision)) > 0
		})
}

func meets(v version, c *api.Condition) bool {
	order := cmp.Compare(v.value, string(c.Value))
	if c.Revision != nil {
		order = cmp.Compare(int64(v.row().revision), *c.Revision)
	} else if v.deleted {
		return c.Is == api.Condition_NOT_EQUAL
	}
	return [...]bool{api.Condition_EQUAL: order == 0, api.Condition_NOT_EQUAL: order != 0, api.Condition_LESS: order < 0, api.Condition_GREATER: order > 0}[c.Is]
}

// checkConflict wants a reason for a conflict: a write to something that was read, or a scan from before the history.
func (t *transactionRecord) checkConflict(versions ledger, pins *pinChecker) {
	read := meta.Ranges(t.Scanned)
	for _, c := range t.Conditions {
		read = append(read, meta.Only(string(c.Key)))
	}
	changed := func(keys meta.Range) bool {
		return len(versions.between(keys, t.snapshot, meta.Revision(t.result.Revision))) > 0
	}
	if !slices.ContainsFunc(read, changed) && (len(t.Scanned) == 0 || !pins.outlived(t.snapshot)) {
		failf("%v\n  read at %d, and conflicts with nothing", t, t.snapshot)
	}
}

// checkFault wants the key that a failed transaction names to have had a value on which a branch fails in that way.
func (t *transactionRecord) checkFault(versions ledger) {
	for _, fault := range t.result.Verdict.GetFaults() {
		for _, otherwise := range [...]bool{false, true} {
			ops := t.branch(otherwise)[string(fault.Key)]
			for _, v := range append(slices.Clip(versions[string(fault.Key)]), version{deleted: true}) {
				if _, outcome := netChange(ops, v); outcome == t.result.Outcome {
					return
				}
			}
		}
	}
	failf("%v\n  has no add that could fail so", t)
}

// checkViews holds each snapshot to the state at its revision, and that to every write acknowledged before it began.
func checkViews(h *history, versions ledger) {
	byKey := h.callsByKey()
	for _, view := range h.views {
		for _, row := range view.rows {
			if want := versions.asOf(row.key, view.revision).row(); row != want {
				failf("%v\n  should have %v", view, want)
			}
			for _, call := range byKey[row.key] {
				if call.ended < view.began && call.revision() > view.revision && call.stored(versions) {
					failf("%v\n  misses the earlier %v", view, call)
				}
			}
		}
	}
}
