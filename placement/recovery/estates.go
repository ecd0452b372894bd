package recovery

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// estate is the keys for which one replica is the best that is left.
type estate struct {
	// from is nil for keys that no replica has.
	from *replica
	keys []meta.Range
	// broken says that from's shard cannot elect a leader, and first that no other replica of it gives any keys before.
	system, broken, first bool
}

func (e estate) losses() (losses []*api.Loss) {
	for _, keys := range e.keys {
		loss := &api.Loss{Keys: keys.Proto()}
		if e.system {
			loss.Shard = uint64(meta.SystemShard)
		}
		if e.from != nil {
			loss.Shard, loss.Survivor, loss.Revision = e.from.Shard, uint32(e.from.node()), e.from.Revision
		}
		losses = append(losses, loss)
	}
	return losses
}

// systemEstate has one estate, or none if the system shard is alive.
func (l *Look) systemEstate() []estate {
	if l.alive[meta.SystemShard] {
		return nil
	}
	return []estate{{from: l.longest[meta.SystemShard], keys: []meta.Range{{}}, system: true, broken: true}}
}

// share gives the keys of each living shard, with its newest replica, and shares out the rest. Each of those goes to the
// replica that had it last, which may be one that missed a split, or its own removal. Replicas that get none are listed too.
func (l *Look) share() (living, estates []estate) {
	newest := map[meta.ShardID]*replica{}
	for _, r := range l.replicas {
		if known := newest[r.shard.ID]; known == nil || r.shard.Generation > known.shard.Generation {
			newest[r.shard.ID] = r
		}
	}
	serves := func(r *replica) bool { return l.alive[r.shard.ID] && newest[r.shard.ID] == r }
	vacant := newVacancies()
	var claimants []*replica
	for _, r := range l.replicas {
		switch {
		case r.shard.ID == meta.SystemShard:
		case serves(r) && r.shard.Frozen == nil:
			living = append(living, estate{from: r, keys: vacant.take(r.shard.Range)})
		// A frozen shard may have a leader though it has been absorbed, so it has to compete.
		case serves(r), !l.alive[r.shard.ID], newest[r.shard.ID].shard.Removed(r.id()):
			claimants = append(claimants, r)
		}
	}
	// The longest log of a shard will, once finished, be as far as any other replica.
	generation := func(r *replica) meta.Generation {
		if l.longest[r.shard.ID] == r {
			return newest[r.shard.ID].shard.Generation
		}
		return r.shard.Generation
	}
	slices.SortStableFunc(claimants, func(a, b *replica) int { return cmp.Or(cmp.Compare(generation(b), generation(a)), compareLogs(b, a)) })
	giving := map[meta.ShardID]bool{}
	for _, r := range claimants {
		if keys := vacant.take(r.shard.Range); serves(r) {
			living = append(living, estate{from: r, keys: keys})
		} else {
			estates = append(estates, estate{from: r, keys: keys, broken: !l.alive[r.shard.ID], first: !giving[r.shard.ID]})
			giving[r.shard.ID] = giving[r.shard.ID] || len(keys) > 0
		}
	}
	for _, keys := range vacant.take(meta.Range{}) {
		estates = append(estates, estate{keys: []meta.Range{keys}})
	}
	return living, estates
}

// vacancies is ranges that do not overlap, by their start.
type vacancies struct{ btree.Map[string, meta.Range] }

func newVacancies() *vacancies {
	v := &vacancies{}
	v.Set("", meta.Range{})
	return v
}

// take removes and returns, in order, the parts of a range that are vacant.
func (v *vacancies) take(wanted meta.Range) (taken []meta.Range) {
	from := wanted.Start
	v.Descend(from, func(start string, vacancy meta.Range) bool {
		if vacancy.Contains(from) {
			from = start
		}
		return false
	})
	var met []meta.Range
	v.Ascend(from, func(_ string, vacancy meta.Range) bool {
		if vacancy.Overlaps(wanted) {
			met = append(met, vacancy)
		}
		return vacancy.Overlaps(wanted)
	})
	for _, vacancy := range met {
		v.Delete(vacancy.Start)
		for _, rest := range []meta.Range{vacancy.Past(wanted, true), vacancy.Past(wanted, false)} {
			if !rest.Empty() {
				v.Set(rest.Start, rest)
			}
		}
		taken = append(taken, vacancy.Intersect(wanted))
	}
	return taken
}
