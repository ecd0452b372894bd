package shard

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// A transaction has read the leader's clock, and reads at that revision. Then the shard comes to hold a later write.
func TestTheLeadersClockExcusesOnlyTheLeadersOwnWrites(t *testing.T) {
	put := func(r *rig) { r.expect(r.put("k", "later"), api.Outcome_OK) }
	attempt := attemptOf('x', 1)
	for name, c := range map[string]struct {
		before, after func(*rig)
		raises        bool
	}{
		"its own write": {after: put},
		"an earlier leader's write": {raises: true, after: func(r *rig) {
			put(r)
			entry := nextEntry(r.shards[0], &wire.Command{})
			entry.Term++
			r.shards[0].Apply(entry, false)
		}},
		"a write that a merge brought": {raises: true, before: func(r *rig) { r.split("j") }, after: func(r *rig) {
			put(r)
			r.merge(1)
		}},
		"another shard's commit": {
			raises: true,
			before: func(r *rig) { r.expect(r.step(api.Write_PREPARE, attempt, putting("k")), api.Outcome_OK) },
			after: func(r *rig) {
				r.now += 100
				attempt.Prepared, attempt.Commit = []*api.Span{meta.Only("k").Proto()}, int64(r.now)
				r.expect(r.step(api.Write_RESOLVE, attempt, nil), api.Outcome_OK)
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.expect(r.put("a", "earlier"), api.Outcome_OK)
			if c.before != nil {
				c.before(r)
			}
			clock := r.now
			c.after(r)
			m := r.shardOf("k")
			defer m.ReleaseFiles()
			request := &api.Read{Keys: [][]byte{[]byte("k")}, Revision: int64(clock), Fresh: true}
			page, _, err := m.Read(request, &Reading{LeaderClock: clock}, 1)
			if err != nil || page.Revision > int64(clock) != c.raises {
				t.Errorf("a read at %d gave %v and %v", clock, page, err)
			}
		})
	}
}
