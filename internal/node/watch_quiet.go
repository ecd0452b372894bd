package node

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/raft"
)

// quietShards lets the node speak to watches for all its idle shards at once, as its heartbeats do to its peers.
//
// A shard goes quiet when a poll has had all that its leader has, and wakes when its log grows or the leadership ends.
// The node numbers those steps, and a cursor is a place among them. A shard that was quiet at one cursor and has not woken
// since has no new changes through any timestamp that a majority of its nodes has closed: this leader stamps above that, and
// the standing acks show that any later leader does too.
//
// Nothing here belongs to a watch, and a shard that nobody has polled is never quiet.
type quietShards struct {
	env
	limits    *Limits
	index     *replicaIndex
	disk      *diskWriter
	standing  *standingAcks
	readIndex *readIndex
	counter   *counterClient

	// position counts the steps. wakings has those among them that were wakings, after the position forgotten.
	position, forgotten quietPosition
	wakings             []waking
	// quorums is found by quorum.key.
	quorums btree.Map[string, *quorum]
	// asked is the timestamp that all quorums have been asked to close, and closedHere the highest that this node has closed.
	asked, closedHere meta.Revision
}

type quietPosition uint64

// waking is the end of a shard's quiet. It has the keys that the shard had until then.
type waking struct {
	position quietPosition
	shard    meta.ShardID
	keys     meta.Range
}

// quietState is what holds of a replica for as long as it is quiet.
type quietState struct {
	leader *leaderState
	last   raft.Index
	keys   meta.Range
	quorum *quorum
}

// quorum stands for all the quiet shards that have their witnesses on the same nodes, and need as many of those for a majority.
type quorum struct {
	key string
	// witnesses are those of one of the shards.
	witnesses []witness
	needed    int
	shards    int
}

// add makes a replica quiet, if it can be, and returns the cursor at which it is. A poll must just have exhausted it.
func (q *quietShards) add(r *replica) *api.QuietCursor {
	q.review(r)
	if r.quiet != nil {
		return q.cursor()
	}
	last := r.raft.Status().Last.Index
	if r.removed() || !r.leads() || r.ledTerm() != r.raft.Term() || r.state.Applied.Index != last || r.state.Descriptor.Changing() {
		return nil
	}
	joined := q.join(r)
	if joined == nil {
		return nil
	}
	r.quiet = &quietState{leader: r.leader, last: last, keys: r.Bounds(), quorum: joined}
	q.position++
	return q.cursor()
}

func (q *quietShards) cursor() *api.QuietCursor {
	return &api.QuietCursor{Node: uint32(q.out.Self()), Incarnation: q.out.Incarnation(), Position: uint64(q.position)}
}

// join counts a leader into the quorum of its witnesses. It gives nil if those do not make a majority with the leader.
func (q *quietShards) join(r *replica) *quorum {
	voters := r.state.Descriptor.Voters
	wanted := &quorum{needed: len(voters) / 2}
	r.leader.witnessesChanged = false
	for _, id := range voters {
		if id == r.Replica {
			continue
		}
		if w, stands := q.standing.witnessOf(r, id); stands {
			wanted.witnesses = append(wanted.witnesses, w)
		}
	}
	if !slices.Contains(voters, r.Replica) || !q.reachable(wanted) {
		return nil
	}
	slices.SortFunc(wanted.witnesses, func(a, b witness) int { return int(a.replica.Node()) - int(b.replica.Node()) })
	key := []byte{byte(wanted.needed)}
	for _, w := range wanted.witnesses {
		key = binary.AppendUvarint(binary.AppendUvarint(key, uint64(w.replica.Node())), uint64(w.incarnation))
	}
	wanted.key = string(key)
	joined, known := q.quorums.Get(wanted.key)
	if !known {
		joined = wanted
		q.quorums.Set(joined.key, joined)
		q.asked = 0
	}
	joined.shards++
	return joined
}

func (q *quietShards) leave(left *quorum) {
	left.shards--
	if left.shards == 0 {
		q.quorums.Delete(left.key)
	}
}

