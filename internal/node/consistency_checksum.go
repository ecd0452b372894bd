package node

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

const (
	// maxChecksums is how many a node works on. It misses any more, and their leaders try again.
	maxChecksums = 128
	// maxChecksumJobs leaves workers for the callers.
	maxChecksumJobs = 2
	// checksumFactor times Limits.WalkSteps is how many versions a job hashes. A slow check gets one job a tick.
	checksumFactor = 4
)

// checksummer hashes each replica that applies a consistency check, in jobs beside the replica's others, and tells its leader.
type checksummer struct {
	limits *Limits
	clock  *hlc.Clock
	out    *turn.Outbox
	index  *replicaIndex

	// waiting is in the order in which they get a job, and working have one.
	waiting, working []*checksum
	// finished is kept for a leader that did not hear, oldest first.
	finished []*checksum
}

// checksum is that of one replica as of one index.
type checksum struct {
	*store.Checksum
	replica *replica
	index   raft.Index
	slowly  bool
	// worked is the tick of its last job.
	worked tick
	// hash is nil until it is finished.
	hash *uint64
}

// begin takes on the checksum that applying a check has opened, unless the node has too many.
func (s *checksummer) begin(r *replica, index raft.Index, effect *shard.Effect) {
	if len(s.waiting)+len(s.working) >= maxChecksums {
		effect.Checksum.Close()
		return
	}
	s.waiting = append(s.waiting, &checksum{Checksum: effect.Checksum, replica: r, index: index, slowly: effect.Slowly, worked: -1})
	s.startJobs()
}

// startJobs gives the free jobs to the checksums that have waited longest.
func (s *checksummer) startJobs() {
	for len(s.working) < maxChecksumJobs {
		c := find(s.waiting, func(c *checksum) bool { return !c.slowly || c.worked < s.clock.Ticks() })
		if c == nil {
			return
		}
		s.waiting = without(s.waiting, c)
		s.working = append(s.working, c)
		c.worked = s.clock.Ticks()
		steps, bytes, more := checksumFactor*s.limits.WalkSteps, s.limits.ChunkBytes, false
		s.out.StartJob(func() { more = c.Advance(steps, bytes) }, func() { s.finishJob(c, more) })
	}
}

// finishJob queues a checksum for its next job, or sends the finished hash to the leader.
func (s *checksummer) finishJob(c *checksum, more bool) {
	s.working = without(s.working, c)
	switch r := c.replica; {
	case r.removed():
		c.Close()
	case more:
		s.waiting = append(s.waiting, c)
	default:
		c.hash = new(uint64(c.Close()))
		s.finished = append(s.finished[max(len(s.finished)+1-maxChecksums, 0):], c)
		if leader := r.raft.Leader(); leader != 0 {
			answer := &wire.Checksum{Shard: uint64(r.Shard), Replica: uint64(r.Replica), Index: uint64(c.index), Hash: c.hash}
			push(&s.out.To(nodeOf(leader)).Checksums, answer)
		}
	}
	s.startJobs()
}

// onRequest is silent while the checksum is yet to come. It answers without a hash if the replica has missed the check.
func (s *checksummer) onRequest(from meta.NodeID, wanted *wire.Checksum) {
	r, index := s.index.get(meta.ShardID(wanted.Shard)), raft.Index(wanted.Index)
	if r == nil || r.Replica != meta.ReplicaID(wanted.Replica) {
		return
	}
	matches := func(c *checksum) bool { return c.replica == r && c.index == index }
	if r.state.Applied.Index < index || slices.ContainsFunc(s.waiting, matches) || slices.ContainsFunc(s.working, matches) {
		return
	}
	wanted.Hash = nil
	if c := find(s.finished, matches); c != nil {
		wanted.Hash = c.hash
	}
	push(&s.out.To(from).Checksums, wanted)
}

func (s *checksummer) tick() {
	s.finished = slices.DeleteFunc(s.finished, func(c *checksum) bool { return s.clock.Since(c.worked) > longTimeoutTicks })
	s.startJobs()
}

func (s *checksummer) close() {
	for _, c := range slices.Concat(s.waiting, s.working) {
		c.Close()
	}
}
