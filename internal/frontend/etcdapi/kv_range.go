package etcdapi

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/forward"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// chunkBytes is where RangeStream cuts its responses. It is also how much a sorted list holds before it drops the rows that
// are past its limit.
const chunkBytes = 1 << 20

// lister answers a RangeRequest from a view, whatever revision the request names.
type lister struct {
	room *room
	// stream, unless nil, takes the first rows of a list in key order as they come, and the response has only the last.
	stream *chunkSender
}

// list gives the response, without a header.
func (l *lister) list(ctx context.Context, view *kv.View, request *pb.RangeRequest) (response *pb.RangeResponse, err error) {
	keys := rangeOf(request.Key, request.RangeEnd)
	response = &pb.RangeResponse{}
	if l.stream != nil {
		view.Step = l.stream.job.Step
	}
	if request.CountOnly {
		response.Count, err = view.Count(ctx, keys)
		return response, err
	}
	order := orderOf(request)
	query := kv.Query{Range: keys, Reverse: order.reverse, KeysOnly: request.KeysOnly && request.SortTarget != pb.RangeRequest_VALUE}
	if !isFiltered(request) {
		query.Limit = order.enough
	}
	var kept, held int64
	cutShort := false
	for row, err := range view.Rows(ctx, query) {
		if err != nil {
			return nil, err
		}
		response.Count++
		if !passes(request, row) {
			continue
		}
		kept++
		cutShort = kept == order.enough
		if held >= chunkBytes && !cutShort {
			if err := l.shed(response, order); err != nil {
				return nil, err
			}
			held = 0
		}
		shown := keyValueOf(row)
		if query.KeysOnly {
			shown.Value, shown.Lease = nil, 0 // etcd answers these from an index that has no leases.
		}
		if err := l.room.take(ctx, shown); err != nil {
			return nil, err
		}
		response.Kvs = append(response.Kvs, shown)
		held += int64(sizeOf(shown))
		if cutShort {
			break
		}
	}
	if cutShort {
		// The last row only shows that there are more, so the next page starts after the one before it.
		passed := response.Count - 1
		if response.Count, err = view.Count(ctx, keys); err != nil {
			return nil, err
		}
		if !isFiltered(request) {
			last := response.Kvs[len(response.Kvs)-2]
			view.NoteRest(keys.Past(meta.Only(string(last.Key)), order.reverse), response.Count-passed)
		}
	}
	order.sort(response.Kvs)
	if response.More = order.limit > 0 && kept > order.limit; cutShort {
		l.keepFirst(response, int64(len(response.Kvs)-1))
	} else if response.More {
		l.keepFirst(response, order.limit)
	}
	if request.KeysOnly && !query.KeysOnly {
		for _, row := range response.Kvs {
			row.Value = nil
		}
	}
	return response, nil
}

// shed frees what memory it can before a list takes another row: it sends a stream's rows, and drops those of a sorted list
// that can no longer be within the limit.
func (l *lister) shed(response *pb.RangeResponse, order order) error {
	switch {
	case order.compare == nil && l.stream != nil:
		sent := response.Kvs
		response.Kvs = nil
		l.room.give(sent)
		return l.stream.send(&pb.RangeResponse{Kvs: sent})
	case order.compare != nil && order.limit > 0 && int64(len(response.Kvs))/2 > order.limit:
		order.sort(response.Kvs)
		l.keepFirst(response, order.limit)
	}
	return nil
}

func (l *lister) keepFirst(response *pb.RangeResponse, count int64) {
	l.room.give(response.Kvs[count:])
	clear(response.Kvs[count:])
	response.Kvs = response.Kvs[:count]
}

func isFiltered(r *pb.RangeRequest) bool {
	return r.MinModRevision != 0 || r.MaxModRevision != 0 || r.MinCreateRevision != 0 || r.MaxCreateRevision != 0
}

// passes reports whether a row is within a request's bounds on revisions.
func passes(r *pb.RangeRequest, row *api.KeyValue) bool {
	within := func(revision, least, most int64) bool { return revision >= least && (most == 0 || revision <= most) }
	return within(row.Revision, r.MinModRevision, r.MaxModRevision) && within(row.CreateRevision, r.MinCreateRevision, r.MaxCreateRevision)
}

// order is how a list is sorted and cut.
type order struct {
	// reverse is the direction of the scan. compare is nil if its rows need no sorting.
	reverse bool
	compare func(a, b *mvccpb.KeyValue) int
	// limit is the most rows in the answer, and enough is how many the scan must find before it may stop. 0 is all.
	limit, enough int64
}

var comparisons = map[pb.RangeRequest_SortTarget]func(a, b *mvccpb.KeyValue) int{
	pb.RangeRequest_VERSION: func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.Version, b.Version) },
	pb.RangeRequest_CREATE:  func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) },
	pb.RangeRequest_MOD:     func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.ModRevision, b.ModRevision) },
	pb.RangeRequest_VALUE:   func(a, b *mvccpb.KeyValue) int { return bytes.Compare(a.Value, b.Value) },
}

func orderOf(r *pb.RangeRequest) (o order) {
	descends, byKey := r.SortOrder == pb.RangeRequest_DESCEND, r.SortTarget == pb.RangeRequest_KEY
	o.reverse = byKey && descends
	if !byKey {
		o.compare = comparisons[r.SortTarget]
	}
	if ascending := o.compare; !byKey && descends {
		o.compare = func(a, b *mvccpb.KeyValue) int { return ascending(b, a) }
	}
	if r.Limit > 0 && r.Limit < math.MaxInt64 {
		o.limit = r.Limit
		// Given a target but no order, etcd sorts only the first keys.
		if byKey || r.SortOrder == pb.RangeRequest_NONE && !isFiltered(r) {
			o.enough = r.Limit + 1
		}
	}
	return o
}

// sort is not stable. It is the algorithm that etcd uses, so ties come in the same order.
func (o order) sort(rows []*mvccpb.KeyValue) {
	if o.compare != nil {
		slices.SortFunc(rows, o.compare)
	}
}

// chunkSender sends the responses of a RangeStream.
type chunkSender struct {
	stream pb.KV_RangeStreamServer
	job    *forward.Job
}

func (c *chunkSender) send(chunk *pb.RangeResponse) error {
	c.job.Stall.Pause() // A caller that is slow to read is no stall.
	defer c.job.Step()
	return c.stream.Send(&pb.RangeStreamResponse{RangeResponse: chunk})
}

// RangeStream is Range in chunks, of which only the last has the header and the count. It may take any time while it makes
// progress.
func (s *kvServer) RangeStream(request *pb.RangeRequest, stream pb.KV_RangeStreamServer) error {
	if err := cmp.Or(s.front.checkKind(), checkRangeStream(request)); err != nil {
		return err
	}
	cluster, err := s.front.cfg.Calls.Begin()
	if err != nil {
		return toStatus(err)
	}
	defer s.front.cfg.Calls.End()
	chunks := &chunkSender{stream: stream, job: forward.NewJob(stream.Context())}
	defer chunks.job.Stall.Close()
	last, err := s.read(chunks.job, cluster, request, &lister{room: s.front.newRoom(), stream: chunks})
	if err != nil {
		return toStatus(err)
	}
	return chunks.send(last)
}
