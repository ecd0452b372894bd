package server_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// etcdNodes starts an etcd cluster with one replica of each shard, which is split at some keys.
func (r *rig) etcdNodes(count int, splits ...string) []*node {
	r.Helper()
	r.etcd = true
	nodes := r.cluster(count, 1)
	if len(splits) > 0 {
		r.must(r.dial(nodes[0]).Admin().Split(r.ctx, splits...))
	}
	return nodes
}

// exchange is a call of etcd's API in protobuf's text form. Its answer is a response, whose header has only the revision, or
// else the text of an error.
type exchange struct{ method, request, answer string }

func (r *rig) wantExchanges(conn *grpc.ClientConn, exchanges []exchange) {
	r.Helper()
	for _, e := range exchanges {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("etcdserverpb." + e.method))
		r.must(err)
		method := found.(protoreflect.MethodDescriptor)
		request, got, want := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output()), dynamicpb.NewMessage(method.Output())
		r.must(prototext.Unmarshal([]byte(e.request), request))
		if err := conn.Invoke(r.ctx, "/etcdserverpb."+strings.Replace(e.method, ".", "/", 1), request, got); err != nil {
			if status.Convert(err).Message() != "etcdserver: "+e.answer {
				r.Errorf("%s {%s} fails with %v, want %s", e.method, e.request, err, e.answer)
			}
			continue
		}
		header := got.Mutable(method.Output().Fields().ByName("header")).Message()
		for _, name := range []protoreflect.Name{"cluster_id", "member_id", "raft_term"} {
			header.Clear(header.Descriptor().Fields().ByName(name))
		}
		if prototext.Unmarshal([]byte(e.answer), want) != nil || !proto.Equal(got, want) {
			r.Errorf("%s {%s}\n gives %v\n want  %s", e.method, e.request, got, e.answer)
		}
	}
}

// etcdRow writes the fields of a row.
func etcdRow(key, value string, created, modified, version int) string {
	return fmt.Sprintf("key:%q value:%q create_revision:%d mod_revision:%d version:%d", key, value, created, modified, version)
}

