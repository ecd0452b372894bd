package kvapi

import (
	"math/rand/v2"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/meta"
)

// Observed tells package observe what the calls of the KV service do.
var Observed = observe.FrontEnd{Service: &api.KV_ServiceDesc, Describe: describe}

func describe(request proto.Message) observe.Request {
	described := observe.Request{Kind: observe.Data}
	switch request := request.(type) {
	case *api.WatchRequest:
		described.Kind = observe.Watch
		described.Key = []byte(named(watchedRange(request)).Start)
	case *api.DeleteRangeRequest:
		keys := named(rangeOf(request))
		described.Key = []byte(keys.Start)
		described.Deleted = []meta.Range{keys}
	case *api.GetManyRequest:
		if len(request.Keys) > 0 {
			described.Key = request.Keys[rand.N(len(request.Keys))]
		}
	case *api.TxnRequest:
		described.Key = anyKeyOf(request)
	case *api.SizesRequest:
		described.Key = request.Prefix
	case rangeRequest:
		described.Key = []byte(named(rangeOf(request)).Start)
	case interface{ GetKey() []byte }:
		described.Key = request.GetKey()
	}
	return described
}

// anyKeyOf draws the key of one of a transaction's operations, or failing that gives a condition's.
func anyKeyOf(request *api.TxnRequest) []byte {
	ops := request.Then
	if len(ops) == 0 {
		ops = request.Else
	}
	if len(ops) > 0 {
		switch key := ops[rand.N(len(ops))].GetKey().(type) {
		case *api.Operation_Put:
			return key.Put
		case *api.Operation_Delete:
			return key.Delete
		case *api.Operation_Add:
			return key.Add
		case *api.Operation_Get:
			return key.Get
		}
	}
	if len(request.If) > 0 {
		return request.If[0].GetKey()
	}
	return nil
}
