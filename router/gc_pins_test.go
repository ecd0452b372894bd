package router

import (
	"fmt"
	"slices"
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

// wantPins takes the pins that each of some nodes gets, by slot.
func (s script) wantPins(at time.Duration, nodes []meta.NodeID, want ...pin) {
	s.t.Helper()
	s.tickNext()
	for s.clock.now < at {
		s.expect(0)
		s.tickNext()
	}
	sent := s.expect(len(nodes) * len(want))
	for _, request := range sent {
		got := request.GetPin()
		keys := meta.Range{Start: string(got.Start), End: string(got.End)}
		same(s.t, "pin", pin{keys: keys, revision: meta.Revision(got.Revision), folded: got.Folded}, want[got.Slot])
	}
	same(s.t, "time of the pins", s.clock.now, at)
	sameList(s.t, "pinned nodes", slices.Compact(nodesOf(sent)), nodes...)
}

func TestEachSlowScanPinsItsOwnRangeUntilItEnds(t *testing.T) {
	s := oneShard(t)
	early := s.openScan(meta.Range{Start: "a", End: "f"}, epoch, "c")
	s.Tick(100 * ms)
	late := s.openScan(meta.Range{Start: "p"}, epoch+7, "q")
	ofEarly, ofLate := pin{keys: meta.Range{Start: "c", End: "f"}, revision: epoch}, pin{keys: meta.Range{Start: "q"}, revision: epoch + 7}
	s.wantPins(500*ms, allNodes, ofEarly, fold([]pin{ofLate}))
	s.wantPins(1500*ms, allNodes, ofEarly, ofLate)

	early.Close()
	s.LearnNodes([]*api.NodeAddress{{Id: 4, Retired: true}, {Id: 5}})
	s.wantPins(2500*ms, []meta.NodeID{1, 2, 3, 5}, ofLate)

	late.Close()
	s.tickNext()
	s.expect(0)
	_, needed := s.NextTick()
	same(t, "a tick is wanted", needed, false)
}

func TestTheLatestScansShareAPinWhenTheSlotsRunOut(t *testing.T) {
	s := oneShard(t)
	var want []pin
	for i := range meta.PinSlots + 2 {
		keys := meta.Prefix(fmt.Sprintf("%02d/", i))
		s.openScan(keys, epoch+int64(i), keys.Start)
		want = append(want, pin{keys: keys, revision: epoch + meta.Revision(i)})
	}
	shared := pin{keys: meta.Range{Start: "31/", End: "330"}, revision: epoch + 31, folded: true}
	s.wantPins(500*ms, allNodes, append(want[:meta.PinSlots-1], shared)...)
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
	call := s.submit(&Call{Op: &MergeOp{Key: "m"}})
	request := s.next()
	same(t, "shard", request.Shard, 2)
	same(t, "key", string(request.GetMerge().GetKey()), "m")
	s.reply(request, &api.Reply{Routes: []*api.Route{{Shard: describe(2, "", "", 5).Proto(), Leader: 1, Term: 1}}})
	s.wantEnd(call, nil)
	s.get("x")
	same(t, "shard of a key past the boundary", s.next().Shard, 2)
}
