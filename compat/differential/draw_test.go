package differential

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// keys are few, so that calls meet. They include the least key, neighbours with nothing between them, and bytes that are no text.
var keys = func() []string {
	all := []string{"\x00", "\xff", "\xff\xff"}
	for _, letter := range "abcdef" {
		for _, rest := range []string{"", "\x00", "/1", "/2", "/3", "/\xff", "0"} {
			all = append(all, string(letter)+rest)
		}
	}
	slices.Sort(all)
	return all
}()

// toTheEnd is the range_end of all keys from some key on.
var toTheEnd = []byte{0}

func everything() *pb.RangeRequest { return &pb.RangeRequest{Key: []byte{0}, RangeEnd: toTheEnd} }

// drawer makes up requests. It knows enough of the store's state that most of them find something.
type drawer struct {
	*rand.Rand
	revision, compacted int64
	leases              []int64
}

func pick[T any](d *drawer, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d *drawer) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d *drawer) key() []byte { return []byte(pick(d, keys...)) }

func (d *drawer) value() []byte {
	switch {
	case d.oneIn(12):
		return nil
	case d.oneIn(20):
		return bytes.Repeat([]byte{byte(d.IntN(256))}, 1+d.IntN(20_000))
	default:
		return fmt.Append(nil, "v", d.IntN(8))
	}
}

// span is one key, a prefix, all from a key on, or two keys that are now and then in the wrong order.
func (d *drawer) span() (key, end []byte) {
	switch d.IntN(8) {
	case 0, 1:
		return d.key(), nil
	case 2:
		letter := byte('a' + d.IntN(6))
		return []byte{letter, '/'}, []byte{letter, '0'}
	case 3:
		return d.key(), toTheEnd
	case 4:
		return []byte{0}, toTheEnd
	}
	key, end = d.key(), d.key()
	if bytes.Compare(key, end) > 0 && !d.oneIn(8) {
		return end, key
	}
	return key, end
}

// someRevision is mostly one that can be read, and often at an edge of those.
func (d *drawer) someRevision() int64 {
	switch d.IntN(6) {
	case 0:
		return max(1, d.compacted+d.Int64N(3)-1)
	case 1:
		return max(1, d.revision+d.Int64N(3)-1)
	case 2:
		return max(1, d.revision-d.Int64N(20))
	default:
		return max(1, d.compacted+d.Int64N(d.revision-d.compacted+1))
	}
}

// someLease is mostly one that exists.
func (d *drawer) someLease() int64 {
	if len(d.leases) == 0 || d.oneIn(15) {
		return 1 + d.Int64N(5)
	}
	return pick(d, d.leases...)
}

// streamRequest has the fields that RangeStream takes.
func (d *drawer) streamRequest() *pb.RangeRequest {
	r := &pb.RangeRequest{Serializable: d.oneIn(5), KeysOnly: d.oneIn(5), CountOnly: d.oneIn(8)}
	r.Key, r.RangeEnd = d.span()
	if d.oneIn(2) {
		r.Limit = 1 + d.Int64N(pick[int64](d, 3, 30))
	}
	if d.oneIn(3) {
		r.Revision = d.someRevision()
	}
	if d.oneIn(8) {
		r.SortOrder = pb.RangeRequest_ASCEND
	}
	return r
}

func (d *drawer) rangeRequest() *pb.RangeRequest {
	r := d.streamRequest()
	for _, bound := range []*int64{&r.MinModRevision, &r.MaxModRevision, &r.MinCreateRevision, &r.MaxCreateRevision} {
		if d.oneIn(10) {
			*bound = d.someRevision()
		}
	}
	if d.oneIn(2) {
		r.SortOrder, r.SortTarget = pb.RangeRequest_SortOrder(d.IntN(3)), pb.RangeRequest_SortTarget(d.IntN(5))
		if r.SortOrder == pb.RangeRequest_NONE && r.SortTarget != pb.RangeRequest_KEY {
			r.Limit = 0 // With a limit it is one of the odd requests.
		}
	}
	return r
}

func (d *drawer) putRequest(key []byte) *pb.PutRequest {
	r := &pb.PutRequest{Key: key, PrevKv: d.oneIn(3), IgnoreValue: d.oneIn(15), IgnoreLease: d.oneIn(15)}
	if !r.IgnoreValue {
		r.Value = d.value()
	}
	if !r.IgnoreLease && d.oneIn(3) {
		r.Lease = d.someLease()
	}
	return r
}

// deleteRequest favours single keys, or the store would mostly be empty.
func (d *drawer) deleteRequest() *pb.DeleteRangeRequest {
	r := &pb.DeleteRangeRequest{Key: d.key(), PrevKv: d.oneIn(2)}
	if d.oneIn(3) {
		r.Key, r.RangeEnd = d.span()
	}
	return r
}

