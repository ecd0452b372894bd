package recovery

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// maxUndoneKeys is how many of the keys that a rollback changes are listed. All are counted.
const maxUndoneKeys = 10_000

// Findings is what a recovery does to transactions.
type Findings struct {
	// Report is never nil in a plan.
	Report *api.TransactionReport
	// Torn lists the torn transactions, in order of revision.
	Torn []*api.TornTransaction
	// UndoneKeys lists the lowest of the keys that a rollback would change.
	UndoneKeys [][]byte

	// consistent is the latest revision at which no transaction is torn, or 0 if no transaction is torn at all.
	consistent meta.Revision
	// committed is the transactions to roll forward: those that have committed and still hold locks.
	committed []*transaction
}

// examine asks the survivors what they know of transactions. It changes nothing.
func (r *Run) examine(inv *Inventory) (Findings, error) {
	s, err := inv.sources(r.retries < leaderWaitRetries)
	if err != nil {
		return Findings{}, err
	}
	e, err := gatherEvidence(r.Cluster, s)
	if err != nil {
		return Findings{}, err
	}
	f := e.findings()
	if f.consistent == 0 || f.consistent < e.gcThreshold {
		return f, nil
	}
	f.Report.RollbackRevision = int64(f.consistent)
	return f, f.measureRollback(r.Cluster, s)
}

// findings sorts the suspects into aborted, committed and torn, and finds the revision just before the first tear.
func (e *evidence) findings() Findings {
	f := Findings{Report: &api.TransactionReport{UncheckedBefore: int64(e.unchecked)}}
	unlisted := e.unlisted
	for _, id := range e.sortedSuspects() {
		t := e.known[id]
		if t.commit == 0 {
			f.Report.Aborted++
			continue
		}
		if len(t.locks) > 0 {
			f.Report.Finished++
			f.committed = append(f.committed, t)
		}
		if t.partial {
			unlisted = meta.Sooner(unlisted, t.commit)
		} else if torn := t.tear(e.gaps); torn != nil {
			f.Torn = append(f.Torn, torn)
		}
	}
	slices.SortStableFunc(f.Torn, func(a, b *api.TornTransaction) int { return cmp.Compare(a.Revision, b.Revision) })
	f.Report.MoreTorn = unlisted != 0
	first := unlisted
	if len(f.Torn) > 0 {
		first = meta.Sooner(first, meta.Revision(f.Torn[0].Revision))
	}
	f.consistent = max(first-1, 0)
	return f
}

// measureRollback counts the writes and keys that a rollback to the consistent revision would undo.
func (f *Findings) measureRollback(c Cluster, s sources) error {
	var lowest btree.Set[string]
	var last []byte
	err := s.trace(c, &wire.VersionFilter{After: int64(f.consistent), Everything: true}, func(traces *wire.Traces) {
		for _, version := range traces.Versions {
			f.Report.UndoneWrites++
			// A key's versions come together, except those that the end of a log adds.
			if key := string(version.Key); !bytes.Equal(version.Key, last) && !lowest.Contains(key) {
				f.Report.UndoneKeys++
				lowest.Insert(key)
				if lowest.Len() > maxUndoneKeys {
					lowest.PopMax()
				}
			}
			last = version.Key
		}
	})
	for _, key := range lowest.Keys() {
		f.UndoneKeys = append(f.UndoneKeys, []byte(key))
	}
	return err
}
