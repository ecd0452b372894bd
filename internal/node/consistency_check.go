package node

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

const (
	// maxChecks is how many consistency checks a node leads at once.
	maxChecks = 16
	// checkRounds is how often a check is tried before it does without a replica that keeps missing it.
	checkRounds = 3
)

// checker leads consistency checks. A check is an entry in a shard's log, at which every replica computes its checksum.
// The leader compares those, and has a replica that diverges from a majority removed, itself included.
type checker struct {
	env
	rand      *rand.Rand
	index     *replicaIndex
	scheduler *scheduler
	replies   *responder
	proposer  *proposer
	intake    *intake

	led []*checkOp
	// The check in the background goes round the replicas. Each tick earns credit for each of them, and the check moves on
	// from visited when the credit comes to the interval.
	credit  time.Duration
	visited meta.ShardID
	counts  CheckCounts
}

// CheckCounts is how many consistency checks a node has led, and how many of those found replicas that differ.
type CheckCounts struct{ Done, Differed uint64 }

// checkOp is a request for a check, and its progress under one leader.
type checkOp struct {
	adminOp
	rounds int
	checkRound
}

// checkRound is one try at getting every voter's checksum at one index.
type checkRound struct {
	descriptor meta.Descriptor
	index      raft.Index
	asked      tick
	// awaited is the voters that have yet to answer, and missed says that one answered without a checksum.
	awaited []meta.ReplicaID
	missed  bool
	hashes  []*api.ReplicaHash
}

// serve takes a check through its rounds, and answers once every voter that can has given its checksum.
func (c *checker) serve(r *replica, op *checkOp) wait {
	if !op.begun {
		return c.beginRound(r, op)
	}
	op.awaited = slices.DeleteFunc(op.awaited, func(id meta.ReplicaID) bool {
		return c.peers.ReplicaDown(id) || r.state.Descriptor.Removed(id) || r.raft.NeedsSnapshot(raft.ID(id))
	})
	switch {
	case len(op.awaited) > 0:
		c.askAgain(&op.checkRound)
		return "its replicas' hashes"
	case op.missed && op.rounds < checkRounds:
		return c.beginRound(r, op)
	}
	c.replies.answer(op, &api.Reply{Checked: c.judge(r, &op.checkRound)})
	return noWait
}

func (c *checker) forgetAnswered() {
	c.led = slices.DeleteFunc(c.led, func(op *checkOp) bool { return op.answered })
}

// beginRound proposes the entry at which the replicas are to compute their checksums.
func (c *checker) beginRound(r *replica, op *checkOp) wait {
	c.forgetAnswered()
	switch {
	case !r.canBeginChange():
		return anotherChange
	case !r.Bounds().Contains(string(op.GetCheck().Key)):
		return c.replies.misdirected(r, op, "does not hold the key")
	case !op.begun && len(c.led) >= maxChecks:
		return "other checks to finish"
	case !op.begun:
		op.begun = true
		c.led = append(c.led, op)
	}
	d := r.state.Descriptor
	entry := c.proposer.proposeChange(r, &wire.Command{Check: &wire.Check{Slowly: op.GetCheck().Slowly}})
	op.rounds++
	op.checkRound = checkRound{descriptor: d, index: entry.Index, asked: c.clock.Ticks(), awaited: slices.Clone(d.Voters)}
	return "its replicas' hashes"
}

// askAgain makes up for lost frames, and finds out about replicas that have restarted.
func (c *checker) askAgain(round *checkRound) {
	if c.clock.Since(round.asked) < failureTicks {
		return
	}
	round.asked = c.clock.Ticks()
	for _, id := range round.awaited {
		wanted := &wire.Checksum{Shard: uint64(round.descriptor.ID), Replica: uint64(id), Index: uint64(round.index)}
		push(&c.out.To(id.Node()).ChecksumRequests, wanted)
	}
}

