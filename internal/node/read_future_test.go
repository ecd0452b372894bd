package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/requests"
)

func TestAReadOfTheFutureWaitsAndPushesNoClock(t *testing.T) {
	all := []*api.Span{{}}
	for name, readAt := range map[string]func(int64) *api.Request{
		"get": func(at int64) *api.Request {
			return &api.Request{Op: &api.Request_Read{Read: &api.Read{Keys: [][]byte{[]byte("a")}, Revision: at}}}
		},
		"cover": func(at int64) *api.Request {
			return &api.Request{Op: &api.Request_Read{Read: &api.Read{Span: all[0], Revision: at, Fresh: true}}}
		},
		"scan": func(at int64) *api.Request { return requests.Scan(&api.ScanPage{Revision: at}) },
		"poll after": func(at int64) *api.Request {
			return &api.Request{Op: &api.Request_Poll{Poll: &api.Poll{Spans: all, After: at}}}
		},
		"poll until": func(at int64) *api.Request {
			return &api.Request{Op: &api.Request_Poll{Poll: &api.Poll{Spans: all, After: at - 1, Until: at}}}
		},
	} {
		// The clock stays ahead of the wall for good after a wrong one has been put right.
		for _, lead := range []time.Duration{0, 365 * 24 * time.Hour} {
			r := newRig(t)
			r.node.clock.Adopt(epoch.Add(lead))
			future := meta.Revision(r.put("a", "1")).Add(1500 * time.Millisecond)
			r.sent++
			read := readAt(int64(future))
			read.Id, read.Shard = r.sent, uint64(meta.FirstShard)
			r.turn(func() { r.node.Serve(1, &api.RequestFrame{Requests: []*api.Request{read}}) })
			r.wait(time.Second)
			if written := meta.Revision(r.put("a", "2")); written >= future || r.replies[read.Id] != nil {
				t.Errorf("%s, %v ahead: before %d a write got %d, and the read %v", name, lead, future, written, r.replies[read.Id])
			}
			r.wait(time.Second)
			if reply := r.replies[read.Id]; reply == nil || reply.Refusal != nil {
				t.Errorf("%s, %v ahead: when its time had come, the read got %v", name, lead, reply)
			}
		}
	}
}
