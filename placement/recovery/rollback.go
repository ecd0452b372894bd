package recovery

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// Choice is what an operator wants done if transactions would be torn. With nothing set, the recovery is then refused.
type Choice struct {
	// KeepWrites leaves them torn.
	KeepWrites bool
	// RollBackTo, unless 0, is the furthest back that the whole cluster may be taken.
	RollBackTo meta.Revision
}

// ErrChoice is for a recovery that would tear transactions, and has been given no choice that it can carry out.
var ErrChoice = errors.New("this recovery would tear transactions")

var errHistoryGone = errors.New("the history no longer reaches the revision to roll back to; look at the plan again")

// target is the revision to roll back to, or 0. It takes that of a rollback which has begun, and which is always finished.
func (c Choice) target(f Findings, begun meta.Revision) (meta.Revision, error) {
	switch {
	case f.consistent == 0, c.KeepWrites, begun != 0 && begun <= f.consistent:
		return begun, nil
	case c.RollBackTo == 0:
		return 0, fmt.Errorf("%w; look at the plan, and choose to keep every surviving write or to roll back", ErrChoice)
	case f.Report.RollbackRevision == 0:
		return 0, fmt.Errorf("%w, and the history no longer reaches back before them; only keeping every surviving write is left", ErrChoice)
	case f.consistent < c.RollBackTo:
		return 0, fmt.Errorf("%w even at revision %d; the latest at which none is torn is %d, so look at the plan again", ErrChoice, c.RollBackTo, f.consistent)
	}
	return f.consistent, nil
}

// rollbackBegun is the revision that shards are halted for, or 0. An old replica may be from a rollback that is long over,
// so those of lost shards count only if no shard lives.
func (l *Look) rollbackBegun() (revision meta.Revision) {
	counted, estates := l.share()
	if len(counted) == 0 {
		counted = estates
	}
	generations := map[meta.ShardID]meta.Generation{}
	for _, e := range counted {
		if e.from != nil && len(e.keys) > 0 {
			generations[e.from.shard.ID] = e.from.shard.Generation
		}
	}
	for _, r := range l.replicas {
		if generations[r.shard.ID] == r.shard.Generation {
			revision = meta.Sooner(revision, meta.Revision(r.HaltedFor))
		}
	}
	return revision
}

func (l *Look) livingKeys() (keys []meta.Range) {
	living, _ := l.share()
	for _, e := range living {
		keys = append(keys, e.keys...)
	}
	return meta.Union(keys)
}

// halt halts the shards that hold some keys. If one cannot be, it has them all resume.
func halt(c Cluster, keys []meta.Range, revision meta.Revision) error {
	err := pass(c, keys, api.Write_HALT, revision)
	if errors.Is(err, errHistoryGone) {
		return cmp.Or(pass(c, keys, api.Write_RESUME, revision), err)
	}
	return err
}

// rollBack can be run again after a crash at any point. Once the first shard has resumed it cannot be halted, and so
// all that is left to do is to have the others resume too.
func rollBack(c Cluster, revision meta.Revision) error {
	all := []meta.Range{{}}
	if err := halt(c, all, revision); err != nil {
		return err
	}
	if err := pass(c, all, api.Write_ROLL_BACK, revision); err != nil {
		return err
	}
	return pass(c, all, api.Write_RESUME, revision)
}

// pass goes in key order, by keys and not by shards, so splits and merges on the way do not matter.
func pass(c Cluster, ranges []meta.Range, kind api.Write_Kind, revision meta.Revision) error {
	for _, keys := range ranges {
		for from := cmp.Or(keys.Start, "\x00"); from != "" && keys.Contains(from); {
			result, err := c.Write(from, kind, revision)
			if err != nil {
				return err
			}
			if result.Outcome != api.Outcome_OK {
				return errHistoryGone
			}
			from = string(result.Value)
		}
	}
	return nil
}
