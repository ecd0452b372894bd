package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/shard"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// Every replica that applies a check hashes itself, in jobs beside its others, and tells its leader.

const (
	// maxDigests is how many a node works on. It misses any more, and their leaders try again.
	maxDigests = 128
	// maxDigestJobs leaves workers for the callers.
	maxDigestJobs = 2
	// digestFactor times Limits.WalkSteps is how many versions a job hashes. A slow check gets one job a tick.
	digestFactor = 4
)

type digests struct {
	// open has those without a job first, in the order in which they get one.
	open    []*digest
	working []*digest
	// finished is kept for a leader that did not hear, oldest first.
	finished []*digest
}

type digest struct {
	*store.Digest
	replica *replica
	index   raft.Index
	slowly  bool
	// worked is the tick of its last job.
	worked tick
	hash   *uint64
}

func (n *Node) beginDigest(r *replica, index raft.Index, effect shard.Effect) {
	ds := &n.digests
	d := &digest{Digest: effect.Digest, replica: r, index: index, slowly: effect.Slowly, worked: -1}
	if len(ds.open)+len(ds.working) >= maxDigests {
		d.Close()
		return
	}
	ds.open = append(ds.open, d)
	n.continueDigests()
}

func (n *Node) continueDigests() {
	ds, limits := &n.digests, &n.cfg.Limits
	for len(ds.working) < maxDigestJobs {
		i := slices.IndexFunc(ds.open, func(d *digest) bool { return !d.slowly || d.worked < n.ticks })
		if i < 0 {
			return
		}
		d := ds.open[i]
		ds.open, ds.working, d.worked = slices.Delete(ds.open, i, i+1), append(ds.working, d), n.ticks
		var more bool
		n.start(func() { more = d.Advance(digestFactor*limits.WalkSteps, limits.ChunkBytes) }, func() {
			ds.working = slices.DeleteFunc(ds.working, func(other *digest) bool { return other == d })
			n.digestAdvanced(d, more)
			n.continueDigests()
		})
	}
}

func (n *Node) digestAdvanced(d *digest, more bool) {
	ds, r := &n.digests, d.replica
	switch {
	case r.removed:
		d.Close()
	case more:
		ds.open = append(ds.open, d)
	default:
		d.hash = new(uint64(d.Close()))
		ds.finished = append(ds.finished[max(len(ds.finished)+1-maxDigests, 0):], d)
		if leader := r.raft.Leader(); leader != 0 {
			n.sendDigest(nodeOf(leader), &wire.Digest{Shard: uint64(r.Shard), Replica: uint64(r.Replica), Index: uint64(d.index), Hash: d.hash})
		}
	}
}

func (n *Node) sendDigest(to meta.NodeID, digest *wire.Digest) {
	frame := n.out.frame(to, LogLane, 0)
	frame.Digests = append(frame.Digests, digest)
}

// onDigestWanted is silent while the hash is yet to come.
func (n *Node) onDigestWanted(from meta.NodeID, wanted *wire.Digest) {
	ds, r := &n.digests, n.replica(meta.ShardID(wanted.Shard))
	matches := func(d *digest) bool { return d.replica == r && d.index == raft.Index(wanted.Index) }
	if r == nil || r.Replica != meta.ReplicaID(wanted.Replica) || r.state.Applied.Index < raft.Index(wanted.Index) ||
		slices.ContainsFunc(ds.open, matches) || slices.ContainsFunc(ds.working, matches) {
		return
	}
	if i := slices.IndexFunc(ds.finished, matches); i >= 0 {
		wanted.Hash = ds.finished[i].hash
	}
	n.sendDigest(from, wanted)
}

func (n *Node) tickDigests() {
	ds := &n.digests
	ds.finished = slices.DeleteFunc(ds.finished, func(d *digest) bool { return n.ticks-d.worked > patienceTicks })
	n.continueDigests()
}

func (ds *digests) close() {
	for _, d := range slices.Concat(ds.open, ds.working) {
		d.Close()
	}
}
