package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement"
	"github.com/shardd/shardd/raft"
)

// A check is an entry in a shard's log, at which every replica hashes itself. The leader compares the hashes, and
// removes a replica that differs from a majority, itself included. Placement then adds one, as in any repair.

const (
	// maxChecks is how many a node leads at once.
	maxChecks = 16
	// checkRounds is how often a check is tried before it does without a replica that keeps missing it.
	checkRounds = 3
)

type checks struct {
	led []*request
	// The check in the background goes round the replicas. Each tick earns credit for each of them, and it moves on from
	// visited when that comes to the interval.
	credit  time.Duration
	visited meta.ShardID
	// Counts is since the start.
	counts CheckCounts
}

// CheckCounts is how many checks a node has led, and how many of those found replicas that differ.
type CheckCounts struct{ Done, Differed uint64 }

// Checks counts those since the start.
func (n *Node) Checks() CheckCounts { return n.checks.counts }

// check is a request's progress under one leader.
type check struct {
	rounds int
	shard  meta.Descriptor
	index  raft.Index
	asked  tick
	// awaited is the voters that have yet to answer, and missed says that one answered without a hash.
	awaited []meta.ReplicaID
	missed  bool
	hashes  []*api.ReplicaHash
}

func (n *Node) serveCheck(r *replica, req *request) wait {
	c := req.check
	if c == nil {
		return n.beginCheck(r, req)
	}
	c.awaited = slices.DeleteFunc(c.awaited, func(id meta.ReplicaID) bool {
		return n.peers.down(id.Node()) || r.state.Descriptor.Removed(id) || r.raft.NeedsSnapshot(raft.ID(id))
	})
	switch {
	case len(c.awaited) > 0:
		n.askForDigests(c)
		return "its replicas' hashes"
	case c.missed && c.rounds < checkRounds:
		return n.beginCheck(r, req)
	}
	n.answer(req, &api.Reply{Checked: n.judge(r, c)})
	return noWait
}

func (n *Node) beginCheck(r *replica, req *request) wait {
	d, cs := r.state.Descriptor, &n.checks
	cs.led = slices.DeleteFunc(cs.led, func(other *request) bool { return other.answered })
	switch {
	case !r.settled() || d.Changing() || !r.raft.HasRoom():
		return anotherChange
	case !d.Range.Contains(string(req.GetCheck().Key)):
		n.refuse(req, r, api.Refusal_WRONG_SHARD, fmt.Sprintf("shard %d does not hold the key", r.Shard))
		return noWait
	case req.check == nil && len(cs.led) >= maxChecks:
		return "other checks to finish"
	case req.check == nil:
		req.check, req.begun, cs.led = &check{}, true, append(cs.led, req)
	}
	r.changeIndex = n.propose(r, &wire.Command{Check: &wire.Check{Slowly: req.GetCheck().Slowly}}, nil)
	*req.check = check{rounds: req.check.rounds + 1, shard: d, index: r.changeIndex, asked: n.ticks, awaited: slices.Clone(d.Voters)}
	return "its replicas' hashes"
}

// askForDigests makes up for lost frames, and finds out about replicas that have restarted.
func (n *Node) askForDigests(c *check) {
	if n.ticks-c.asked < failureTicks {
		return
	}
	c.asked = n.ticks
	for _, id := range c.awaited {
		frame := n.out.frame(id.Node(), LogLane, 0)
		frame.ChecksumRequests = append(frame.ChecksumRequests, &wire.Checksum{Shard: uint64(c.shard.ID), Replica: uint64(id), Index: uint64(c.index)})
	}
}

func (n *Node) onDigest(digest *wire.Checksum) {
	for _, req := range n.checks.led {
		if !req.answered && req.check.take(digest) {
			n.touch(n.replica(req.check.shard.ID))
		}
	}
}

// take reports whether the check was waiting for a replica's answer.
func (c *check) take(digest *wire.Checksum) bool {
	id := meta.ReplicaID(digest.Replica)
	i := slices.Index(c.awaited, id)
	if i < 0 || c.shard.ID != meta.ShardID(digest.Shard) || c.index != raft.Index(digest.Index) {
		return false
	}
	if c.awaited = slices.Delete(c.awaited, i, i+1); digest.Hash == nil {
		c.missed = true
	} else {
		c.hashes = append(c.hashes, &api.ReplicaHash{Node: uint32(id.Node()), Hash: *digest.Hash})
	}
	return true
}