// review wakes a replica that is no longer as it was when it went quiet, and follows a change of its witnesses.
func (q *quietShards) review(r *replica) {
	switch was := r.quiet; {
	case was == nil:
	case r.removed() || r.leader != was.leader || r.raft.Status().Last.Index != was.last:
		q.wake(r)
	case r.leader.witnessesChanged:
		if joined := q.join(r); joined == nil {
			q.wake(r)
		} else {
			q.leave(was.quorum)
			was.quorum = joined
		}
	}
}

func (q *quietShards) wake(r *replica) {
	q.position++
	q.wakings = append(q.wakings, waking{position: q.position, shard: r.Shard, keys: r.quiet.keys})
	if len(q.wakings) > q.limits.Wakings {
		q.forgotten = pop(&q.wakings).position
	}
	q.leave(r.quiet.quorum)
	r.quiet = nil
}

// knows reports whether the node can say which shards have woken since a cursor.
func (q *quietShards) knows(cursor *api.QuietCursor) bool {
	position := quietPosition(cursor.Position)
	return meta.NodeID(cursor.Node) == q.out.Self() && cursor.Incarnation == q.out.Incarnation() && q.forgotten <= position && position <= q.position
}

// wokenIn lists the shards with keys in some ranges that have woken after a position.
func (q *quietShards) wokenIn(ranges []meta.Range, after quietPosition) (woken []meta.ShardID) {
	first := sort.Search(len(q.wakings), func(i int) bool { return q.wakings[i].position > after })
	for _, w := range q.wakings[first:] {
		if slices.ContainsFunc(ranges, w.keys.Overlaps) {
			woken = append(woken, w.shard)
		}
	}
	return woken
}

// closeNow asks this node and all witnesses to close the present timestamp. It first wakes the shards that have too few to ask.
func (q *quietShards) closeNow() {
	q.wakeWhere(func(each *quorum) bool { return !q.reachable(each) })
	closed := q.counter.usersRevision()
	q.asked = closed
	q.disk.afterClosing(closed, func() { q.closedHere = max(q.closedHere, closed) })
	for each := range q.eachQuorum {
		for _, w := range each.witnesses {
			if q.standing.reachable(w) {
				q.readIndex.closeAt(w.replica.Node(), closed)
			}
		}
	}
}

// closed is the highest timestamp that is closed in every quiet shard.
func (q *quietShards) closed() meta.Revision {
	closed := q.closedHere
	for each := range q.eachQuorum {
		closed = min(closed, q.closedBy(each))
	}
	return closed
}

// closedBy is the highest timestamp that this node and enough of a quorum's witnesses have closed.
func (q *quietShards) closedBy(each *quorum) meta.Revision {
	closed := append(make([]meta.Revision, 0, 8), q.closedHere)
	for _, w := range each.witnesses {
		closed = append(closed, min(q.standing.closedBy(w), q.closedHere))
	}
	slices.Sort(closed)
	return closed[len(closed)-1-each.needed]
}

func (q *quietShards) reachable(each *quorum) bool {
	count := 0
	for _, w := range each.witnesses {
		if q.standing.reachable(w) {
			count++
		}
	}
	return count >= each.needed
}

// wakeBehind wakes the shards in which a timestamp is not yet closed, so that they hold up only the watches that need them.
func (q *quietShards) wakeBehind(closed meta.Revision) {
	q.wakeWhere(func(each *quorum) bool { return q.closedBy(each) < closed })
}

// wakeWhere wakes the shards of the quorums that have failed.
func (q *quietShards) wakeWhere(hasFailed func(*quorum) bool) {
	failed := map[*quorum]bool{}
	for each := range q.eachQuorum {
		if hasFailed(each) {
			failed[each] = true
		}
	}
	if len(failed) == 0 {
		return
	}
	for r := range q.index.all {
		if r.quiet != nil && failed[r.quiet.quorum] {
			q.wake(r)
		}
	}
}

func (q *quietShards) eachQuorum(yield func(*quorum) bool) {
	q.quorums.Scan(func(_ string, each *quorum) bool { return yield(each) })
}

// quietProgress differs after anything that may let a poll be answered.
type quietProgress struct {
	position   quietPosition
	closedHere meta.Revision
	acks       uint64
}

func (q *quietShards) progress() quietProgress {
	return quietProgress{position: q.position, closedHere: q.closedHere, acks: q.standing.taken}
}
