package node

import (
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
)

const (
	// firstRevision is that of an etcd cluster that has never been written to.
	firstRevision = shard.FoundingRevision
	// maxQuestions is how many a node has in flight, not counting one for each tick that finds them overdue.
	maxQuestions = 16
	// refreshTicks is how often an idle node reads the counter, so that the watches of its idle shards move on too.
	refreshTicks = 2 * failureTicks
)

// counterClient is every node's end of the revision counter. It asks one question a turn, for all the writes and reads that
// have come to wait in that turn, and never in advance. So a write's revision is above all that were given out before it arrived.
//
// Answers count only in the order of their questions, and the writes of a question whose answer is overtaken or lost ask again.
// So when the node has heard that the counter is at some revision, it has stamped or given up each of its own through that.
// In an etcd cluster that revision does for reads what the HLC does in any other: see usersRevision.
type counterClient struct {
	env
	index     *replicaIndex
	scheduler *scheduler

	// now is the counter's value in the last answer that counted, which was to the question answered.
	now      meta.Revision
	answered questionID
	marks    storedMarks
	// compacted is the revision of the last compaction that the counter has told of.
	compacted meta.Revision
	// next gathers this turn's question. It is nil if nothing waits.
	next   *question
	lastID questionID
	// sent is the unanswered questions, oldest first. All went to target.
	sent   []*question
	target meta.NodeID
	// rebuffed says that the target's last answer was a refusal. It gets no more questions, or some would always be unanswered,
	// and the node would never turn to another.
	rebuffed bool
	// hint is the leader that a refusal has named. refused is the nodes that have refused since the last tick, or since this
	// node's replica of the system shard came to follow another leader than followed.
	hint, followed meta.NodeID
	refused        []meta.NodeID
	// waitingSince is the elapsed time from which questions have waited without any answer. It is valid while waiting.
	waiting      bool
	waitingSince time.Duration
	heardAt      tick
}

// questionID numbers a node's questions from 1.
type questionID uint64

// question is one turn's question, and what waits for its answer.
type question struct {
	id    questionID
	count int
	above meta.Revision
	// waiters are touched when it is answered or given up.
	waiters []*replica
	// takers are given their revisions, in order.
	takers []revisionTaker
	sentAt tick
}

// counterAck is a ReadIndex ack that came with the answer to a question, from a replica on the counter's node. With three
// replicas it saves the reads that waited for that answer a round of their own.
type counterAck struct {
	question questionID
	replica  raft.ID
}

// revisionTaker is some writes that wait for count revisions. take gets the revision before their first, or 0 if they get none.
type revisionTaker struct {
	count int
	take  func(before meta.Revision)
}

// etcd reports whether the cluster is an etcd cluster, in which alone the counter is asked.
func (c *counterClient) etcd() bool { return c.peers.Cluster().Etcd }

// numbers reports whether a replica's revisions come from the counter.
func (c *counterClient) numbers(r *replica) bool { return c.etcd() && r.Shard != meta.SystemShard }

// usersRevision is a revision above which this node stamps all its further writes to users' keys.
func (c *counterClient) usersRevision() meta.Revision {
	if c.etcd() {
		return c.now
	}
	return c.clock.Now()
}

// refresh has the counter read at the end of this turn, and returns the question.
func (c *counterClient) refresh() *question {
	if c.next == nil {
		c.lastID++
		c.next = &question{id: c.lastID, above: c.now}
	}
	if !c.waiting {
		c.waiting, c.waitingSince = true, c.clock.Elapsed()
	}
	return c.next
}

// await has a replica touched once the counter has been read after now. That is so when hasAnswered says so of the result.
func (c *counterClient) await(r *replica) questionID {
	q := c.refresh()
	if calls := r.ensureCalls(); calls.awaited != q.id {
		calls.awaited = q.id
		q.waiters = append(q.waiters, r)
	}
	if c.numbers(r) {
		q.above = max(q.above, r.state.Revision)
	}
	return q.id
}

// hasAnswered reports whether a question or a later one has been answered. That is always so of 0.
func (c *counterClient) hasAnswered(id questionID) bool { return id <= c.answered }

// ask has a replica's writes given revisions, above a given one, in a later turn.
func (c *counterClient) ask(r *replica, above meta.Revision, taker revisionTaker) {
	c.await(r)
	c.take(above, taker)
}

// take is ask for a taker that is no replica.
func (c *counterClient) take(above meta.Revision, taker revisionTaker) {
	q := c.refresh()
	q.count += taker.count
	q.above = max(q.above, above)
	q.takers = append(q.takers, taker)
}

// silentFor is how long questions have waited without any answer.
func (c *counterClient) silentFor() time.Duration {
	if !c.waiting {
		return 0
	}
	return c.clock.Elapsed() - c.waitingSince
}

// lost reports whether the counter has been silent for longer than a failover takes.
func (c *counterClient) lost() bool { return c.silentFor() >= 2*failureTicks*c.clock.TickInterval() }

// endTurn sends the turn's question, if there is one and room for it. It reports whether it has touched any replica.
func (c *counterClient) endTurn() (touched bool) {
	if len(c.sent) > 0 && c.peers.Down(c.target) {
		c.giveUp(len(c.sent))
		return true
	}
	if c.next == nil || len(c.sent) >= maxQuestions {
		return false
	}
	if r := c.index.get(meta.SystemShard); r != nil && r.schedule.parked {
		c.scheduler.wake(r)
		return true
	}
	c.send()
	return false
}

