package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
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
	*store.Checksum
	replica *replica
	index   raft.Index
	slowly  bool
	// worked is the tick of its last job.
	worked tick
	hash   *uint64
}

func (ds *digests) full() bool { return len(ds.open)+len(ds.working) >= maxDigests }

// next takes the digest that is to get a job now, if there is one.
func (ds *digests) next(now tick) *digest {
	i := slices.IndexFunc(ds.open, func(d *digest) bool { return !d.slowly || d.worked < now })
	if i < 0 || len(ds.working) >= maxDigestJobs {
		return nil
	}
	d := ds.open[i]
	ds.open, ds.working, d.worked = slices.Delete(ds.open, i, i+1), append(ds.working, d), now
	return d
}

// advanced takes a digest back from its job. It has a hash if that was its last.
func (ds *digests) advanced(d *digest, more bool) {
	ds.working = slices.DeleteFunc(ds.working, func(other *digest) bool { return other == d })
	switch {
	case d.replica.removed:
		d.Close()
	case more:
		ds.open = append(ds.open, d)
	default:
		d.hash = new(uint64(d.Close()))
		ds.finished = append(ds.finished[max(len(ds.finished)+1-maxDigests, 0):], d)
	}
}

// find gives a replica's hash at an index, which is nil if it is yet to come or was missed.
func (ds *digests) find(r *replica, index raft.Index) (hash *uint64, coming bool) {
	matches := func(d *digest) bool { return d.replica == r && d.index == index }
	if r.state.Applied.Index < index || slices.ContainsFunc(ds.open, matches) || slices.ContainsFunc(ds.working, matches) {
		return nil, true
	}
	if i := slices.IndexFunc(ds.finished, matches); i >= 0 {
		return ds.finished[i].hash, false
	}
	return nil, false
}

func (ds *digests) close() {
	for _, d := range slices.Concat(ds.open, ds.working) {
		d.Close()
	}
}

func (n *Node) beginDigest(r *replica, index raft.Index, effect shard.Effect) {
	if n.digests.full() {
		effect.Checksum.Close()
		return
	}
	n.digests.open = append(n.digests.open, &digest{Checksum: effect.Checksum, replica: r, index: index, slowly: effect.Slowly, worked: -1})
	n.continueDigests()
}

func (n *Node) continueDigests() {
	limits := &n.cfg.Limits
	for d := n.digests.next(n.ticks); d != nil; d = n.digests.next(n.ticks) {
		n.advanceDigest(d, digestFactor*limits.WalkSteps, limits.ChunkBytes)
	}
}

func (n *Node) advanceDigest(d *digest, steps, bytes int) {
	var more bool
	n.startJob(func() { more = d.Advance(steps, bytes) }, func() {
		n.digests.advanced(d, more)
		if r := d.replica; d.hash != nil && r.raft.Leader() != 0 {
			n.sendDigest(nodeOf(r.raft.Leader()), &wire.Checksum{Shard: uint64(r.Shard), Replica: uint64(r.Replica), Index: uint64(d.index), Hash: d.hash})
		}
		n.continueDigests()
	})
}

func (n *Node) sendDigest(to meta.NodeID, digest *wire.Checksum) {
	frame := n.out.frame(to, LogLane, 0)
	frame.Checksums = append(frame.Checksums, digest)
}

// onDigestWanted is silent while the hash is yet to come.
func (n *Node) onDigestWanted(from meta.NodeID, wanted *wire.Checksum) {
	r := n.replica(meta.ShardID(wanted.Shard))
	if r == nil || r.Replica != meta.ReplicaID(wanted.Replica) {
		return
	}
	if hash, coming := n.digests.find(r, raft.Index(wanted.Index)); !coming {
		wanted.Hash = hash
		n.sendDigest(from, wanted)
	}
}

func (n *Node) tickDigests() {
	ds := &n.digests
	ds.finished = slices.DeleteFunc(ds.finished, func(d *digest) bool { return n.ticks-d.worked > patienceTicks })
	n.continueDigests()
}
