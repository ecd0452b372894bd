package sim

import (
	"bytes"
	"errors"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/placement/recovery"
)

// aftermath is what an operator was told during a recovery, and what the keys hold after it. Its checks go by the
// callers' history and the ledger, and know nothing of links or gaps.
type aftermath struct {
	*script
	losses []*api.Loss
	// planned is the torn transactions that the plans named.
	planned []*api.TornTransaction
	// rolledBackTo is 0 unless the operator chose that.
	rolledBackTo meta.Revision
	found        map[string]*api.Result
}

// recoverStubbornly runs a recovery again and again until it ends, while it and the nodes crash at any step.
func (s *script) recoverStubbornly() *aftermath {
	a, r := &aftermath{script: s}, s.newRecoveryHost()
	rollsBack, crashes := s.chance(0.5), 8
	r.afterChange = func(what string) error {
		if what == api.Write_ROLL_BACK.String() {
			s.expect(rollsBack, "no rollback that was not asked for")
			a.rolledBackTo = r.revision
		}
		if crashes == 0 || !s.chance(0.3) {
			return nil
		}
		crashes--
		s.advance(s.upTo(100 * ms))
		if s.chance(0.7) {
			m := pick(s.world, s.cluster.staying()...)
			m.crash()
			m.start()
		}
		return errCutShort
	}
	for {
		plan, choice := r.plan(), recovery.Choice{}
		a.losses = append(a.losses, plan.Losses...)
		a.planned = append(a.planned, plan.Torn...)
		switch {
		case len(plan.Torn) == 0 || plan.Report.RollbackBegun:
		case rollsBack && plan.Report.RollbackRevision != 0:
			choice.RollBackTo = meta.Revision(plan.Report.RollbackRevision)
		default:
			choice.KeepWrites = true
		}
		done, err := r.apply(plan, choice)
		if err != nil {
			s.expect(errors.Is(err, errCutShort) || errors.Is(err, recovery.ErrChoice), "a recovery, not %v", err)
			continue
		}
		a.losses = append(a.losses, done.Losses...)
		return a
	}
}

func (a *aftermath) mayHaveLost(key string) bool {
	return slices.ContainsFunc(a.losses, func(loss *api.Loss) bool {
		return meta.ShardID(loss.Shard) != meta.SystemShard && meta.RangeFrom(loss.Keys).Contains(key)
	})
}

// checkKey takes the key's last write that was acknowledged, or stored by any replica.
func (a *aftermath) checkKey(key string, applied meta.Revision) {
	found, versions := a.found[key], a.cluster.observer.versions
	switch {
	case a.mayHaveLost(key):
	case a.rolledBackTo != 0:
		want := versions.asOf(key, a.rolledBackTo)
		a.expect(want.deleted == (found.Revision == 0) && want.value == string(found.Value), "%v after the rollback, not %v", want, found)
	default:
		since := versions.between(meta.Only(key), applied-1, meta.Newest-1)
		kept := meta.Revision(found.Revision) >= applied
		if found.Outcome == api.Outcome_NOT_FOUND {
			kept = applied == 0 || slices.ContainsFunc(since, func(v version) bool { return v.deleted })
		}
		a.expect(kept, "one of %v, not %v", since, found)
	}
}

// committedAs gives the revision and operations of a transaction, by its answer or else by a value that only it puts.
func (a *aftermath) committedAs(t *transactionRecord) (meta.Revision, []*api.Write) {
	if t.result != nil {
		switch {
		case !meta.Commits(t.result.Outcome, t.Transaction):
			return 0, nil
		case t.result.Outcome == api.Outcome_OK:
			return meta.Revision(t.result.Revision), t.Then
		default:
			return meta.Revision(t.result.Revision), t.Otherwise
		}
	}
	for _, ops := range [][]*api.Write{t.Then, t.Otherwise} {
		for _, op := range ops {
			matches := slices.DeleteFunc(slices.Clone(a.cluster.observer.versions[string(op.Key)]), func(v version) bool { return v.value != string(op.Value) })
			if op.Kind == api.Write_PUT && len(op.Value) > 0 && len(matches) == 1 && a.putsOf(op) == 1 {
				return matches[0].revision, ops
			}
		}
	}
	return 0, nil
}

func (a *aftermath) putsOf(put *api.Write) (count int) {
	for _, t := range a.history.transactions {
		for _, op := range slices.Concat(t.Then, t.Otherwise) {
			if bytes.Equal(op.Key, put.Key) && bytes.Equal(op.Value, put.Value) {
				count++
			}
		}
	}
	return count
}

// isLost reports whether a key shows that it lacks a write, which was certain to store a version unless it is a delete.
func (a *aftermath) isLost(op *api.Write, revision meta.Revision) bool {
	found := meta.Revision(a.found[string(op.Key)].GetRevision())
	if found != 0 || op.Kind == api.Write_DELETE {
		return found != 0 && found < revision
	}
	deleted := func(v version) bool { return v.deleted }
	return !slices.ContainsFunc(a.cluster.observer.versions.between(meta.Only(string(op.Key)), revision-1, meta.Newest-1), deleted)
}

// checkTransaction wants it whole, gone, or named in a plan with every key that still shows its write.
func (a *aftermath) checkTransaction(t *transactionRecord) {
	revision, ops := a.committedAs(t)
	var kept, lost []string
	for _, op := range ops {
		switch key := string(op.Key); {
		case op.Kind == api.Write_HOLD || a.found[key] == nil:
		case meta.Revision(a.found[key].Revision) == revision:
			kept = append(kept, key)
		case a.isLost(op, revision):
			lost = append(lost, key)
		}
	}
	if a.rolledBackTo != 0 {
		a.expect(len(kept) == 0 || len(lost) == 0 && revision <= a.rolledBackTo, "%v whole or undone, but it has %q and lacks %q", t, kept, lost)
		return
	}
	if len(kept) == 0 || len(lost) == 0 {
		return
	}
	named := slices.ContainsFunc(a.planned, func(torn *api.TornTransaction) bool {
		unnamed := func(key string) bool {
			return !slices.ContainsFunc(torn.Kept, func(named []byte) bool { return string(named) == key })
		}
		return meta.Revision(torn.Revision) == revision && !slices.ContainsFunc(kept, unnamed)
	})
	a.expect(named, "a plan that names %v, which has %q and lacks %q, among %v", t, kept, lost, a.planned)
}

// checkAlarms wants no write called lost that is there.
func (a *aftermath) checkAlarms() {
	for _, torn := range a.planned {
		for key, found := range a.found {
			named := slices.Contains(meta.Ranges(torn.Lost), meta.Only(key))
			a.expect(!named || found.Revision != torn.Revision, "no false alarm of %q, as in %v", key, torn)
		}
	}
}
