package auth

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/kvapi"
	"github.com/shardd/shardd/internal/meta"
)

// onPlainCall judges a request of the KV service. The right to write includes reading, so a write's condition, an Add's
// sum and the count of a deletion give nothing away.
func (r *rights) onPlainCall(request any) error {
	switch request := request.(type) {
	case *api.GetRequest:
		return r.onKeys(api.Right_READ, request.Key)
	case *api.GetManyRequest:
		return r.onKeys(api.Right_READ, request.Keys...)
	case *api.ScanRequest:
		return r.onRange(api.Right_READ, named(kvapi.RangeOf(request)))
	case *api.RevisionRequest:
		return r.onRange(api.Right_READ, named(kvapi.RangeOf(request)))
	case *api.WatchRequest:
		return r.onRange(api.Right_READ, named(kvapi.WatchedRange(request)))
	case *api.PutRequest:
		return r.onKeys(api.Right_WRITE, request.Key)
	case *api.DeleteRequest:
		return r.onKeys(api.Right_WRITE, request.Key)
	case *api.AddRequest:
		return r.onKeys(api.Right_WRITE, request.Key)
	case *api.RenewRequest:
		return r.onKeys(api.Right_WRITE, request.Key)
	case *api.DeleteRangeRequest:
		return r.onRange(api.Right_WRITE, named(kvapi.RangeOf(request)))
	case *api.TxnRequest:
		return cmp.Or(r.onConditions(request.If), r.onOperations(slices.Concat(request.Then, request.Else)))
	}
	return errNoRule(fmt.Sprintf("%T", request))
}

// named leaves a malformed range for its handler to refuse.
func named(keys meta.Range, _ error) meta.Range { return keys }

func (r *rights) onOperations(ops []*api.Operation) (err error) {
	for _, op := range ops {
		switch key := op.Key.(type) {
		case nil: // The handler refuses it.
		case *api.Operation_Get:
			err = r.onKeys(api.Right_READ, key.Get)
		case *api.Operation_Put:
			err = r.onKeys(api.Right_WRITE, key.Put)
		case *api.Operation_Delete:
			err = r.onKeys(api.Right_WRITE, key.Delete)
		case *api.Operation_Add:
			err = r.onKeys(api.Right_WRITE, key.Add)
		default:
			err = errNoRule(fmt.Sprintf("%T", key))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ownRequestID keeps a user who guesses another's request id from being given that write's result, or from forestalling it.
func (u *User) ownRequestID(request any) {
	var id *string
	switch request := request.(type) {
	case *api.PutRequest:
		id = &request.RequestId
	case *api.DeleteRequest:
		id = &request.RequestId
	case *api.AddRequest:
		id = &request.RequestId
	case *api.TxnRequest:
		id = &request.RequestId
	}
	if id != nil && *id != "" {
		*id = u.Name + "\x00" + *id
	}
}