func (d *drawer) compareOf() *pb.Compare {
	c := &pb.Compare{Key: d.key(), Result: pb.Compare_CompareResult(d.IntN(4)), Target: pb.Compare_CompareTarget(d.IntN(5))}
	if d.oneIn(3) {
		c.Key, c.RangeEnd = d.span()
	}
	switch c.Target {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: d.Int64N(4)}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: pick(d, 0, d.someRevision())}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: pick(d, 0, d.someRevision())}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: d.value()}
	case pb.Compare_LEASE:
		c.TargetUnion = &pb.Compare_Lease{Lease: pick(d, 0, d.someLease())}
	}
	return c
}

// footprint is what the operations that may run together write. No key is both put and deleted, or put twice: etcd
// means to refuse that, and can stop on the cases that its check misses. The plain cases are among the odd requests.
type footprint struct {
	puts    [][]byte
	deletes []*pb.DeleteRangeRequest
}

func (f *footprint) admitsPut(key []byte) bool {
	return !slices.ContainsFunc(f.puts, func(put []byte) bool { return bytes.Equal(put, key) }) &&
		!slices.ContainsFunc(f.deletes, func(r *pb.DeleteRangeRequest) bool { return covers(r, key) })
}

func (f *footprint) admitsDelete(r *pb.DeleteRangeRequest) bool {
	return !slices.ContainsFunc(f.puts, func(key []byte) bool { return covers(r, key) })
}

func covers(r *pb.DeleteRangeRequest, key []byte) bool {
	order := bytes.Compare(key, r.Key)
	return order == 0 || order > 0 && (bytes.Equal(r.RangeEnd, toTheEnd) || bytes.Compare(key, r.RangeEnd) < 0)
}

// txnRequest adds what either branch writes to written.
func (d *drawer) txnRequest(depth int, written *footprint) *pb.TxnRequest {
	r := &pb.TxnRequest{}
	for range pick(d, 0, 1, 1, 1, 2, 3) {
		r.Compare = append(r.Compare, d.compareOf())
	}
	otherwise := &footprint{puts: slices.Clone(written.puts), deletes: slices.Clone(written.deletes)}
	r.Success, r.Failure = d.branch(depth, written), d.branch(depth, otherwise)
	written.puts, written.deletes = append(written.puts, otherwise.puts...), append(written.deletes, otherwise.deletes...)
	return r
}

func (d *drawer) branch(depth int, written *footprint) (ops []*pb.RequestOp) {
	for range d.IntN(6 - depth) {
		switch kind := d.IntN(10); {
		case kind < 4:
			if r := d.putRequest(d.key()); written.admitsPut(r.Key) {
				written.puts = append(written.puts, r.Key)
				ops = append(ops, opOf(r))
			}
		case kind < 5:
			if r := d.deleteRequest(); written.admitsDelete(r) {
				written.deletes = append(written.deletes, r)
				ops = append(ops, opOf(r))
			}
		case kind < 7 && depth < 2:
			ops = append(ops, opOf(d.txnRequest(depth+1, written)))
		default:
			ops = append(ops, opOf(d.rangeRequest()))
		}
	}
	return ops
}

func opOf(request any) *pb.RequestOp {
	switch r := request.(type) {
	case *pb.RangeRequest:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
	case *pb.PutRequest:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}}
	case *pb.DeleteRangeRequest:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}}
	case *pb.TxnRequest:
		return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: r}}
	default:
		return &pb.RequestOp{}
	}
}

// txnOf is a transaction without compares.
func txnOf(requests ...any) *pb.TxnRequest {
	r := &pb.TxnRequest{}
	for _, request := range requests {
		r.Success = append(r.Success, opOf(request))
	}
	return r
}

// watchRequest starts at a revision that has not been compacted.
func (d *drawer) watchRequest() *pb.WatchCreateRequest {
	r := &pb.WatchCreateRequest{PrevKv: d.oneIn(2), ProgressNotify: d.oneIn(4), Fragment: d.oneIn(3)}
	r.Key, r.RangeEnd = d.span()
	switch d.IntN(4) {
	case 0, 1:
		r.StartRevision = max(d.compacted, d.someRevision())
	case 2:
		r.StartRevision = d.revision + 1 + d.Int64N(5)
	}
	if d.oneIn(4) {
		r.WatchId = 1 + d.Int64N(12)
	}
	for _, filter := range []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT, pb.WatchCreateRequest_NODELETE} {
		if d.oneIn(6) {
			r.Filters = append(r.Filters, filter)
		}
	}
	return r
}
