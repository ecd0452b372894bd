package placement

import (
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// obey does what a shard's leader would.
func (m *model) obey(o Order) {
	if m.node(o.Leader).DownFor > 0 {
		return
	}
	s := m.byID[o.Shard]
	valid := s != nil && s.Generation == o.Generation && s.Leader == o.Leader && !s.Changing() &&
		(o.To == 0 || m.node(o.To).DownFor == 0 && !m.node(o.To).Leaving)
	if valid && o.Kind == Merge {
		valid = s.next.Generation == o.RightGeneration && !s.next.Changing() && m.available(s.next)
	}
	if !valid || m.chance(3) {
		m.planner.Failed(o)
		m.news = true
		return
	}
	switch o.Kind {
	case Move:
		from, _ := s.ReplicaOn(o.From)
		if o.To != 0 {
			m.movedBytes += s.Bytes
		}
		m.reshape(s, Begin(s.Descriptor, from, o.To))
		m.moving = append(m.moving, s)
	case Transfer:
		m.elect(s, o.To)
	case SplitBySize, SplitByLoad:
		m.split(s)
	case Merge:
		m.merge(s, s.next)
	}
}

// continueMove reports whether the move has ended. A snapshot takes up to a second or so.
func (m *model) continueMove(s *modelShard) bool {
	if !m.available(s) {
		return false
	}
	leader, _ := s.ReplicaOn(s.Leader)
	step := Next(s.Descriptor, LeaderView{
		Leader:   leader,
		CaughtUp: func(id meta.ReplicaID) bool { return m.up(id) && !m.chance(20+int(min(60*s.Bytes/fullShard, 60))) },
		Lost:     func(id meta.NodeID) bool { return m.node(id).DownFor > 10*tick },
	})
	if step.TransferTo != 0 {
		m.elect(s, step.TransferTo.Node())
	} else if step.Propose != nil {
		m.reshape(s, *step.Propose)
	}
	return !s.Moving()
}

func (m *model) reshape(s *modelShard, next meta.Descriptor) {
	m.store(s, -s.Bytes)
	s.Descriptor = next
	m.store(s, s.Bytes)
	m.report(s)
}

func (m *model) store(s *modelShard, bytes int64) {
	for _, id := range s.Replicas() {
		m.stored[id.Node()] += bytes
	}
}

func (m *model) resize(s *modelShard, bytes int64) {
	m.store(s, bytes-s.Bytes)
	s.Bytes = bytes
	m.report(s)
}

func (m *model) split(s *modelShard) {
	middle := (s.start + s.end) / 2
	s.Generation, s.Bytes, s.calls = s.Generation+1, s.Bytes/2, s.calls/2
	child := *s
	m.lastID++
	child.ID, child.Pinned, child.start, child.Range = m.lastID, false, middle, keyRange(middle, s.end)
	s.end, s.Range, s.next, m.byID[child.ID] = middle, keyRange(s.start, middle), &child, &child
	m.report(s)
	m.report(&child)
}

func (m *model) merge(left, right *modelShard) {
	if right.Pinned || !left.SameNodes(right.Descriptor) {
		m.tb.Fatalf("merge of %+v and %+v", left.Shard, right.Shard)
	}
	left.Generation = max(left.Generation, right.Generation) + 1
	left.end, left.Range.End, left.next = right.end, right.Range.End, right.next
	left.Bytes, left.calls = left.Bytes+right.Bytes, left.calls+right.calls
	delete(m.byID, right.ID)
	m.report(left)
}

// checkOrder holds what must be true of every order when it is given.
func (m *model) checkOrder(o Order) {
	to := m.node(o.To)
	if o.To != 0 && (to.DownFor > 0 || to.Leaving || to.Draining) {
		m.tb.Fatalf("%+v gives something to %+v", o, *to)
	}
	s := m.byID[o.Shard]
	if s == nil || s.Generation != o.Generation {
		return // The report was old, and the order is void.
	}
	if s.Changing() {
		m.tb.Fatalf("%+v is for %+v, which is changing", o, s.Shard)
	}
	lost := func(n *Node) bool { return n.Leaving || n.DownFor >= m.Settings.RepairAfter }
	repair := o.Kind == Move && (o.From == 0 || o.To == 0 || lost(m.node(o.From)))
	overdue := o.Kind == SplitBySize && s.Bytes > fullShard
	if !repair && !overdue && slices.ContainsFunc(s.Voters, func(id meta.ReplicaID) bool { return !m.up(id) }) {
		m.tb.Fatalf("%+v is optional, and %+v has a replica down", o, s.Shard)
	}
	if o.Kind == Move {
		m.checkMove(o, s, repair)
	}
}

func (m *model) checkMove(o Order, s *modelShard, repair bool) {
	from, hasFrom := s.ReplicaOn(o.From)
	if _, hasTo := s.ReplicaOn(o.To); hasTo || hasFrom != (o.From != 0) {
		m.tb.Fatalf("%+v does not fit %+v", o, s.Shard)
	}
	after := slices.DeleteFunc(slices.Clone(s.Voters), func(id meta.ReplicaID) bool { return id == from })
	if o.To != 0 {
		after = append(after, meta.NewReplicaID(s.Generation+1, o.To))
	}
	to := m.node(o.To)
	switch {
	case o.To == 0 && len(after) < m.Settings.Replicas:
		m.tb.Fatalf("%+v shrinks %+v below %d", o, s.Shard, m.Settings.Replicas)
	case m.spare(after) < min(m.spare(s.Voters), (m.Settings.Replicas-1)/2):
		m.tb.Fatalf("%+v lowers the fault tolerance of %+v", o, s.Shard)
	case !repair && m.crowding(after) > m.crowding(s.Voters):
		m.tb.Fatalf("%+v crowds the zones of %+v", o, s.Shard)
	case !repair && s.HeldUntil > m.Now:
		m.tb.Fatalf("%+v moves %+v, which is held", o, s.Shard)
	case to.Capacity > 0 && float64(to.Free) < fullReserve*float64(to.Capacity):
		m.tb.Fatalf("%+v fills %+v", o, *to)
	}
}

// crowding counts the pairs of voters that share a zone.
func (m *model) crowding(voters []meta.ReplicaID) (pairs int) {
	for i, a := range voters {
		for _, b := range voters[:i] {
			if m.node(a.Node()).Zone == m.node(b.Node()).Zone {
				pairs++
			}
		}
	}
	return pairs
}

func (m *model) checkRetirement(id meta.NodeID) {
	for s := range m.shards {
		if _, held := s.ReplicaOn(id); held {
			m.tb.Fatalf("%v retires while it holds %+v", id, s.Shard)
		}
	}
}
