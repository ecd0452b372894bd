package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/requests"
)

func TestAnIdleShardCollectsItsGarbageOnceItsPinHasLapsed(t *testing.T) {
	r := newRig(t)
	old := r.put("a", "old")
	r.put("a", "new")
	r.node.gcPolicy.pins.set(1, &api.GCPin{Revision: old}, r.now.Elapsed)
	r.wait(pinLife)
	if rows := r.do("a", requests.Scan(&api.ScanPage{Revision: old})).Page.Rows; string(rows[0].Value) != "old" {
		t.Fatalf("the pinned revision reads %v", rows)
	}
	r.wait(2 * thresholdRetry)
	if reply := r.call("a", requests.Scan(&api.ScanPage{Revision: old})); reply.Refusal.GetReason() != api.Refusal_COMPACTED {
		t.Errorf("without its pin the scan gave %v", reply)
	}
	if size := r.holder("a").state.Size; size.Versions != 1 {
		t.Errorf("one key takes %+v", size)
	}
}

func TestAMergeDoesNotPassAPinOnOneSide(t *testing.T) {
	r := newRig(t)
	r.do("a", requests.Split([]byte("m")))
	r.wait(pinGrace)
	old := r.put("n", "old")
	r.put("n", "new")
	r.node.gcPolicy.pins.set(1, &api.GCPin{Start: []byte("m"), Revision: old}, r.now.Elapsed)
	r.wait(2 * testHistory)
	// A write to the left shard follows every step of the merge into its log, and brings a GC threshold with it.
	r.everyTurn = func() {
		if left := r.holder("a"); left.state.Descriptor.Absorbing != nil {
			write := systemWrite(0, &api.Write{Key: []byte("a"), IfRevision: new(int64(1))})
			write.Shard = uint64(left.Shard)
			r.node.intake.serveNode(r.node.out.Self(), write)
		}
	}
	r.do("a", requests.Merge("m"))
	r.do("n", requests.Scan(&api.ScanPage{Start: []byte("m"), Revision: old}))
}

func TestPinsBeyondTheLimitHoldAndThenLapse(t *testing.T) {
	r := newRig(t)
	keys := meta.Range{Start: "a", End: "b"}
	oldest := func() meta.Revision { return r.node.gcPolicy.pins.limit(keys, 0, meta.Newest) }
	pinMany := func() {
		for conn := range ConnID(2 * maxPins) {
			r.node.gcPolicy.pins.set(conn+1, &api.GCPin{Start: []byte("x"), Revision: int64(r.now.Wall)}, r.now.Elapsed)
		}
	}
	pinMany()
	r.node.gcPolicy.pins.set(3*maxPins, &api.GCPin{Start: []byte(keys.Start), End: []byte(keys.End), Revision: 7}, r.now.Elapsed)
	for r.now.Elapsed < 3*pinLife {
		if pinMany(); r.now.Elapsed <= pinLife && oldest() != 7 || len(r.node.gcPolicy.pins.held) > maxPins+3 {
			t.Fatalf("after %v, %d pins hold revision %d", r.now.Elapsed, len(r.node.gcPolicy.pins.held), oldest())
		}
		r.wait(time.Second)
	}
	if oldest() == 7 {
		t.Error("a pin that was never renewed still holds")
	}
}
