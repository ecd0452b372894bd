package router

import (
	"math/rand/v2"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func TestASnapshotIsAboveAllClocksOnlyIfEveryNodeAnswered(t *testing.T) {
	for name, c := range map[string]struct {
		// members has what nodes 1 and 2 know of the cluster. One with none does not answer.
		members [2][]uint32
		want    bool
	}{
		"all answer":                          {[2][]uint32{{1, 2}, {1, 2}}, true},
		"one is silent":                       {[2][]uint32{{1, 2}, nil}, false},
		"one is silent, and has just left":    {[2][]uint32{{1}, nil}, false},
		"one knows of a node that is joining": {[2][]uint32{{1, 2}, {1, 2, 3}}, false},
	} {
		d, op := New(rand.New(rand.NewPCG(1, 0))), &readClocksOp{}
		d.AddNode(1)
		d.AddNode(2)
		s := NewSnapshot(0)
		d.clocks.submit(op, func(*Call) { s.passClocks(op.round) })
		var highest meta.Revision
		for i, members := range c.members {
			node := meta.NodeID(i + 1)
			if id := d.Take(node).Requests[0].Id; members != nil {
				highest = meta.Revision(100 * node)
				reading := &api.NodeClock{Node: uint32(node), Revision: int64(highest), Members: members}
				d.Receive(node, &api.ReplyFrame{Replies: []*api.Reply{{Id: id, Clock: reading}}})
			}
		}
		d.Tick(clockTimeout)
		if s.aboveAllClocks != c.want || s.revision != highest || !d.Idle() {
			t.Errorf("%s: the snapshot is at %d, and above all clocks: %v", name, s.revision, s.aboveAllClocks)
		}
	}
}
