package router

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// itemOverhead is about what a request, or a call in one, adds to the bytes of its keys and values.
const itemOverhead = 32

// locate is a question about routes.
type locate struct {
	id    uint64
	at    position
	limit uint32
}

func (q locate) request() *api.Request {
	question := &api.Locate{Key: []byte(q.at.key), Reverse: q.at.below, Limit: q.limit}
	request := &api.Request{Id: q.id, Op: &api.Request_Locate{Locate: question}}
	if q.at.system {
		request.Shard = uint64(meta.SystemShard)
	}
	return request
}

// batch measures a request as it is filled.
type batch struct{ items, keyBytes, bytes int }

func (b *batch) full() bool { return b.items == meta.MaxBatchCalls || b.bytes >= meta.BatchBytes }

func (b *batch) add(key string, value []byte) {
	b.items++
	b.keyBytes += len(key)
	b.bytes += len(key) + len(value) + itemOverhead
}

// arena lets all the keys of a request share one allocation.
type arena []byte

func (a *arena) copy(key string) []byte {
	start := len(*a)
	*a = append(*a, key...)
	return (*a)[start:len(*a):len(*a)]
}

// launch makes a request for the route's target out of the front of a lane, and returns it with its size.
func (d *Dispatcher) launch(r *route, l lane) (*api.Request, int) {
	first := r.queues[l].first
	d.lastRequest++
	f := &flight{id: d.lastRequest, node: r.target, route: r, lane: l, generation: r.shard.Generation, since: first.submitted}
	d.flights.Set(f.id, f)
	r.flights = append(r.flights, f)
	r.flying[l]++

	request := &api.Request{Id: f.id, Shard: uint64(r.shard.ID)}
	if !l.batches() {
		f.board(first)
		d.fillSingle(request, first, r.shard.Range)
		return request, request.SizeVT() + itemOverhead
	}
	size := d.measure(first)
	f.calls = make([]*Call, 0, size.items)
	for range size.items {
		f.board(r.queues[l].first)
	}
	keys := make(arena, 0, size.keyBytes)
	if l == getLane {
		request.Op = &api.Request_Gets{Gets: getsOf(f.calls, keys)}
	} else {
		request.Op = &api.Request_Writes{Writes: writesOf(f.calls, keys)}
	}
	return request, size.bytes
}

// measure finds how many calls from first on fit in one request. It stamps writes, as a request has a single session.
func (d *Dispatcher) measure(first *Call) batch {
	var size batch
	for call := first; call != nil && !size.full(); call = call.next {
		if d.stampOnce(call); call.stamp.session != first.stamp.session {
			break
		}
		size.add(call.Key, call.Change.Value)
		size.bytes += call.Change.Transaction.SizeVT() + call.Change.attempt.SizeVT()
	}
	return size
}

func (d *Dispatcher) stampOnce(call *Call) {
	if call.Kind == Write && call.stamp.session == nil {
		call.stamp = d.stamper.stamp(call.Key, call.Change.RequestID, d.now)
	}
}

func getsOf(calls []*Call, keys arena) *api.Gets {
	gets := &api.Gets{Keys: make([][]byte, len(calls))}
	for i, call := range calls {
		gets.Keys[i] = keys.copy(call.Key)
	}
	return gets
}

func writesOf(calls []*Call, keys arena) *api.Writes {
	s := calls[0].stamp.session
	writes := &api.Writes{Session: s.id[:], LowestAwaited: uint64(s.lowestAwaited), Writes: make([]*api.Write, len(calls))}
	slab := make([]api.Write, len(calls))
	for i, call := range calls {
		w := &slab[i]
		w.Sequence, w.FirstSentUptime = uint64(call.stamp.sequence), int64(call.stamp.born)
		w.Kind, w.Key, w.Value = call.Change.Kind, keys.copy(call.Key), call.Change.Value
		w.Delta, w.IfRevision, w.Ttl = call.Change.Delta, call.Change.IfRevision, Microseconds(call.Change.TTL)
		if call.Change.RequestID != "" {
			w.FirstSent = int64(call.Change.FirstSent)
		}
		w.Transaction, w.Attempt = call.Change.Transaction, call.Change.attempt
		w.Bulk = call.Change.Bulk
		w.Resent, w.NoSpace = call.uncertain || call.Change.RequestID != "", call.Change.noSpace
		writes.Writes[i] = w
	}
	writes.Fingerprint = calls[0].Change.Fingerprint()
	return writes
}

// Microseconds rounds a time to live up, so that none becomes 0 or ends early.
func Microseconds(ttl time.Duration) int64 { return (ttl + time.Microsecond - 1).Microseconds() }

func (d *Dispatcher) fillSingle(request *api.Request, call *Call, shard meta.Range) {
	switch call.Kind {
	case Get: // It has met a lock, and as a Read it can wait there.
		request.Op = &api.Request_Read{Read: &api.Read{Keys: [][]byte{[]byte(call.Key)}, Fresh: true}}
	case Write:
		d.stampOnce(call)
		request.Op = &api.Request_Coordinate{Coordinate: &api.Coordinate{Writes: writesOf([]*Call{call}, nil), Late: call.hindrance.lateness()}}
	case readPart, poll:
		request.Op = call.request.Op
	case Page:
		request.Op = &api.Request_Scan{Scan: call.Scan}
	case Split:
		request.Op = &api.Request_Split{Split: splitOf(call, shard)}
	case Merge:
		request.Op = &api.Request_Merge{Merge: &api.Merge{Key: []byte(call.Key)}}
	case Check:
		request.Op = &api.Request_Check{Check: &api.Check{Key: []byte(call.Key)}}
	case Move:
		request.Op = &api.Request_Move{Move: &api.Move{FromNode: uint32(call.Handover.From), ToNode: uint32(call.Handover.To)}}
	case Transfer:
		request.Op = &api.Request_Transfer{Transfer: &api.Transfer{ToNode: uint32(call.Handover.To)}}
	}
}

func splitOf(call *Call, shard meta.Range) *api.Split {
	split := &api.Split{Loose: call.Loose}
	var size batch
	for _, key := range call.Keys {
		if size.full() || !shard.Contains(key) {
			break
		}
		size.add(key, nil)
		split.Keys = append(split.Keys, []byte(key))
	}
	return split
}
