package router

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// openScan has read its first page, up to resume, and has the answer for its second waiting for a slow consumer.
func (s script) openScan(keys meta.Range, revision int64, resume string) *Scan {
	scan := NewScan(Query{Range: keys})
	page := &api.Reply{Page: &api.Page{Revision: revision, More: true, Resume: []byte(resume)}}
	first := s.submit(scan.Next(s.Dispatcher))
	s.reply(s.next(), page)
	_, err := scan.Finish(first)
	same(s.t, "error", err, nil)
	s.submit(scan.Next(s.Dispatcher))
	s.reply(s.next(), page)
	return scan
}

func (s script) wantPins(at time.Duration, keys meta.Range, revision int64, nodes ...meta.NodeID) {
	s.t.Helper()
	s.tickNext()
	for s.now < at {
		s.expect(0)
		s.tickNext()
	}
	pins := s.expect(len(nodes))
	for _, pin := range pins {
		got := pin.GetPin()
		same(s.t, "pinned range", meta.Range{Start: string(got.GetStart()), End: string(got.GetEnd())}, keys)
		same(s.t, "pinned revision", got.GetRevision(), revision)
	}
	same(s.t, "time of the pin", s.now, at)
	sameList(s.t, "pinned nodes", nodesOf(pins), nodes...)
}

func TestOnePinCoversTheOpenScansUntilTheyEnd(t *testing.T) {
	s := oneShard(t)
	early := s.openScan(meta.Range{Start: "a", End: "f"}, epoch, "c")
	s.Tick(100 * ms)
	late := s.openScan(meta.Range{Start: "p"}, epoch+7, "q")
	s.wantPins(500*ms, meta.Range{Start: "c"}, epoch, allNodes...)

	early.Close()
	s.LearnNodes([]*api.NodeAddress{{Id: 4, Retired: true}, {Id: 5}})
	s.wantPins(1500*ms, meta.Range{Start: "q"}, epoch+7, 1, 2, 3, 5)

	late.Close()
	s.tickNext()
	s.expect(0)
	_, needed := s.NextTick()
	same(t, "a tick is wanted", needed, false)
}

func TestShortScansPinNothing(t *testing.T) {
	s := oneShard(t)
	scan := s.openScan(meta.Range{}, epoch, "c")
	for now := 400 * ms; now < 5*time.Second; now += 400 * ms {
		s.Tick(now)
		s.expect(0)
		scan.Close()
		scan = s.openScan(meta.Range{}, epoch, "c")
	}
}

func TestACompactedScanFails(t *testing.T) {
	s := oneShard(t)
	call := s.submit(NewScan(Query{}).Next(s.Dispatcher))
	s.refuse(s.next(), api.Refusal_COMPACTED)
	s.wantEnd(call, ErrCompacted)
}

func TestAMergeGoesToTheShardThatEndsAtItsKey(t *testing.T) {
	s := newScript(t, part(2, "", "m", 1), part(3, "m", "", 2))
	call := s.submit(&Call{Kind: Merge, Key: "m"})
	request := s.next()
	same(t, "shard", request.Shard, 2)
	same(t, "key", string(request.GetMerge().GetKey()), "m")
	s.reply(request, &api.Reply{Routes: []*api.Route{{Shard: describe(2, "", "", 5).Proto(), Leader: 1, Term: 1}}})
	s.wantEnd(call, nil)
	s.get("x")
	same(t, "shard of a key past the boundary", s.next().Shard, 2)
}
