package etcdapi

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// FuzzTxn holds that any transaction is refused as invalid, or else becomes conditions that a shard takes, and puts no key
// twice whichever way it goes. The bits of choices say which compares hold.
func FuzzTxn(f *testing.F) {
	for _, text := range []string{
		`compare{key:"a" target:MOD mod_revision:3} success{request_put{key:"a" value:"v" lease:1}} failure{request_range{key:"a"}}`,
		`compare{key:"a" target:VALUE result:NOT_EQUAL} compare{key:"b" target:LEASE lease:-1} success{request_delete_range{key:"a" range_end:"\0"}}`,
		`success{request_txn{compare{key:"a" range_end:"b"} success{request_put{key:"a"}} failure{request_put{key:"a"}}}} success{request_put{key:"b"}}`,
		`failure{request_put{key:"b" ignore_value:true}} failure{request_delete_range{key:"a" range_end:"c"}} failure{}`,
	} {
		request := &pb.TxnRequest{}
		if err := prototext.Unmarshal([]byte(text), request); err != nil {
			f.Fatal(err)
		}
		encoded, _ := proto.Marshal(request)
		f.Add(encoded, uint64(1))
	}
	f.Fuzz(func(t *testing.T, encoded []byte, choices uint64) {
		request := &pb.TxnRequest{}
		if proto.Unmarshal(encoded, request) != nil {
			return
		}
		describeKV(request)
		if authorizeKV(auth.Rights{}, request) == nil {
			t.Error("a user without grants may make it")
		}
		if err := toStatus(checkTxn(request)); err != nil {
			if status.Code(err) != codes.InvalidArgument {
				t.Errorf("it is refused with %v", err)
			}
			return
		}
		if traitsOf(request).simple && len(request.Compare) > 0 {
			native := &api.Transaction{}
			for _, compare := range request.Compare {
				native.Conditions = appendConditions(native.Conditions, compare)
			}
			if meta.SortTransaction(native); meta.CheckTransaction(native) != nil {
				t.Errorf("no shard takes %v", native)
			}
		}
		var taken course
		_, _ = taken.follow(request, func([]*pb.Compare) (bool, error) {
			choices = choices>>1 | choices<<63
			return choices>>63 == 1, nil
		})
		var branch kv.Branch
		put := map[string]bool{}
		for _, s := range taken.steps {
			addChange(&branch, s.request)
			if request, is := s.request.(*pb.PutRequest); is {
				if put[string(request.Key)] {
					t.Errorf("%q is put twice", request.Key)
				}
				put[string(request.Key)] = true
			}
		}
	})
}