func TestEtcdRangesPutsAndDeletions(t *testing.T) {
	r := newShortRig(t)
	a, b, c := etcdRow("a", "3", 2, 5, 2), etcdRow("b", "1", 4, 4, 1), etcdRow("c", "2", 3, 3, 1)
	const all = `key:"\0" range_end:"\0" `
	r.wantExchanges(r.plain(r.etcdNodes(1, "b", "c")[0]), []exchange{
		{"KV.Range", all, `header{revision:1}`},
		{"KV.Put", `key:"a" value:"0" prev_kv:true`, `header{revision:2}`},
		{"KV.Put", `key:"c" value:"2"`, `header{revision:3}`},
		{"KV.Put", `key:"b" value:"1"`, `header{revision:4}`},
		{"KV.Put", `key:"a" value:"3" prev_kv:true`, `header{revision:5} prev_kv{` + etcdRow("a", "0", 2, 2, 1) + `}`},
		{"KV.Range", `key:"c"`, `header{revision:5} kvs{` + c + `} count:1`},
		{"KV.Range", `key:"absent"`, `header{revision:5}`},
		{"KV.Range", `key:"` + strings.Repeat("a", meta.MaxKeyBytes+5) + `"`, `header{revision:5}`},
		{"KV.Range", `key:"c" range_end:"a"`, `header{revision:5}`},
		{"KV.Range", all + `limit:2`, `header{revision:5} kvs{` + a + `} kvs{` + b + `} more:true count:3`},
		{"KV.Range", all + `limit:1 sort_order:DESCEND`, `header{revision:5} kvs{` + c + `} more:true count:3`},
		{"KV.Range", all + `limit:1 sort_order:ASCEND sort_target:MOD`, `header{revision:5} kvs{` + c + `} more:true count:3`},
		{"KV.Range", all + `limit:1 sort_target:MOD`, `header{revision:5} kvs{` + b + `} more:true count:3`},
		{"KV.Range", all + `sort_order:DESCEND sort_target:CREATE max_create_revision:3`, `header{revision:5} kvs{` + c + `} kvs{` + a + `} count:3`},
		{"KV.Range", all + `limit:1 max_mod_revision:4`, `header{revision:5} kvs{` + b + `} more:true count:3`},
		{"KV.Range", all + `limit:1 keys_only:true sort_order:ASCEND sort_target:VALUE`,
			`header{revision:5} kvs{` + etcdRow("b", "", 4, 4, 1) + `} more:true count:3`},
		{"KV.Range", all + `count_only:true revision:3`, `header{revision:5} count:2`},
		{"KV.Range", all + `revision:6`, "mvcc: required revision is a future revision"},
		{"KV.Range", `key:"a" sort_order:9`, "invalid sort option"},
		{"KV.Range", `range_end:"\0"`, "key is not provided"},

		{"KV.Put", `key:"absent" ignore_value:true`, "key not found"},
		{"KV.Put", `key:"a" value:"x" ignore_value:true`, "value is provided"},
		{"KV.Put", `key:"absent" ignore_value:true lease:7`, "requested lease not found"},
		{"KV.Put", `key:"` + strings.Repeat("a", meta.MaxKeyBytes+1) + `"`, "request is too large"},
		{"Lease.LeaseGrant", `ID:7 TTL:60`, `header{revision:5} ID:7 TTL:60`},
		{"KV.Put", `key:"c" ignore_value:true lease:7`, `header{revision:6}`},
		{"KV.Put", `key:"c" value:"4" ignore_lease:true prev_kv:true`, `header{revision:7} prev_kv{` + etcdRow("c", "2", 3, 6, 2) + ` lease:7}`},
		{"KV.Range", `key:"c"`, `header{revision:7} kvs{` + etcdRow("c", "4", 3, 7, 3) + ` lease:7} count:1`},
		{"Lease.LeaseRevoke", `ID:7`, `header{revision:8}`},
		{"KV.Put", `key:"c" lease:7`, "requested lease not found"},

		{"KV.DeleteRange", `key:"c"`, `header{revision:8}`},
		{"KV.DeleteRange", `key:"c" range_end:"\0"`, `header{revision:8}`},
		{"KV.DeleteRange", `key:"c" range_end:"a"`, `header{revision:8}`},
		{"KV.DeleteRange", all + `prev_kv:true`, `header{revision:9} deleted:2 prev_kvs{` + a + `} prev_kvs{` + b + `}`},

		{"KV.Compact", `revision:10`, "mvcc: required revision is a future revision"},
		{"KV.Compact", `revision:5`, `header{revision:9}`},
		{"KV.Compact", `revision:5`, "mvcc: required revision has been compacted"},
		{"KV.Range", `key:"a" revision:4`, "mvcc: required revision has been compacted"},
		{"KV.Range", `key:"a" revision:5`, `header{revision:9} kvs{` + a + `} count:1`},
	})
}

