package etcdapi

import (
	"cmp"
	"iter"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// A request with several faults gets the error that etcd would give, so the order of these checks matters.

func checkRange(r *pb.RangeRequest) error {
	switch {
	case len(r.Key) == 0:
		return rpctypes.ErrGRPCEmptyKey
	case r.SortOrder < pb.RangeRequest_NONE || r.SortOrder > pb.RangeRequest_DESCEND,
		r.SortTarget < pb.RangeRequest_KEY || r.SortTarget > pb.RangeRequest_VALUE:
		return rpctypes.ErrGRPCInvalidSortOption
	}
	return nil
}

func checkRangeStream(r *pb.RangeRequest) error {
	switch err := checkRange(r); {
	case err != nil:
		return err
	case r.SortOrder == pb.RangeRequest_DESCEND || r.SortOrder == pb.RangeRequest_ASCEND && r.SortTarget != pb.RangeRequest_KEY:
		return status.Error(codes.Unimplemented, "RangeStream does not support custom sort orders")
	case isFiltered(r):
		return status.Error(codes.Unimplemented, "RangeStream does not support revision filters")
	}
	return nil
}

func checkPut(p *pb.PutRequest) error {
	switch {
	case len(p.Key) == 0:
		return rpctypes.ErrGRPCEmptyKey
	case p.IgnoreValue && len(p.Value) > 0:
		return rpctypes.ErrGRPCValueProvided
	case p.IgnoreLease && p.Lease != 0:
		return rpctypes.ErrGRPCLeaseProvided
	}
	return nil
}

// parts yields the compares and operations of a transaction and of all within it: each *pb.Compare, *pb.RangeRequest,
// *pb.PutRequest, *pb.DeleteRangeRequest and nested *pb.TxnRequest, and nil for an operation that is none of these.
func parts(t *pb.TxnRequest) iter.Seq[any] {
	return func(yield func(any) bool) { walk(t, yield) }
}

func walk(t *pb.TxnRequest, yield func(any) bool) bool {
	for _, compare := range t.Compare {
		if !yield(compare) {
			return false
		}
	}
	for _, branch := range [...][]*pb.RequestOp{t.Success, t.Failure} {
		for _, op := range branch {
			if nested := op.GetRequestTxn(); !yield(requestIn(op)) || nested != nil && !walk(nested, yield) {
				return false
			}
		}
	}
	return true
}

// requestIn gives the request of an operation, or nil if it has none.
func requestIn(op *pb.RequestOp) any {
	switch op := op.Request.(type) {
	case *pb.RequestOp_RequestRange:
		return op.RequestRange
	case *pb.RequestOp_RequestPut:
		return op.RequestPut
	case *pb.RequestOp_RequestDeleteRange:
		return op.RequestDeleteRange
	case *pb.RequestOp_RequestTxn:
		return op.RequestTxn
	}
	return nil
}

// keyed is a part of a transaction that names a key, or a range that starts at it.
type keyed interface{ GetKey() []byte }

// ranged is one that may name a range.
type ranged interface {
	keyed
	GetRangeEnd() []byte
}

func keysOf(part ranged) meta.Range { return rangeOf(part.GetKey(), part.GetRangeEnd()) }

// checkTxn refuses a transaction that is wrong whichever of its branches would run.
func checkTxn(t *pb.TxnRequest) error {
	var count, size int
	var tooLarge error
	for part := range parts(t) {
		if count++; count > meta.MaxTransactionOps {
			return rpctypes.ErrGRPCTooManyOps
		}
		var err error
		switch part := part.(type) {
		case nil:
			err = rpctypes.ErrGRPCKeyNotFound
		case *pb.RangeRequest:
			err = checkRange(part)
		case *pb.PutRequest:
			err = checkPut(part)
			size += len(part.Key) + len(part.Value)
			tooLarge = cmp.Or(tooLarge, meta.CheckKey(len(part.Key)), meta.CheckValue(len(part.Value)))
		case keyed:
			if len(part.GetKey()) == 0 {
				err = rpctypes.ErrGRPCEmptyKey
			}
		}
		if err != nil {
			return err
		}
	}
	for _, branch := range [...][]*pb.RequestOp{t.Success, t.Failure} {
		if len(branch) == 0 || len(branch) == 1 && branch[0].GetRequestTxn() == nil {
			continue
		}
		if _, err := footprintOf(branch); err != nil {
			return err
		}
	}
	return cmp.Or(tooLarge, meta.CheckTransactionSize(count, size))
}

// footprint is the keys that a branch may put and the ranges that it may delete, whichever way its nested transactions go.
type footprint struct {
	puts    map[string]bool
	deletes []meta.Range
}

// footprintOf refuses a branch that may put a key twice, or both put and delete it. Like etcd it overlooks two cases: a
// deletion that has no upper bound, and one in a nested transaction that follows the nested transaction with the put.
func footprintOf(branch []*pb.RequestOp) (f footprint, err error) {
	var deleted kv.Branch
	remove := func(ranges ...meta.Range) {
		f.deletes = append(f.deletes, ranges...)
		for _, keys := range ranges {
			deleted.Delete(keys)
		}
	}
	put := func(key string) {
		if f.puts[key] || deleted.Deletes(key) {
			err = rpctypes.ErrGRPCDuplicateKey
		}
		f.puts[key] = true
	}
	f.puts = map[string]bool{}
	for _, op := range branch {
		if deletion := op.GetRequestDeleteRange(); deletion != nil && string(deletion.RangeEnd) != noBound {
			remove(keysOf(deletion))
		}
	}
	for _, op := range branch {
		if nested := op.GetRequestTxn(); nested != nil {
			then, errThen := footprintOf(nested.Success)
			otherwise, errOtherwise := footprintOf(nested.Failure)
			err = cmp.Or(err, errThen, errOtherwise)
			for key := range then.puts {
				put(key)
			}
			for key := range otherwise.puts {
				if !then.puts[key] {
					put(key)
				}
			}
			remove(slices.Concat(then.deletes, otherwise.deletes)...)
		}
	}
	for _, op := range branch {
		if request := op.GetRequestPut(); request != nil {
			put(string(request.Key))
		}
	}
	return f, err
}
