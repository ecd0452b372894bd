package kvapi

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/meta"
)

// FrontEnd tells package auth which rights the calls of the KV service need. A method that is not listed is refused.
var FrontEnd = auth.FrontEnd{
	Methods: []string{
		api.KV_Get_FullMethodName, api.KV_GetMany_FullMethodName, api.KV_Scan_FullMethodName, api.KV_Revision_FullMethodName,
		api.KV_Watch_FullMethodName, api.KV_Put_FullMethodName, api.KV_Delete_FullMethodName, api.KV_DeleteRange_FullMethodName,
		api.KV_Add_FullMethodName, api.KV_Renew_FullMethodName, api.KV_Txn_FullMethodName, api.KV_Sizes_FullMethodName,
	},
	Authorize: authorize,
	RequestID: requestIDOf,
}

// authorize asks for the right that a request needs on each of its keys. The right to write includes reading, so a
// write's condition, an Add's sum and the count of a deletion give nothing away.
func authorize(r auth.Rights, request any) error {
	switch request := request.(type) {
	case *api.GetRequest:
		return r.OnKeys(api.Right_READ, request.Key)
	case *api.GetManyRequest:
		return r.OnKeys(api.Right_READ, request.Keys...)
	case *api.ScanRequest:
		return r.OnRange(api.Right_READ, named(rangeOf(request)))
	case *api.SizesRequest:
		return r.OnRange(api.Right_READ, meta.Prefix(string(request.Prefix)))
	case *api.RevisionRequest:
		return r.OnRange(api.Right_READ, named(rangeOf(request)))
	case *api.WatchRequest:
		return r.OnRange(api.Right_READ, named(watchedRange(request)))
	case *api.PutRequest:
		return r.OnKeys(api.Right_WRITE, request.Key)
	case *api.DeleteRequest:
		return r.OnKeys(api.Right_WRITE, request.Key)
	case *api.AddRequest:
		return r.OnKeys(api.Right_WRITE, request.Key)
	case *api.RenewRequest:
		return r.OnKeys(api.Right_WRITE, request.Key)
	case *api.DeleteRangeRequest:
		return r.OnRange(api.Right_WRITE, named(rangeOf(request)))
	case *api.TxnRequest:
		onOperation := func(op *api.Operation) error { return authorizeOperation(&r, op) }
		return cmp.Or(r.OnConditions(request.If), auth.FirstDenial(slices.Concat(request.Then, request.Else), onOperation))
	}
	return auth.NoRule(fmt.Sprintf("%T", request))
}

// named drops the error of a malformed range, which the call's handler will refuse.
func named(keys meta.Range, _ error) meta.Range { return keys }

// authorizeOperation asks for the right that one operation of a transaction needs on its key.
func authorizeOperation(r *auth.Rights, op *api.Operation) error {
	switch key := op.Key.(type) {
	case nil:
		return nil // The handler refuses it.
	case *api.Operation_Get:
		return r.OnKeys(api.Right_READ, key.Get)
	case *api.Operation_Put:
		return r.OnKeys(api.Right_WRITE, key.Put)
	case *api.Operation_Delete:
		return r.OnKeys(api.Right_WRITE, key.Delete)
	case *api.Operation_Add:
		return r.OnKeys(api.Right_WRITE, key.Add)
	}
	return auth.NoRule(fmt.Sprintf("%T", op.Key))
}

// requestIDOf points at a request's id, or is nil for a request that cannot have one.
func requestIDOf(request any) *string {
	switch request := request.(type) {
	case *api.PutRequest:
		return &request.RequestId
	case *api.DeleteRequest:
		return &request.RequestId
	case *api.AddRequest:
		return &request.RequestId
	case *api.TxnRequest:
		return &request.RequestId
	}
	return nil
}
