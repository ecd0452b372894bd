package batchapi

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/monitor/activity"
	"github.com/shardd/shardd/internal/monitor/metrics"
)

// account counts a client's stream for shardctl top, and writes its lines of the audit log. The stream's mutex guards it.
//
// A node's own stream has a nil account, which does nothing. What a node sends for a plain gRPC caller, or to coordinate a
// transaction, has been counted where the call came in.
type account struct {
	*observe.Observer
	caller activity.Caller
	// uncounted is the cost of the requests that have been answered since the last flush.
	uncounted activity.Usage
}

// newAccount makes the account of the client that has opened a stream.
func newAccount(ctx context.Context, observer *observe.Observer) *account {
	if observer == nil {
		return nil
	}
	return &account{Observer: observer, caller: auth.CallerOf(ctx)}
}

// trace is what an account keeps of a request until its answer. The node may change the request itself meanwhile.
type trace struct {
	kind metrics.Kind
	// name is what the log calls the request.
	name         string
	calls, bytes int64
	// key is that of one of the calls, drawn at random, and index is that call's place in the batch.
	key   []byte
	index int
	// weight is how many requests this one stands for in the counts by prefix, or 0 if it is not in the sample.
	// callBytes is then the size of the call that was drawn.
	weight, callBytes int64
	// audit is nil unless the request is to be logged.
	audit *audit
}

// begin takes a request of some size that is being admitted.
func (a *account) begin(request *api.Request, kind metrics.Kind, bytes int) (t trace) {
	if a == nil {
		return t
	}
	t = trace{kind: kind, name: nameOf(request), calls: 1, bytes: int64(bytes), callBytes: int64(bytes), audit: auditOf(request)}
	if kind.OnKeys() {
		t.weight = a.Meter.Sample()
		t.drawCall(request)
	}
	return t
}

// drawCall counts a request's calls, and draws one of them.
func (t *trace) drawCall(request *api.Request) {
	switch op := request.Op.(type) {
	case *api.Request_Gets:
		t.drawKey(op.Gets.GetKeys())
	case *api.Request_Read:
		t.key = op.Read.GetSpan().GetStart()
		t.drawKey(op.Read.GetKeys())
	case *api.Request_Writes:
		t.drawWrite(op.Writes.GetWrites())
	case *api.Request_Coordinate:
		t.drawWrite(op.Coordinate.GetWrites().GetWrites())
	case *api.Request_Scan:
		t.key = op.Scan.GetStart()
	case *api.Request_Poll:
		if spans := op.Poll.GetSpans(); len(spans) > 0 {
			t.key = spans[0].GetStart()
		}
	}
}

func (t *trace) drawKey(keys [][]byte) {
	if len(keys) > 0 {
		t.calls, t.index = int64(len(keys)), rand.N(len(keys))
		t.key = keys[t.index]
		t.callBytes = int64(len(t.key))
	}
}

// drawWrite draws a write and, if that is a transaction, one of the keys that it writes.
func (t *trace) drawWrite(writes []*api.Write) {
	if len(writes) == 0 {
		return
	}
	t.calls, t.index = int64(len(writes)), rand.N(len(writes))
	write := writes[t.index]
	t.key = write.GetKey()
	if ops := write.GetTransaction().GetThen(); len(ops) > 0 {
		t.key = ops[rand.N(len(ops))].GetKey()
	}
	if t.weight > 0 {
		t.callBytes = int64(write.SizeVT())
	}
}

// answered takes the reply that a request is given, after some time.
func (a *account) answered(t *trace, reply *api.Reply, took time.Duration) {
	if a == nil {
		return
	}
	a.logRefusals(t, reply)
	a.logAudit(t, reply)
	usage := activity.Usage{BytesIn: t.bytes}
	if t.kind.OnKeys() {
		usage.Calls = finishedCalls(reply)
	}
	if t.kind.Timed() {
		usage.Wait = took * time.Duration(t.calls)
	}
	if t.kind.Timed() && took >= activity.SlowCall {
		a.Log.Slow(a.caller, t.name, t.key, t.calls, took)
	}
	a.uncounted.Add(usage)
	if t.weight > 0 {
		usage.BytesIn = t.callBytes * t.calls
		usage.BytesOut = t.replyBytes(reply)
		a.Meter.CountKey(t.key, usage.Times(t.weight))
	}
}

// abandoned takes a request whose client has left before the answer. Its wait counts like that of a refused one.
func (a *account) abandoned(t *trace, took time.Duration) {
	a.answered(t, &api.Reply{Refusal: unanswered}, took)
}

// unanswered stands for the reply to an abandoned request.
var unanswered = &api.Refusal{Reason: api.Refusal_FAILED, Message: "the caller left before the answer, and the call may yet take effect"}

// flush tells the meter of the requests that have been answered, by a frame of some size.
func (a *account) flush(frameBytes int64) {
	if a == nil || frameBytes == 0 && a.uncounted == (activity.Usage{}) {
		return
	}
	a.uncounted.BytesOut = frameBytes
	a.Meter.Count(a.caller, a.uncounted)
	a.uncounted = activity.Usage{}
}

// replyBytes estimates a reply's size from the result of the call that was drawn.
func (t *trace) replyBytes(reply *api.Reply) int64 {
	if int64(len(reply.Results)) == t.calls {
		return int64(reply.Results[t.index].SizeVT()) * t.calls
	}
	return int64(reply.SizeVT())
}

// finishedCalls counts the calls that a reply ends. The client sends the others again, and they are counted then.
func finishedCalls(reply *api.Reply) (calls int64) {
	switch {
	case reply.Refusal == unanswered, isResent(reply.Refusal):
		return 0
	case len(reply.Results) == 0:
		return 1
	}
	for _, result := range reply.Results {
		switch result.Outcome {
		case api.Outcome_ELSEWHERE, api.Outcome_LOCKED, api.Outcome_STRADDLES, api.Outcome_LATE:
		default:
			calls++
		}
	}
	return calls
}

// isResent reports whether there is a refusal after which the client sends its request again.
func isResent(refusal *api.Refusal) bool {
	if refusal == nil {
		return false
	}
	switch refusal.Reason {
	case api.Refusal_NOT_LEADER, api.Refusal_WRONG_SHARD, api.Refusal_BUSY, api.Refusal_INTERRUPTED:
		return true
	}
	return false
}
