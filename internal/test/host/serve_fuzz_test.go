package host

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/batchapi"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/protofuzz"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
)

var fuzzedKeys = []string{"a", "a/1", "m", "m/1", "z"}

// fuzzedClient makes good requests of every kind, for the tape to change.
type fuzzedClient struct {
	tape     *protofuzz.Tape
	now      meta.Revision
	shardOf  func(key string) uint64
	sequence uint64
}

func (s *fuzzedClient) frame() *api.RequestFrame {
	frame := &api.RequestFrame{}
	for range 1 + s.tape.Pick(3) {
		frame.Requests = append(frame.Requests, s.request())
	}
	return protofuzz.Sent(s.tape, frame)
}

func (s *fuzzedClient) request() *api.Request {
	name, now := protofuzz.OneOf(s.tape, fuzzedKeys...), int64(s.now)
	key, past := []byte(name), now-int64(s.tape.Pick(4))*1e6
	request := protofuzz.OneOf(s.tape,
		&api.Request{Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{key, key}}}},
		&api.Request{Op: &api.Request_Writes{Writes: s.writes(&api.Write{Key: key, Value: []byte("7"), Ttl: 1e6}, &api.Write{Key: key, Value: key})}},
		&api.Request{Op: &api.Request_Writes{Writes: s.writes(&api.Write{Kind: api.Write_ADD, Key: key, Delta: 1, Ttl: 2e6})}},
		&api.Request{Op: &api.Request_Writes{Writes: s.writes(&api.Write{Kind: api.Write_RENEW, Key: key}, &api.Write{Kind: api.Write_DELETE, Key: key})}},
		&api.Request{Op: &api.Request_Writes{Writes: s.writes(transact(key, append(key, 0), past))}},
		&api.Request{Op: &api.Request_Coordinate{Coordinate: &api.Coordinate{Writes: s.writes(transact(key, []byte("zz"), past))}}},
		&api.Request{Op: &api.Request_Coordinate{Coordinate: &api.Coordinate{Writes: s.writes(transact(key, []byte("zz"), now))}}},
		&api.Request{Op: &api.Request_Scan{Scan: &api.ScanPage{Start: key, Delimiter: []byte("/"), Limit: 2}}},
		&api.Request{Op: &api.Request_Scan{Scan: &api.ScanPage{End: append(key, 0), Reverse: true, Revision: past}}},
		&api.Request{Op: &api.Request_Read{Read: &api.Read{Keys: [][]byte{key, []byte("zz")}, Revision: past}}},
		&api.Request{Op: &api.Request_Read{Read: &api.Read{Span: &api.Span{Start: key}, Fresh: true}}},
		&api.Request{Op: &api.Request_Poll{Poll: &api.Poll{Spans: []*api.Span{{Start: key, End: append(key, 0xff)}}, After: past, WaitMs: 500, Bytes: 100}}},
		&api.Request{Op: &api.Request_Locate{Locate: &api.Locate{Key: key, Limit: 2}}},
		&api.Request{Op: &api.Request_Pin{Pin: &api.GCPin{Start: key, Revision: past}}},
		&api.Request{Op: &api.Request_Split{Split: &api.Split{Keys: [][]byte{key, append(key, 1)}}}},
		&api.Request{Op: &api.Request_Merge{Merge: &api.Merge{Key: []byte("m")}}},
		&api.Request{Op: &api.Request_Move{Move: &api.Move{FromNode: 1, ToNode: 2}}},
		&api.Request{Op: &api.Request_Transfer{Transfer: &api.Transfer{ToNode: 1}}},
	)
	request.Shard = s.shardOf(name)
	return request
}

func (s *fuzzedClient) writes(batch ...*api.Write) *api.Writes {
	for _, write := range batch {
		s.sequence++
		write.Sequence = s.sequence
		write.FirstSentUptime = int64(s.now - Epoch)
	}
	return &api.Writes{Session: make([]byte, len(meta.SessionID{})), LowestAwaited: 1, Writes: batch}
}

