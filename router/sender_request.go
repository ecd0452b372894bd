package router

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// itemOverhead is about what a request, or a call in one, adds to the bytes of its keys and values.
const itemOverhead = 32

// batchSize measures a request as it is filled.
type batchSize struct{ items, keyBytes, bytes int }

func (b *batchSize) full() bool { return b.items == meta.MaxBatchCalls || b.bytes >= meta.BatchBytes }

func (b *batchSize) add(key string, value []byte) {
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

// takeRequests makes about a frame's worth of requests from the routes that are ready to send over a link, each in turn.
func (s *sender) takeRequests(l *link) (requests []*api.Request) {
	visited, bytes := 0, 0
	for more := true; more && bytes < meta.BatchBytes; {
		var request *api.Request
		var size int
		if visited < len(l.ready) {
			request, size = s.takeReady(l, l.ready[visited])
			visited++
		} else {
			request, size, more = s.takePaced(l)
		}
		if request != nil {
			requests = append(requests, request)
			bytes += size
		}
	}
	l.ready = slices.Delete(l.ready, 0, visited)
	return requests
}

// takeReady gives a listed route its turn. The route may turn out to have no request for the link.
func (s *sender) takeReady(l *link, r *route) (request *api.Request, size int) {
	if r.listed != l.node {
		return nil, 0
	}
	r.listed = 0
	switch kind, ok := r.sendable(); {
	case !ok || r.target != l.node || r.pausedUntil > s.clock.now:
	case kind == pacedQueue:
		l.pace(r)
	default:
		request, size = s.buildRequest(r, kind)
	}
	s.scheduler.schedule(r) // With more to send, the route goes behind the others.
	return request, size
}

// buildRequest makes a request for a route's target out of the front of a queue, and returns the request with its size.
// The calls are in flight from then on.
func (s *sender) buildRequest(r *route, kind queueKind) (*api.Request, int) {
	request := &api.Request{Id: s.links.newRequestID(), Shard: uint64(r.shard.ID)}
	if !kind.batches() {
		f := s.inFlight.add(request.Id, r, kind, 1)
		s.fillAlone(request, f.calls[0], r.shard.Range)
		if kind == largeQueue {
			return request, meta.BatchBytes // It ends its frame, since a node admits a frame whole.
		}
		return request, request.SizeVT() + itemOverhead
	}
	size := s.measureBatch(r.queues[kind].first)
	f := s.inFlight.add(request.Id, r, kind, size.items)
	keys := make(arena, 0, size.keyBytes)
	if kind == getQueue {
		request.Op = &api.Request_Gets{Gets: getsOf(f.calls, keys)}
	} else {
		request.Op = &api.Request_Writes{Writes: writesOf(f.calls, keys)}
	}
	return request, size.bytes
}

// measureBatch finds how many gets or writes from first on fit in one request. It gives the writes their ids, since a
// request has a single session.
func (s *sender) measureBatch(first *Call) (size batchSize) {
	for call := first; call != nil && !size.full(); call = call.next {
		switch op := call.Op.(type) {
		case *GetOp:
			size.add(op.Key, nil)
		case *WriteOp:
			s.sessions.assignID(op)
			if op.id.session != first.Op.(*WriteOp).id.session {
				return size
			}
			size.add(op.Key, op.Change.Value)
			size.bytes += op.Change.Transaction.SizeVT() + op.Change.attempt.SizeVT()
		}
	}
	return size
}

func getsOf(calls []*Call, keys arena) *api.Gets {
	gets := &api.Gets{Keys: make([][]byte, len(calls))}
	for i, call := range calls {
		gets.Keys[i] = keys.copy(call.Op.(*GetOp).Key)
	}
	return gets
}

// writesOf encodes writes that have ids in one session.
func writesOf(calls []*Call, keys arena) *api.Writes {
	first := calls[0].Op.(*WriteOp)
	writes := &api.Writes{
		Session: first.id.session.id[:], LowestAwaited: uint64(first.id.session.lowestAwaited),
		Fingerprint: first.Change.Fingerprint(), Writes: make([]*api.Write, len(calls)),
	}
	slab := make([]api.Write, len(calls))
	for i, call := range calls {
		op := call.Op.(*WriteOp)
		c := &op.Change
		slab[i] = api.Write{
			Sequence: uint64(op.id.sequence), FirstSentUptime: int64(op.id.firstSent), Resent: call.uncertain || c.RequestID != "",
			Kind: c.Kind, Key: keys.copy(op.Key), Value: c.Value, Delta: c.Delta, IfRevision: c.IfRevision, Ttl: Microseconds(c.TTL),
			Bulk: c.Bulk, Transaction: c.Transaction, Attempt: c.attempt, NoSpace: c.noSpace,
			Lease: int64(c.Lease), LeaseChecked: int64(c.LeaseChecked), NeedsRevision: op.misjudged == maxMisjudged,
		}
		if c.RequestID != "" {
			slab[i].FirstSent = int64(c.FirstSent)
		}
		writes.Writes[i] = &slab[i]
	}
	return writes
}

// Microseconds rounds a time to live up, so that none becomes 0 or ends early.
func Microseconds(ttl time.Duration) int64 { return (ttl + time.Microsecond - 1).Microseconds() }

// fillAlone puts a call that is not batched into a request for the shard that holds keys.
func (s *sender) fillAlone(request *api.Request, call *Call, keys meta.Range) {
	switch op := call.Op.(type) {
	case *GetOp: // The get has met a lock. As a Read it can wait at the node until the lock is resolved.
		request.Op = &api.Request_Read{Read: &api.Read{Keys: [][]byte{[]byte(op.Key)}, Fresh: true}}
	case *WriteOp:
		s.sessions.assignID(op)
		writes := writesOf([]*Call{call}, nil)
		if !op.crossShard {
			request.Op = &api.Request_Writes{Writes: writes}
			return
		}
		// The transaction needs several shards, so the leader of its primary key coordinates it.
		attempt := &api.Coordinate{Writes: writes}
		if call.backoff != nil {
			attempt.Late = call.backoff.late
		}
		request.Op = &api.Request_Coordinate{Coordinate: attempt}
	case soloOp:
		op.fill(request, keys)
	}
}
