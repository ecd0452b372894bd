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
	// KeepWrites keeps every surviving write, and leaves the transactions torn.
	KeepWrites bool
	// RollBackTo, unless 0, is the furthest back that the whole cluster may be taken.
	RollBackTo meta.Revision
}

// ErrChoice is for a recovery that would tear transactions, and has been given no choice that it can carry out.
var ErrChoice = errors.New("this recovery would tear transactions")

var errHistoryGone = errors.New("the history no longer reaches the revision to roll back to; look at the plan again")

// target gives the revision to roll back to, or 0 for no rollback, or ErrChoice. begun is the revision of a rollback that has
// begun, or 0. Such a rollback is always finished, whatever the choice.
func (c Choice) target(f Findings, begun meta.Revision) (meta.Revision, error) {
	switch {
	case f.consistent == 0, c.KeepWrites, begun != 0 && begun <= f.consistent:
		return begun, nil
	case c.RollBackTo == 0:
		return 0, fmt.Errorf("%w; look at the plan, and choose to keep every surviving write or to roll back", ErrChoice)
	case f.Report.RollbackRevision == 0:
		return 0, fmt.Errorf("%w, and the history no longer reaches back before them; only keeping every surviving write is left", ErrChoice)
	case f.consistent < c.RollBackTo:
		return 0, fmt.Errorf("%w even at revision %d; the latest at which none is torn is %d, so look at the plan again",
			ErrChoice, c.RollBackTo, f.consistent)
	}
	return f.consistent, nil
}

// rollbackBegun gives the rollback revision that shards are halted for, or 0. An outdated replica may still be halted for a
// rollback that is long over, so only each shard's current generation counts, and lost shards count only if none is available.
func (inv *Inventory) rollbackBegun() (revision meta.Revision) {
	counted := inv.available
	if len(counted) == 0 {
		counted = inv.lost
	}
	generations := map[meta.ShardID]meta.Generation{}
	for _, a := range counted {
		if a.survivor != nil && len(a.keys) > 0 {
			generations[a.survivor.shard.ID] = a.survivor.shard.Generation
		}
	}
	for _, r := range inv.replicas {
		if generations[r.shard.ID] == r.shard.Generation {
			revision = meta.Sooner(revision, meta.Revision(r.HaltedFor))
		}
	}
	return revision
}

// availableKeys lists the keys of the available shards.
func (inv *Inventory) availableKeys() (keys []meta.Range) {
	for _, a := range inv.available {
		keys = append(keys, a.keys...)
	}
	return meta.Union(keys)
}

// halt stops the shards that hold some keys from serving, ahead of a rollback. If one of them no longer has the history for
// that revision, halt has them all resume.
func halt(c Cluster, keys []meta.Range, revision meta.Revision) error {
	err := writeToShards(c, keys, api.Write_HALT, revision)
	if errors.Is(err, errHistoryGone) {
		return cmp.Or(writeToShards(c, keys, api.Write_RESUME, revision), err)
	}
	return err
}

// rollBack halts every shard, puts every key back as it was at a revision, and resumes every shard. It can be run again after
// a crash at any point: once the first shard has resumed it cannot be halted, so all that is left is to resume the others.
func rollBack(c Cluster, revision meta.Revision) error {
	all := []meta.Range{{}}
	if err := halt(c, all, revision); err != nil {
		return err
	}
	if err := writeToShards(c, all, api.Write_ROLL_BACK, revision); err != nil {
		return err
	}
	return writeToShards(c, all, api.Write_RESUME, revision)
}

// writeToShards sends one kind of write to each shard in some ranges, in key order. Each answer gives the key to go on from,
// so splits and merges on the way do not matter.
func writeToShards(c Cluster, ranges []meta.Range, kind api.Write_Kind, revision meta.Revision) error {
	for _, keys := range ranges {
		for from := cmp.Or(keys.Start, "\x00"); from != "" && keys.Contains(from); {
			result, err := c.Write(from, kind, revision)
			if err != nil {
				return err
			}
			if result.Outcome != api.Outcome_OK {
				return errHistoryGone
			}
			from = string(result.Progress.GetResumeKey())
		}
	}
	return nil
}
