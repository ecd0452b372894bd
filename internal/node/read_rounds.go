package node

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// A leader may have been deposed without knowing it, so a read waits for a round that began after it arrived:
// one message to each peer, for the reads of all shards in the turn. No clock is trusted, and no group is woken.
//
// A lone read asks only the peers that have been answering first, if those make a majority. The others are asked as
// soon as a second read or a tick finds it still waiting.
//
// A read at a revision that the shard has not reached must also see to it that nothing appears there later. Its round
// carries the revision as a fence: a majority promises to keep its clocks above it, so every later leader stamps
// higher, and the read waits until all that this leader has stamped is applied.

// snapshotAge is the oldest that a scan's snapshot may be. The last revision of a shard that has been idle for longer
// would do, until a merge gave the shard its neighbour's horizon.
const snapshotAge = time.Second

type roundID uint64

// round is the one that this turn will send.
type round struct {
	id    roundID
	fence meta.Revision
	asked []*wire.ReadIndexRequest
}

// readBatch is one shard's reads in one round.
type readBatch struct {
	raft.Read
	requests []*request
	round    roundID
	fence    meta.Revision
	began    tick
	vouched  []raft.ID
	// narrow says that the round left the slower peers out.
	narrow bool
	// confirmed leaves only Index to be applied.
	confirmed bool
}

func (n *Node) confirmReads(r *replica) {
	c := r.calls
	if read, ok := r.raft.BeginRead(); ok && len(c.reads) > 0 {
		n.beginReads(r, read)
	}
	for _, batch := range c.confirming {
		batch.confirmed = batch.confirmed || r.raft.Confirmed(batch.Read, func(id raft.ID) bool { return slices.Contains(batch.vouched, id) })
	}
}

func (n *Node) beginReads(r *replica, read raft.Read) {
	batch := &readBatch{Read: read, requests: r.calls.reads, round: n.round.id, began: n.ticks, confirmed: true}
	r.calls.reads, r.calls.confirming = nil, append(r.calls.confirming, batch)
	for _, req := range batch.requests {
		// What is applied through a revision is final, whoever leads now.
		revision, fresh := n.needs(req)
		if fresh {
			batch.confirmed = false
		}
		if req.reading.AtLeast = revision; revision > r.state.Revision {
			batch.confirmed, batch.fence = false, max(batch.fence, revision)
		}
	}
	if batch.confirmed {
		return
	}
	if batch.fence > 0 {
		batch.Index = r.raft.Status().Last.Index
	}
	n.promise(batch.fence, func() {
		batch.vouched = append(batch.vouched, raft.ID(r.Replica))
		if batch.fence > 0 {
			n.touch(r)
		}
	})
	batch.narrow = len(r.calls.confirming) == 1 && r.raft.Members().Majority(n.peers.answersPromptly)
	n.addToRound(r, batch)
}

// revisionOf is the one that a read names, or 0.
func revisionOf(request *api.Request) meta.Revision {
	return meta.Revision(max(request.GetScan().GetRevision(), request.GetRead().GetRevision(), request.GetPoll().GetUntil()))
}

// needs gives the revision through which the shard must be final for a read, and whether it must see the newest writes.
func (n *Node) needs(req *request) (revision meta.Revision, fresh bool) {
	switch revision = revisionOf(req.Request); {
	case req.GetGets() != nil:
		return 0, true
	case req.GetPoll() != nil && req.reading.Hurried:
		return n.clock.now, true // Its mark moves on even in an idle shard.
	case req.GetPoll() == nil && revision == 0:
		return n.clock.now.Add(-snapshotAge), true
	default:
		return revision, req.GetRead().GetFresh()
	}
}