// compare finds the replicas that differ from a majority, and whether any two differ at all.
func (c *check) compare() (checked *api.Checked, odd []meta.ReplicaID, differ bool) {
	slices.SortFunc(c.hashes, func(a, b *api.ReplicaHash) int { return int(a.Node) - int(b.Node) })
	checked = &api.Checked{Shard: c.shard.Proto(), Index: uint64(c.index), Hashes: c.hashes}
	votes, most := make(map[uint64]int), 0
	for _, h := range c.hashes {
		votes[h.Hash]++
		most = max(most, votes[h.Hash])
	}
	for _, id := range c.shard.Voters {
		switch i := slices.IndexFunc(c.hashes, func(h *api.ReplicaHash) bool { return meta.NodeID(h.Node) == id.Node() }); {
		case i < 0:
			checked.Unchecked = append(checked.Unchecked, uint32(id.Node()))
		case most > len(c.shard.Voters)/2 && votes[c.hashes[i].Hash] < most:
			checked.Divergent, odd = append(checked.Divergent, uint32(id.Node())), append(odd, id)
		}
	}
	return checked, odd, len(votes) > 1
}

func (n *Node) judge(r *replica, c *check) *api.Checked {
	checked, odd, differ := c.compare()
	for _, id := range odd {
		n.out.warn(r.Shard, fmt.Sprintf("the replica on %v differs from the others at index %d, and is being replaced", id.Node(), c.index))
	}
	if n.checks.counts.Done++; differ {
		n.checks.counts.Differed++
	}
	switch {
	case slices.Contains(odd, r.Replica):
		// It goes before it can copy itself. The next check finds any others again.
		r.odd = []meta.ReplicaID{r.Replica}
	case len(odd) > 0:
		r.odd = odd
	case differ:
		n.out.warn(r.Shard, fmt.Sprintf("its replicas differ at index %d, and no majority agrees; see shardctl check", c.index))
	}
	return checked
}

// removeOdd waits while that would leave the shard without a live majority.
func (n *Node) removeOdd(r *replica) {
	d := r.state.Descriptor
	if len(r.odd) == 0 || !r.settled() || d.Changing() || !r.raft.HasRoom() {
		return
	}
	odd := r.odd[0]
	if !slices.Contains(d.Voters, odd) {
		r.odd = r.odd[1:]
		n.touch(r)
		return
	}
	rest := placement.Begin(d, odd, 0)
	if n.peers.majorityLive(raft.Membership{Voters: meta.Convert[raft.ID](rest.Voters)}) {
		n.reshape(r, rest)
	}
}

// tickChecks starts at a random place, so that a node which is often restarted still gets to every shard.
func (n *Node) tickChecks() {
	cs, interval := &n.checks, time.Duration(n.cluster.Settings.CheckIntervalMs)*time.Millisecond
	cs.led = slices.DeleteFunc(cs.led, func(req *request) bool { return req.answered })
	if interval == 0 || n.replicas.Len() == 0 {
		return
	}
	if cs.visited == 0 {
		cs.visited, _, _ = n.replicas.GetAt(n.cfg.Rand.IntN(n.replicas.Len()))
		cs.credit = time.Duration(n.cfg.Rand.Int64N(int64(interval)))
	}
	cs.credit = min(cs.credit+n.TickInterval()*time.Duration(n.replicas.Len()), 2*interval)
	if cs.credit < interval || len(cs.led) > 0 {
		return
	}
	r := n.replicaAfter(cs.visited)
	if cs.credit, cs.visited = cs.credit-interval, r.Shard; r.leads() {
		check := &api.Check{Key: []byte(r.state.Descriptor.Range.Start), Slowly: true}
		n.dispatch(&request{Request: &api.Request{Shard: uint64(r.Shard), Op: &api.Request_Check{Check: check}}, peer: n.id, arrived: n.ticks})
	}
}
