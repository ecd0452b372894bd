package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

// Trace looks through one replica for a recovery, a stretch at a time. The first stretch starts from nil, and each calls
// done with what it found and where the next one starts, which is nil after the last. What it found shares memory with
// the replica's locks, and must not be changed.
func (n *Node) Trace(sieve *wire.Sieve, source *wire.Source, from []byte, done func(found *wire.Traces, next []byte)) {
	r := n.replica(meta.ShardID(source.Shard))
	if r == nil || r.machine == nil {
		done(&wire.Traces{Stale: true}, nil)
		return
	}
	n.addTask(r, func() {
		keys := meta.RangeFrom(source.Keys)
		if r.removed || r.installing || !r.state.Descriptor.Range.Covers(keys) {
			done(&wire.Traces{Stale: true}, nil)
			return
		}
		through := r.raft.Status().Commit
		if source.WholeLog {
			through = n.salvageable(r)
		}
		entries := slices.DeleteFunc(r.raft.Unapplied(), func(e raft.Entry) bool { return e.Index > through })
		found, stretch := &wire.Traces{}, store.Stretch{Keys: keys, From: from, Steps: n.cfg.Limits.WalkSteps}
		var next []byte
		n.useMachine(r, func(m *shard.Machine) {
			if from == nil {
				found = m.TraceEnd(sieve, keys, entries)
			}
			next = m.TraceVersions(sieve, stretch, found)
		}, func() { done(found, next) })
	})
}
