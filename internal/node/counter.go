package node

import (
	"slices"
	"strconv"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

// ceilingLead is how far above the last revision a new ceiling is put. A failover skips at most that many.
const ceilingLead = 100_000

// revisionCounter gives out the revisions of an etcd cluster, while this node leads the system shard. It does the work of
// TiKV's timestamp oracle, with a plain count in place of a clock.
//
// Revisions come from memory, below a ceiling that is committed to the system shard's log. A new leader goes on from that
// ceiling, so none is given out twice. Before a planned transfer the ceiling is lowered to the last revision, so none is skipped.
//
// A leader that has been deposed would give out revisions below its successor's. So a question is answered only once a majority
// has confirmed the leader's term since the question was asked. A question carries the word of the asker's own replica, which
// with three replicas is enough. Any other waits for a ReadIndex round.
type revisionCounter struct {
	env
	index     *replicaIndex
	scheduler *scheduler
	proposer  *proposer
	readIndex *readIndex

	// term is the one in which the counter has started, or 0. It has given out revisions through last, and may through limit.
	term        raft.Term
	last, limit meta.Revision
	// raise is a higher ceiling that is yet to be applied, or zero.
	raise ceilingRaise
	// compacted is the value of meta.CompactedKey in this node's replica.
	compacted meta.Revision
	// waiting is in order of arrival. Each asker bounds its own questions.
	waiting []*waitingQuestion
}

type ceilingRaise struct {
	index   raft.Index
	ceiling meta.Revision
}

type waitingQuestion struct {
	*wire.CounterQuestion
	from        meta.NodeID
	incarnation meta.Incarnation
	// confirmation is nil until the leader has looked at the question.
	confirmation *readBatch
}

// onQuestion takes in a question, or refuses it if the node does not lead the system shard.
func (c *revisionCounter) onQuestion(from meta.NodeID, incarnation meta.Incarnation, asked *wire.CounterQuestion) {
	q := &waitingQuestion{CounterQuestion: asked, from: from, incarnation: incarnation}
	r := c.index.withData(meta.SystemShard)
	if r == nil {
		c.answer(q, &wire.CounterAnswer{})
		return
	}
	c.scheduler.wakeIfParked(r)
	c.scheduler.touch(r)
	c.waiting = append(c.waiting, q)
}

// serve answers what it can. It runs each time that the system shard's replica is advanced.
func (c *revisionCounter) serve(r *replica) {
	if !r.leads() || c.term != 0 && c.term != r.raft.Term() {
		c.resign(r)
		return
	}
	if c.term == 0 && !c.start(r) {
		return
	}
	if c.raise.index != 0 && r.state.Applied.Index >= c.raise.index {
		c.limit, c.raise = c.raise.ceiling, ceilingRaise{}
	}
	c.confirm(r)
	// An asker takes a gap in its answers for a loss, so a question that has to wait holds up its node's later ones.
	var heldUp []meta.NodeID
	var wanted meta.Revision
	c.waiting = slices.DeleteFunc(c.waiting, func(q *waitingQuestion) bool {
		last := max(c.last, meta.Revision(q.Above)) + meta.Revision(q.Count)
		if last > c.last {
			wanted = max(wanted, last)
		}
		if !q.confirmation.confirmed || last > c.limit || slices.Contains(heldUp, q.from) {
			heldUp = append(heldUp, q.from)
			return false
		}
		c.last = last
		c.answer(q, &wire.CounterAnswer{Last: int64(last), Confirmed: c.readIndex.vouchFor(q.Leaderships), Compacted: int64(c.compacted)})
		return true
	})
	if wanted != 0 && wanted+ceilingLead/2 > c.limit && c.raise.index == 0 && r.raft.HasRoom() {
		c.raise.ceiling = wanted + ceilingLead
		c.raise.index = c.proposer.propose(r, &wire.Command{Ceiling: int64(c.raise.ceiling)}).Index
	}
}

// start takes the counter over, once the leader has applied an entry of its own term and so knows the last ceiling.
func (c *revisionCounter) start(r *replica) bool {
	if r.state.Applied.Term != r.raft.Term() {
		return false
	}
	c.term = r.raft.Term()
	c.last = max(r.state.Ceiling, firstRevision)
	c.limit = c.last
	return true
}

// confirm has the leader's term confirmed for the questions that are new.
func (c *revisionCounter) confirm(r *replica) {
	var round *readBatch
	for _, q := range c.waiting {
		if q.confirmation != nil {
			continue
		}
		vouches := func(id raft.ID) bool {
			return id == raft.ID(r.Replica) || id == raft.ID(q.Replica) && raft.Term(q.Term) <= c.term
		}
		if r.raft.Confirmed(raft.Read{Term: c.term}, vouches) {
			q.confirmation = alreadyConfirmed
			continue
		}
		if round == nil {
			round = c.readIndex.confirmTerm(r)
		}
		q.confirmation = round
	}
}

// alreadyConfirmed stands for a round that was not needed. Nothing changes it.
var alreadyConfirmed = &readBatch{confirmed: true}

// handOver precedes a transfer of a shard's leadership. If that is the system shard's, it stops the counter and logs its
// exact value as the ceiling. Should the transfer fail, the next question has the ceiling raised again.
func (c *revisionCounter) handOver(r *replica) {
	if r.Shard == meta.SystemShard && c.term == r.raft.Term() && (c.limit > c.last || c.raise.index != 0) && r.raft.HasRoom() {
		c.limit, c.raise = c.last, ceilingRaise{}
		c.proposer.propose(r, &wire.Command{Ceiling: int64(c.last)})
	}
}

// resign ends the counter's term, if it has one, and refuses the questions that wait.
func (c *revisionCounter) resign(r *replica) {
	for _, q := range c.waiting {
		c.answer(q, &wire.CounterAnswer{Leader: uint32(nodeOf(r.raft.Leader()))})
	}
	c.term, c.raise, c.waiting = 0, ceilingRaise{}, nil
}

// readCompacted runs in a job of the system shard.
func readCompacted(m *shard.Machine) meta.Revision {
	// An absent key gives 0, and so would a damaged value, which then only keeps more history.
	compacted, _ := strconv.ParseInt(string(m.Get([][]byte{[]byte(meta.CompactedKey)}, 1)[0].Value), 10, 64)
	return meta.Revision(compacted)
}

func (c *revisionCounter) answer(q *waitingQuestion, answer *wire.CounterAnswer) {
	answer.Incarnation, answer.Id = uint64(q.incarnation), q.Id
	push(&c.out.To(q.from).CounterAnswers, answer)
}
