package metrics

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func TestATransactionAndItsStepsAreNotCountedTwice(t *testing.T) {
	writes := func(shard meta.ShardID, w *api.Write) *api.Request {
		return &api.Request{Shard: uint64(shard), Op: &api.Request_Writes{Writes: &api.Writes{Writes: []*api.Write{w}}}}
	}
	for request, want := range map[*api.Request]Kind{
		writes(7, &api.Write{}):                                                 write,
		writes(7, &api.Write{Kind: api.Write_TRANSACT}):                         write,
		writes(7, &api.Write{Kind: api.Write_PREPARE, Attempt: &api.Attempt{}}): other,
		writes(meta.SystemShard, &api.Write{}):                                  other,
		{Shard: 7, Op: &api.Request_Coordinate{}}:                               transaction,
		{Shard: 7, Op: &api.Request_Writes{}}:                                   other,
		{}:                                                                      other,
	} {
		if got := KindOf(request); got != want {
			t.Errorf("%v counts as %s, want %s", request, kindNames[got], kindNames[want])
		}
	}
}

func TestRecorderKeepsTheLastMinutesBySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := NewRequests()
		recorder := NewRecorder(requests, false)
		go recorder.Run(t.Context())
		after := func(slot int64) []*wire.TrafficSample {
			log, _ := recorder.Traffic(t.Context(), &wire.TrafficRequest{After: slot})
			return log.Samples
		}
		time.Sleep(SlotLength / 2)
		first := SlotAt(time.Now()) + 1
		requests.Answered(get, &api.Reply{Results: make([]*api.Result, 40)}, 100*time.Microsecond)
		requests.Answered(scan, &api.Reply{}, time.Hour)
		requests.Answered(watch, &api.Reply{}, time.Second)
		requests.Answered(write, &api.Reply{Refusal: &api.Refusal{Reason: api.Refusal_BUSY}}, time.Second)
		time.Sleep(3 * SlotLength)
		requests.Answered(write, &api.Reply{}, time.Millisecond)
		time.Sleep(SlotLength)

		latencies := make([]uint64, len(latencyBounds)+1)
		latencies[1], latencies[len(latencyBounds)] = 1, 1
		if all := after(0); len(all) != 2 || all[0].Slot != first || all[0].Reads.Calls != 41 || all[0].Writes.Calls != 0 ||
			!slices.Equal(all[0].Reads.Latencies, latencies) {
			t.Errorf("the samples are %v", all)
		}
		if later := after(first); len(later) != 1 || later[0].Slot != first+3 || later[0].Reads.Calls != 0 || later[0].Writes.Calls != 1 {
			t.Errorf("the later samples are %v", later)
		}
		if time.Sleep(Slots * SlotLength); len(after(0)) > 0 {
			t.Error("samples are kept for ever")
		}
	})
}

// BenchmarkRequest is all that counting adds to a request that has a frame to itself.
func BenchmarkRequest(b *testing.B) {
	requests, request, reply := NewRequests(), &api.Request{Shard: 7, Op: &api.Request_Gets{}}, &api.Reply{}
	for b.Loop() {
		arrived := requests.Now()
		requests.Answered(KindOf(request), reply, requests.Now()-arrived)
	}
}