func TestEtcdTransactions(t *testing.T) {
	r := newShortRig(t)
	const (
		readAll = `request_range{key:"\0" range_end:"\0"}`
		create  = `compare{key:"a" target:MOD} success{request_put{key:"a" value:"1"}} failure{request_range{key:"a"}}`
	)
	put := func(revision int) string {
		return fmt.Sprintf(" responses{response_put{header{revision:%d}}} ", revision)
	}
	deleted := func(revision, count int) string {
		return fmt.Sprintf(" responses{response_delete_range{header{revision:%d} deleted:%d}} ", revision, count)
	}
	listed := func(revision int, rows ...string) string {
		return fmt.Sprintf(" responses{response_range{header{revision:%d} kvs:[{%s}] count:%d}} ", revision, strings.Join(rows, "},{"), len(rows))
	}
	a, z := etcdRow("a", "1", 2, 2, 1), etcdRow("z", "2", 3, 3, 1)
	r.wantExchanges(r.plain(r.etcdNodes(1, "m")[0]), []exchange{
		{"KV.Txn", "", `header{revision:1} succeeded:true`},
		{"KV.Txn", create, `header{revision:2} succeeded:true` + put(2)},
		{"KV.Txn", create, `header{revision:2}` + listed(2, a)},
		// A range sees the operations before it, and not those after.
		{"KV.Txn", `success{` + readAll + `} success{request_put{key:"z" value:"2"}} success{` + readAll + `}`,
			`header{revision:3} succeeded:true` + listed(2, a) + put(3) + listed(3, a, z)},
		{"KV.Txn", `compare{key:"absent" target:VALUE result:NOT_EQUAL value:"x"} success{request_put{key:"b"}}`, `header{revision:3}`},
		{"KV.Txn", `compare{key:"a" range_end:"\0" target:VERSION version:1} success{request_range{key:"z"}}`,
			`header{revision:3} succeeded:true` + listed(3, z)},
		{"KV.Txn", `compare{key:"a" range_end:"\0" target:MOD result:LESS mod_revision:3} success{request_put{key:"b"}}`, `header{revision:3}`},
		// Only the branch that runs can lack a lease, or read the future.
		{"KV.Txn", `compare{key:"a" target:MOD} success{request_put{key:"a" lease:9}} success{request_range{key:"a" revision:9}}`, `header{revision:3}`},
		{"KV.Txn", `compare{key:"a" target:MOD} failure{request_put{key:"a" lease:9}}`, "requested lease not found"},
		{"KV.Txn", `success{request_put{key:"a"}} success{request_range{key:"a" revision:4}}`, "mvcc: required revision is a future revision"},
		{"KV.Txn", `failure{request_put{key:"b"}} failure{request_delete_range{key:"a" range_end:"c"}}`, "duplicate key given in txn request"},
		{"KV.Txn", `success{request_put{key:"b"}} success{request_txn{failure{request_put{key:"b"}}}}`, "duplicate key given in txn request"},
		{"KV.Txn", `success{}`, "key not found"},
		// A nested compare sees the state before the whole transaction.
		{"KV.Txn", `success{request_put{key:"b"}} success{request_txn{compare{key:"b"} success{request_put{key:"c"}} failure{request_put{key:"c"}}}}`,
			`header{revision:4} succeeded:true` + put(4) + `responses{response_txn{header{} succeeded:true` + put(4) + `}}`},
		{"KV.Txn", `compare{key:"a"} failure{request_delete_range{key:"d"}} failure{request_delete_range{key:"c"}}
			failure{request_delete_range{key:"b" range_end:"z"}}`, `header{revision:5}` + deleted(4, 0) + deleted(5, 1) + deleted(5, 1)},
		// A deletion without an upper bound may hold a put, which then creates its key anew.
		{"KV.Txn", `success{request_delete_range{key:"a" range_end:"\0"}} success{request_put{key:"z" value:"3"}} success{` + readAll + `}`,
			`header{revision:6} succeeded:true` + deleted(6, 2) + put(6) + listed(6, etcdRow("z", "3", 6, 6, 1))},
		{"KV.Txn", `success{` + readAll + `}`, `header{revision:6} succeeded:true` + listed(6, etcdRow("z", "3", 6, 6, 1))},
	})
}

func TestRivalNestedTransactionsLoseNoUpdate(t *testing.T) {
	r := newRig(t)
	nodes := r.etcdNodes(2, "m")
	const rivals, each = 4, 10
	var running sync.WaitGroup
	for rival := range rivals {
		etcd := pb.NewKVClient(r.plain(nodes[rival%2]))
		running.Go(func() {
			for won := 0; won < each; {
				read, err := etcd.Range(r.ctx, &pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("zz"), CountOnly: true})
				request := &pb.TxnRequest{}
				err = errors.Join(err, prototext.Unmarshal(fmt.Appendf(nil, `compare{key:"a" range_end:"zz" target:MOD result:LESS mod_revision:%d}
					success{request_txn{success{request_put{key:"a%[2]d"}} success{request_put{key:"z%[2]d"}}}}`,
					read.GetHeader().GetRevision()+1, read.GetCount()), request))
				done, txnErr := etcd.Txn(r.ctx, request)
				if err = errors.Join(err, txnErr); err != nil {
					t.Error(err)
					return
				}
				if done.Succeeded {
					won++
				}
			}
		})
	}
	running.Wait()
	all, err := pb.NewKVClient(r.plain(nodes[0])).Range(r.ctx, &pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("zz")})
	if err != nil || all.Count != 2*rivals*each {
		t.Errorf("there are %d keys (%v), want %d", all.GetCount(), err, 2*rivals*each)
	}
}

