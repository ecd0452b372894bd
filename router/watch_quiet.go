package router

import (
	"slices"

	"github.com/tidwall/btree"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// maxStrayPolls is how many of a quietSet's polls in a row may reach other nodes before the set gives up on its own.
const maxStrayPolls = 2

// quietSet is a feed's keys in the shards that one node has declared quiet. One segment stands for them all, and its polls go to
// the node, which names the shards that have woken and gives a resolved timestamp for the rest. A shard that wakes is a
// segment of its own again. So a feed's work follows the number of its nodes and of its busy shards.
type quietSet struct {
	node        meta.NodeID
	incarnation uint64
	shards      btree.Map[meta.ShardID, quietShard]
	// The set has heard of every waking of its shards through the position heard. The last shard joined at the position joined.
	heard, joined uint64
	// strays counts the polls that have reached another node since one last reached this.
	strays int
}

// quietShard is what is left of a segment while its shard is quiet.
type quietShard struct {
	ranges   []meta.Range
	resolved meta.Revision
}

// fill makes a poll one for the set's node. It is routed as if it were for one of the shards, so if the node fails, the poll
// finds that out as any call would, and ends at another node.
func (q *quietSet) fill(op *pollOp, spans []*api.Span) {
	_, anchor, _ := q.shards.Min()
	op.firstKey = anchor.ranges[0].Start
	op.request.Spans = spans
	op.request.Quiet = &api.QuietCursor{Node: uint32(q.node), Incarnation: q.incarnation, Position: q.heard}
}

// goQuiet moves a segment that has had all its shard's events into the set of the node that says so.
func (ws *watchSet) goQuiet(f *feed, s *segment, shard meta.ShardID, cursor *api.QuietCursor) {
	node := meta.NodeID(cursor.Node)
	set := f.quiet[node]
	if set != nil && set.quiet.incarnation != cursor.Incarnation {
		ws.wakeAll(f, set)
		set = nil
	}
	if set == nil {
		set = &segment{quiet: &quietSet{node: node, incarnation: cursor.Incarnation, heard: cursor.Position}, resolved: s.resolved, heard: true}
		set.answeredAt = s.answeredAt
		f.segments = append(f.segments, set)
		f.quiet[node] = set
	}
	q := set.quiet
	if cursor.Position < q.heard {
		return // The shard may be among those whose wakings the set has passed over.
	}
	joining := quietShard{ranges: meta.Ranges(s.spans), resolved: s.resolved}
	if merged, ok := q.shards.Get(shard); ok {
		joining.ranges = meta.Union(slices.Concat(joining.ranges, merged.ranges))
		joining.resolved = min(joining.resolved, max(merged.resolved, set.resolved))
	}
	q.shards.Set(shard, joining)
	q.joined = max(q.joined, cursor.Position)
	set.resolved = min(set.resolved, s.resolved) // What the node has resolved so far was not said of this shard.
	ws.dropSegment(f, s)
}

// takeWakings takes in a node's answer about its quiet shards.
func (ws *watchSet) takeWakings(f *feed, set *segment, op *pollOp) {
	q, cursor := set.quiet, op.changes.Quiet
	if cursor == nil {
		// Perhaps only the shard by which the poll was routed has a new leader.
		q.strays++
		if anchor, _, _ := q.shards.Min(); q.strays < maxStrayPolls {
			ws.wake(f, set, anchor)
		} else {
			ws.wakeAll(f, set)
		}
		return
	}
	q.strays = 0
	for _, shard := range op.changes.Woken {
		ws.wake(f, set, meta.ShardID(shard))
	}
	q.heard = max(q.heard, cursor.Position)
	if cursor.Position >= q.joined { // An earlier answer does not speak for the shards that have joined since.
		set.resolved = max(set.resolved, meta.Revision(op.changes.ResolvedTimestamp))
		ws.clock.observe(set.resolved)
	}
}

// wake makes a shard a segment again, if it is in a set. The set ends with its last shard.
func (ws *watchSet) wake(f *feed, set *segment, id meta.ShardID) {
	q := set.quiet
	shard, ok := q.shards.Delete(id)
	if !ok {
		return
	}
	ws.addSegments(f, shard.ranges, max(shard.resolved, set.resolved), true)
	if q.shards.Len() == 0 {
		delete(f.quiet, q.node)
		ws.dropSegment(f, set)
	}
}

func (ws *watchSet) wakeAll(f *feed, set *segment) {
	for _, id := range set.quiet.shards.Keys() {
		ws.wake(f, set, id)
	}
}