// onChecksum gives a replica's answer to the checks that wait for it.
func (c *checker) onChecksum(checksum *wire.Checksum) {
	id, shardID := meta.ReplicaID(checksum.Replica), meta.ShardID(checksum.Shard)
	for _, op := range c.led {
		if op.answered || op.descriptor.ID != shardID || op.index != raft.Index(checksum.Index) || !slices.Contains(op.awaited, id) {
			continue
		}
		op.awaited = without(op.awaited, id)
		if checksum.Hash == nil {
			op.missed = true
		} else {
			op.hashes = append(op.hashes, &api.ReplicaHash{Node: uint32(id.Node()), Hash: *checksum.Hash})
		}
		c.scheduler.touch(c.index.get(shardID))
	}
}

// compare finds the replicas that diverge from a majority, and whether any two differ at all.
func (c *checkRound) compare() (checked *api.Checked, divergent []meta.ReplicaID, differ bool) {
	slices.SortFunc(c.hashes, func(a, b *api.ReplicaHash) int { return cmp.Compare(a.Node, b.Node) })
	checked = &api.Checked{Shard: c.descriptor.Proto(), Index: uint64(c.index), Hashes: c.hashes}
	votes, most := make(map[uint64]int), 0
	for _, h := range c.hashes {
		votes[h.Hash]++
		most = max(most, votes[h.Hash])
	}
	for _, id := range c.descriptor.Voters {
		switch i := slices.IndexFunc(c.hashes, func(h *api.ReplicaHash) bool { return meta.NodeID(h.Node) == id.Node() }); {
		case i < 0:
			checked.Unchecked = append(checked.Unchecked, uint32(id.Node()))
		case most > len(c.descriptor.Voters)/2 && votes[c.hashes[i].Hash] < most:
			checked.Divergent = append(checked.Divergent, uint32(id.Node()))
			divergent = append(divergent, id)
		}
	}
	return checked, divergent, len(votes) > 1
}

// judge logs a round's outcome, and leaves the divergent replicas to mover.removeFaulty.
func (c *checker) judge(r *replica, round *checkRound) *api.Checked {
	checked, divergent, differ := round.compare()
	for _, id := range divergent {
		c.out.Warn(r.Shard, fmt.Sprintf(
			"the replica on %v differs from the others at index %d, and is being replaced", id.Node(), round.index))
	}
	c.counts.Done++
	if differ {
		c.counts.Differed++
	}
	switch {
	case slices.Contains(divergent, r.Replica):
		// The leader goes before it can copy itself. The next check finds any others again.
		r.leader.faulty = []meta.ReplicaID{r.Replica}
	case len(divergent) > 0:
		r.leader.faulty = divergent
	case differ:
		c.out.Warn(r.Shard, fmt.Sprintf("its replicas differ at index %d, and no majority agrees; see shardctl check", round.index))
	}
	return checked
}

// tick runs the check in the background. That starts at a random place, so that a node which is often restarted still
// gets to every shard.
func (c *checker) tick() {
	c.forgetAnswered()
	interval, replicas := time.Duration(c.peers.Settings().CheckIntervalMs)*time.Millisecond, c.index.byID.Len()
	if interval == 0 || replicas == 0 {
		return
	}
	if c.visited == 0 {
		c.visited, _, _ = c.index.byID.GetAt(c.rand.IntN(replicas))
		c.credit = time.Duration(c.rand.Int64N(int64(interval)))
	}
	c.credit = min(c.credit+c.clock.TickInterval()*time.Duration(replicas), 2*interval)
	if c.credit < interval || len(c.led) > 0 {
		return
	}
	r := c.index.after(c.visited)
	c.credit -= interval
	c.visited = r.Shard
	if r.leads() {
		check := &api.Check{Key: []byte(r.Bounds().Start), Slowly: true}
		c.intake.serveNode(c.out.Self(), &api.Request{Shard: uint64(r.Shard), Op: &api.Request_Check{Check: check}})
	}
}