func TestEachPageOfAListCountsWhatRemainsWhicheverNodeServesIt(t *testing.T) {
	r := newRig(t)
	nodes := r.etcdNodes(2, "k20", "k35")
	db, clients := r.dial(nodes[0]), []pb.KVClient{pb.NewKVClient(r.plain(nodes[0])), pb.NewKVClient(r.plain(nodes[1]))}
	const total, limit = 50, 7
	revision, err := db.Update(r.ctx, func(tx *client.Tx) error {
		for i := range total {
			tx.Put(fmt.Sprintf("k%02d", i), nil)
		}
		return nil
	})
	r.must(err)
	for _, order := range []pb.RangeRequest_SortOrder{pb.RangeRequest_ASCEND, pb.RangeRequest_DESCEND} {
		request := &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), Limit: limit, Revision: revision, SortOrder: order}
		for page, left := 0, total; left > 0; page, left = page+1, left-limit {
			r.put(nodes[0], "k30+"+strconv.Itoa(page), "later")
			listed, err := clients[page/2%2].Range(r.ctx, request)
			r.must(err)
			if listed.Count != int64(left) || len(listed.Kvs) != min(left, limit) || listed.More != (left > limit) {
				t.Fatalf("%v: with %d keys left, a page has %d, the count %d and more %v", order, left, len(listed.Kvs), listed.Count, listed.More)
			}
			if last := listed.Kvs[len(listed.Kvs)-1].Key; order == pb.RangeRequest_ASCEND {
				request.Key = append(last, 0)
			} else {
				request.RangeEnd = last
			}
		}
	}
}

func TestAnAnswerPastTheNodesBoundIsRefusedButCanBeStreamed(t *testing.T) {
	r := newRig(t)
	n := r.etcdNodes(1)[0]
	etcd := pb.NewKVClient(r.plain(n))
	count := int(r.config().Memory/4>>20) + 1
	for i := range count {
		_, err := etcd.Put(r.ctx, &pb.PutRequest{Key: fmt.Appendf(nil, "k%03d", i), Value: bytes.Repeat([]byte{byte(count - i)}, 1<<20)})
		r.must(err)
	}
	request := &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}
	r.wantStatus(errorOf(etcd.Range(r.ctx, request)), codes.ResourceExhausted, "the answer is too large")

	stream, err := etcd.RangeStream(r.ctx, request)
	r.must(err)
	whole := &pb.RangeResponse{}
	for chunk, err := stream.Recv(); !errors.Is(err, io.EOF); chunk, err = stream.Recv() {
		r.must(err)
		if whole.Header != nil || len(chunk.RangeResponse.Kvs) == 0 {
			t.Fatal("a chunk follows the header, or is empty")
		}
		proto.Merge(whole, chunk.RangeResponse)
	}
	if len(whole.Kvs) != count || whole.Count != int64(count) || whole.More || whole.Header.GetRevision() != int64(count+1) {
		t.Errorf("the stream of %d keys has %d, the count %d and the header %v", count, len(whole.Kvs), whole.Count, whole.Header)
	}

	request.Limit, request.SortTarget, request.SortOrder = 1, pb.RangeRequest_VALUE, pb.RangeRequest_ASCEND
	least, err := etcd.Range(r.ctx, request)
	if err != nil || least.Kvs[0].Value[0] != 1 || !least.More {
		t.Errorf("a sorted list with a limit fails (%v), or has the wrong key", err)
	}
	_, err = etcd.DeleteRange(r.ctx, &pb.DeleteRangeRequest{Key: request.Key, RangeEnd: request.RangeEnd, PrevKv: true})
	r.wantStatus(err, codes.Unknown, "did commit")
	_, err = etcd.Put(r.ctx, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, meta.MaxValueBytes+1)})
	r.wantStatus(err, codes.InvalidArgument, rpctypes.ErrorDesc(rpctypes.ErrGRPCRequestTooLarge))
}

func TestTheKindOfAClusterIsForGood(t *testing.T) {
	for _, etcd := range []bool{false, true} {
		t.Run(strconv.FormatBool(etcd), func(t *testing.T) {
			r := newRig(t)
			r.etcd = etcd
			n := r.cluster(1, 1)[0]
			admin := r.dial(n).Admin()
			r.wantError(errorOf(admin.Init(r.ctx, 1, nil, client.ServeEtcd(!etcd))), client.ErrInvalid, "--etcd", "cannot be changed")
			if health, err := admin.Status(r.ctx); err != nil || health.Etcd != etcd {
				t.Errorf("the status is %+v (%v)", health, err)
			}
			_, err := pb.NewKVClient(r.plain(n)).Range(r.ctx, &pb.RangeRequest{Key: []byte("k")})
			if etcd {
				r.must(err)
			} else {
				r.wantStatus(err, codes.FailedPrecondition, "init --etcd")
			}
		})
	}
}