// addToRound adds a batch's question to this turn's round.
func (n *Node) addToRound(r *replica, batch *readBatch) {
	n.round.fence = max(n.round.fence, batch.fence)
	members := r.raft.Members()
	for _, id := range slices.Concat(members.Voters, members.Outgoing) {
		if node := nodeOf(id); node != n.id && !n.peers.down(node) && (!batch.narrow || n.peers.answersPromptly(id)) {
			round := n.roundFor(node)
			round.Leaderships = append(round.Leaderships, &wire.ReplicaTerm{Shard: uint64(r.Shard), Replica: uint64(id), Term: uint64(batch.Term)})
		}
	}
}

func (n *Node) roundFor(peer meta.NodeID) *wire.ReadIndexRequest {
	frame := n.out.frame(peer, LogLane, 0)
	if len(frame.ReadIndexRequests) == 0 {
		frame.ReadIndexRequests = []*wire.ReadIndexRequest{{Id: uint64(n.round.id)}}
		n.round.asked = append(n.round.asked, frame.ReadIndexRequests[0])
	}
	return frame.ReadIndexRequests[0]
}

func (n *Node) sendRound() {
	for _, asked := range n.round.asked {
		asked.ClosedTimestamp = int64(n.round.fence)
	}
	n.round = round{id: n.round.id + 1, asked: emptied(n.round.asked)}
}

// repeatRound asks again for reads whose round may have been lost. A later round serves for all earlier reads.
func (n *Node) repeatRound(r *replica) {
	var overdue *readBatch
	for _, batch := range r.calls.confirming {
		if !batch.confirmed && (batch.narrow || n.ticks > batch.began+1) && (overdue == nil || batch.fence > overdue.fence) {
			overdue = batch
		}
	}
	if overdue == nil {
		return
	}
	overdue.narrow = false
	n.addToRound(r, overdue)
	if r.raft.Quiet() && n.ticks > overdue.began+1 {
		r.raft.Wake() // If it has been deposed or cut off, its heartbeats will find out.
	}
}

// onRound needs no step to push the clock past the fence: the frame's own clock has done that.
func (n *Node) onRound(p *peer, asked *wire.ReadIndexRequest) {
	answer := &wire.ReadIndexAck{Incarnation: uint64(p.incarnation), Id: asked.Id, ClosedTimestamp: asked.ClosedTimestamp}
	answer.Confirmed = slices.DeleteFunc(slices.Clone(asked.Leaderships), func(claim *wire.ReplicaTerm) bool {
		r := n.replica(meta.ShardID(claim.Shard))
		return r == nil || r.Replica != meta.ReplicaID(claim.Replica) || !r.raft.Vouches(raft.Term(claim.Term))
	})
	n.promise(meta.Revision(asked.ClosedTimestamp), func() {
		frame := n.out.frame(p.id, LogLane, itemBytes*len(answer.Confirmed))
		frame.ReadIndexAcks = append(frame.ReadIndexAcks, answer)
	})
}

func (n *Node) onAnswer(p *peer, answer *wire.ReadIndexAck) {
	if meta.Incarnation(answer.Incarnation) != n.incarnation {
		return
	}
	p.outrun = true
	for _, claim := range answer.Confirmed {
		r := n.replica(meta.ShardID(claim.Shard))
		if r == nil || r.calls == nil {
			continue
		}
		for _, batch := range r.calls.confirming {
			covered := batch.round <= roundID(answer.Id) && batch.fence <= meta.Revision(answer.ClosedTimestamp) && batch.Term == raft.Term(claim.Term)
			if covered && !batch.confirmed && !slices.Contains(batch.vouched, raft.ID(claim.Replica)) {
				batch.vouched = append(batch.vouched, raft.ID(claim.Replica))
				p.outrun = false
				n.touch(r)
			}
		}
	}
}

// takeReadable gives the confirmed reads that are safe once an index is applied.
func (c *calls) takeReadable(applied raft.Index) (reads []*request) {
	c.confirming = slices.DeleteFunc(c.confirming, func(batch *readBatch) bool {
		readable := batch.confirmed && batch.Index <= applied
		if readable {
			reads = append(reads, batch.requests...)
		}
		return readable
	})
	return reads
}
