package node

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/test/requests"
)

func TestOneJobMakesABoundedAmountOfReplies(t *testing.T) {
	r := newRig(t)
	r.node.limits.ReplyBytes = 100
	value := strings.Repeat("x", 100)
	r.put("a", value)
	var asked []*api.Request
	for range 100 {
		asked = append(asked, requests.Gets([]byte("a")))
	}
	r.call("a", asked...)
	for _, request := range asked {
		if results := r.replies[request.Id].GetResults(); len(results) != 1 || string(results[0].Value) != value {
			t.Fatalf("request %d gave %v", request.Id, results)
		}
	}
	if r.mostReplies > 10 {
		t.Errorf("one job made %d full replies", r.mostReplies)
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnIdleShardKeepsNoBuffers(t *testing.T) {
	r := newRig(t)
	size := 2 * r.node.limits.FlushBytes
	r.put("a", strings.Repeat("x", size))
	r.wait(time.Second)
	idle, before := r.holder("a"), liveBytes()
	r.turn(func() { r.node.applier.flush(idle, true) })
	if freed := before - liveBytes(); freed > size/2 {
		t.Errorf("after a write of %d bytes, the idle shard had %d to give up", size, freed)
	}
	runtime.KeepAlive(r)
}