// send sends the next question, if a leader is known. It stays with the node that has the unanswered ones: that node's
// answers may be on their way, and revisions would be skipped if another's overtook them.
func (c *counterClient) send() {
	own := c.index.get(meta.SystemShard)
	if len(c.sent) == 0 {
		c.target, c.rebuffed = c.findLeader(own), false
	}
	if c.target == 0 || c.rebuffed {
		return
	}
	q := c.next
	c.next, c.sent, q.sentAt = nil, append(c.sent, q), c.clock.Ticks()
	asked := &wire.CounterQuestion{Id: uint64(q.id), Count: uint32(q.count), Above: int64(q.above)}
	if own != nil && own.raft.Vouches(own.raft.Term()) {
		asked.Replica, asked.Term = uint64(own.Replica), uint64(own.raft.Term())
	}
	if c.target != c.out.Self() {
		c.peers.Need(c.peers.GetOrAdd(c.target))
	}
	for _, r := range q.waiters {
		if id, ok := r.state.Descriptor.ReplicaOn(c.target); ok && id != r.Replica && r.calls != nil && len(r.calls.reads) > 0 {
			push(&asked.Leaderships, &wire.ReplicaTerm{Shard: uint64(r.Shard), Replica: uint64(id), Term: uint64(r.ledTerm())})
		}
	}
	push(&c.out.Frame(c.target, LogTraffic, turn.ItemBytes*len(asked.Leaderships)).CounterQuestions, asked)
}

// findLeader names the node that is likeliest to lead the system shard, or 0. It takes this node's replica of that, or nil.
func (c *counterClient) findLeader(own *replica) meta.NodeID {
	var followed meta.NodeID
	if own != nil {
		followed = nodeOf(own.raft.Leader())
	}
	if followed != c.followed {
		c.followed, c.refused = followed, nil
	}
	announced, _ := c.peers.SystemLeader(0)
	for _, id := range [...]meta.NodeID{followed, c.hint, announced} {
		if id != 0 && !c.peers.Down(id) && !slices.Contains(c.refused, id) {
			return id
		}
	}
	return 0
}

// onAnswer stamps the writes of a question, and releases the reads of it and of all before.
func (c *counterClient) onAnswer(from meta.NodeID, answer *wire.CounterAnswer) {
	i := slices.IndexFunc(c.sent, func(q *question) bool { return q.id == questionID(answer.Id) })
	if i < 0 || answer.Incarnation != c.out.Incarnation() {
		return
	}
	c.rebuffed = answer.Last == 0
	if c.rebuffed {
		c.hint, c.refused = meta.NodeID(answer.Leader), append(c.refused, from)
		c.giveUp(i + 1) // The node may come to lead in time for the later questions.
		return
	}
	c.giveUp(i)
	q, last := c.sent[0], meta.Revision(answer.Last)
	before := last - meta.Revision(q.count)
	if before < c.now {
		c.giveUp(1) // The counter took the questions in another order, and reads may have been served above these revisions.
		return
	}
	pop(&c.sent)
	c.now, c.answered, c.hint, c.heardAt = last, q.id, from, c.clock.Ticks()
	if before == firstRevision {
		c.marks.note(c.clock.Now(), before)
	}
	c.marks.note(c.clock.Now(), last)
	c.waiting, c.waitingSince = c.next != nil || len(c.sent) > 0, c.clock.Elapsed()
	c.compacted = max(c.compacted, meta.Revision(answer.Compacted))
	for _, l := range answer.Confirmed {
		if r := c.index.get(meta.ShardID(l.Shard)); r != nil && r.leader != nil && r.leader.term == raft.Term(l.Term) {
			r.leader.counterAck = counterAck{question: q.id, replica: raft.ID(l.Replica)}
		}
	}
	for _, taker := range q.takers {
		taker.take(before)
		before += meta.Revision(taker.count)
	}
	for _, r := range q.waiters {
		c.scheduler.touch(r)
	}
}

// giveUp drops the oldest few unanswered questions. Their writes ask again, and their reads wait for the next question.
func (c *counterClient) giveUp(count int) {
	for range count {
		q := pop(&c.sent)
		for _, taker := range q.takers {
			taker.take(0)
		}
		for _, r := range q.waiters {
			c.scheduler.touch(r)
			if r.calls != nil {
				c.await(r)
			}
		}
		c.refresh()
	}
}

// tick follows an overdue question with another, whose answer shows whether the first was lost. No timer gives a question
// up while the counter may merely be slow, since that would skip its revisions.
func (c *counterClient) tick() {
	if !c.etcd() {
		return
	}
	c.refused = nil
	c.marks.save(c.clock)
	switch {
	case len(c.sent) == 0 && c.next != nil && c.lost():
		// There is nobody to ask. The writes go back to their queues, so that they can be refused and their shards can change.
		c.sent, c.next = append(c.sent, c.next), nil
		c.giveUp(1)
	case len(c.sent) == 0 && c.clock.Since(c.heardAt) >= refreshTicks:
		c.refresh()
	case len(c.sent) == 0:
	case c.clock.Since(c.sent[0].sentAt) > longTimeoutTicks, c.rebuffed && c.clock.Since(c.sent[0].sentAt) > failureTicks:
		c.giveUp(len(c.sent))
	case c.clock.Since(c.sent[0].sentAt) > 1:
		c.refresh()
		c.send()
	}
}