func transact(low, high []byte, read int64) *api.Write {
	return &api.Write{Kind: api.Write_TRANSACT, Key: low, Transaction: &api.Transaction{
		Conditions:   []*api.Condition{{Key: low, Is: api.Condition_GREATER, Revision: new(int64(0))}},
		Scanned:      []*api.Span{{Start: low, End: high}},
		ReadRevision: read,
		Then:         []*api.Write{{Key: low, Value: high, Ttl: 1e6}, {Kind: api.Write_ADD, Key: high, Delta: 1}},
		Otherwise:    []*api.Write{{Kind: api.Write_DELETE, Key: low}, {Kind: api.Write_HOLD, Key: high}},
	}}
}

func newFilledHost(t *testing.T) *Host {
	h := New(t)
	h.Do(&router.Call{Op: &router.SplitOp{Keys: []string{"m"}}})
	h.checkServes("1")
	return h
}

// serveAdmitted passes on the requests that the batch service would admit from a client.
func (h *Host) serveAdmitted(frame *api.RequestFrame) {
	frame.Requests = slices.DeleteFunc(frame.Requests, batchapi.OnlyForNodes)
	h.Serve(frame)
}

// checkServes writes and reads as a client that behaves.
func (h *Host) checkServes(value string) {
	h.Helper()
	for _, key := range fuzzedKeys {
		put := h.Do(&router.Call{Op: &router.WriteOp{Key: key, Change: router.Change{Value: []byte(value)}}})
		if got := h.Do(&router.Call{Op: &router.GetOp{Key: key}}); string(got.Value) != value || got.Revision != put.Revision {
			h.Fatalf("%s was put with {%v}, and reads as {%v}", key, put, got)
		}
		if lead := time.Duration(meta.Time(put.Revision)-h.Now.Wall) * time.Microsecond; lead.Abs() > Timeout {
			h.Fatalf("revisions are %v ahead of the time", lead)
		}
	}
}

// checkUnharmed lets history and times to live run out too, and has the log applied once more.
func (h *Host) checkUnharmed() {
	h.Helper()
	h.AwaitAnswers()
	for range 30 {
		h.Tick()
	}
	h.checkServes("2")
	h.Restart()
	h.checkServes("3")
}

// FuzzServe checks that a node answers each request once, whatever is in it, and goes on serving others.
func FuzzServe(f *testing.F) {
	for _, tape := range protofuzz.Samples(100, 150) {
		f.Add(tape)
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		tape := protofuzz.Tape(choices[:min(len(choices), 400)])
		h := newFilledHost(t)
		for s := (&fuzzedClient{tape: &tape, shardOf: h.ShardOf}); len(tape) > 0; {
			s.now = h.Node.Clock()
			h.serveAdmitted(s.frame())
			for range protofuzz.OneOf(&tape, 0, 0, 1, 6) {
				h.Tick()
			}
		}
		h.checkUnharmed()
	})
}

// FuzzServeBytes is FuzzServe for any encoding that decodes.
func FuzzServeBytes(f *testing.F) {
	for _, choices := range protofuzz.Samples(20, 30) {
		s := &fuzzedClient{tape: new(protofuzz.Tape(choices)), now: Epoch, shardOf: func(string) uint64 { return uint64(meta.FirstShard) }}
		f.Add(wire.Encode(s.frame()))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if frame := (&api.RequestFrame{}); frame.UnmarshalVTUnsafe(bytes.Clone(encoded)) == nil {
			h := newFilledHost(t)
			h.serveAdmitted(frame)
			h.checkUnharmed()
		}
	})
}

func TestAFrameOfQuestionsAboutRoutesGetsBoundedAnswers(t *testing.T) {
	h := New(t)
	var keys []string
	for i := range 100 {
		keys = append(keys, fmt.Sprintf("%04000d", i))
	}
	h.Do(&router.Call{Op: &router.SplitOp{Keys: keys}})
	frame := &api.RequestFrame{}
	for range 200 {
		frame.Requests = append(frame.Requests, &api.Request{Op: &api.Request_Locate{Locate: &api.Locate{Limit: 4096}}})
	}
	h.Serve(frame)
	h.AwaitAnswers()
	if h.MostReplyBytes > 10*meta.BatchBytes {
		t.Errorf("%d bytes of requests got %d bytes of replies in one turn", frame.SizeVT(), h.MostReplyBytes)
	}
	h.checkServes("1")
}
