package chaos

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/serial"
)

// send makes a transaction, or the plain call that a lone operation is.
func send(ctx context.Context, c *clientv3.Client, txn serial.Txn) (answer serial.Answer, err error) {
	op := opOf(txn.Then[0], txn.At)
	if len(txn.If) > 0 || len(txn.Then) > 1 {
		op = txnOf(txn)
	}
	response, err := c.Do(ctx, op)
	if refusal := refusalOf(err); refusal != "" {
		return serial.Answer{Refusal: refusal}, nil
	}
	add := func(read *pb.RangeResponse, put *pb.PutResponse, deletion *pb.DeleteRangeResponse) {
		answer.Header = meta.Revision(max(read.GetHeader().GetRevision(), put.GetHeader().GetRevision(), deletion.GetHeader().GetRevision()))
		answer.Numbered = answer.Numbered || put != nil || deletion.GetDeleted() > 0
		if !answer.Failed {
			answer.Deleted += deletion.GetDeleted()
		}
		if read != nil {
			answer.Pages = append(answer.Pages, pageOf(read))
		}
	}
	add((*pb.RangeResponse)(response.Get()), (*pb.PutResponse)(response.Put()), (*pb.DeleteRangeResponse)(response.Del()))
	if whole := response.Txn(); whole != nil {
		answer.Failed = !whole.Succeeded
		for _, part := range whole.Responses {
			add(part.GetResponseRange(), part.GetResponsePut(), part.GetResponseDeleteRange())
		}
		answer.Header = meta.Revision(whole.Header.Revision)
	}
	return answer, err
}

func refusalOf(err error) serial.Refusal {
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return serial.NoLease
	case errors.Is(err, rpctypes.ErrFutureRev):
		return serial.Future
	case errors.Is(err, rpctypes.ErrCompacted):
		return serial.Compacted
	}
	return ""
}

func txnOf(txn serial.Txn) clientv3.Op {
	var compares []clientv3.Cmp
	for _, c := range txn.If {
		compares = append(compares, compareOf(c))
	}
	branchOf := func(ops []serial.Op) (branch []clientv3.Op) {
		for _, op := range ops {
			branch = append(branch, opOf(op, 0))
		}
		return branch
	}
	return clientv3.OpTxn(compares, branchOf(txn.Then), branchOf(txn.Else))
}

func compareOf(c serial.Compare) clientv3.Cmp {
	is := [...]string{api.Condition_EQUAL: "=", api.Condition_NOT_EQUAL: "!=", api.Condition_LESS: "<", api.Condition_GREATER: ">"}[c.Is]
	if c.Field == serial.Value {
		return clientv3.Compare(clientv3.Value(c.Key), is, c.Value)
	}
	target := map[serial.Field]func(string) clientv3.Cmp{
		serial.Modified: clientv3.ModRevision, serial.Created: clientv3.CreateRevision, serial.Version: clientv3.Version, serial.Lease: clientv3.LeaseValue,
	}[c.Field]
	return clientv3.Compare(target(c.Key), is, c.Number)
}

func opOf(op serial.Op, at meta.Revision) clientv3.Op {
	var options []clientv3.OpOption
	if op.Keys != meta.Only(op.Keys.Start) {
		options = append(options, clientv3.WithRange(op.Keys.End))
	}
	switch op.Kind {
	case serial.Put:
		return clientv3.OpPut(op.Keys.Start, op.Value, clientv3.WithLease(clientv3.LeaseID(op.Lease)))
	case serial.Delete:
		return clientv3.OpDelete(op.Keys.Start, options...)
	default:
		return clientv3.OpGet(op.Keys.Start, append(options, clientv3.WithLimit(op.Limit), clientv3.WithRev(int64(at)))...)
	}
}

func pageOf(read *pb.RangeResponse) serial.Page {
	page := serial.Page{Count: &read.Count}
	for _, row := range read.Kvs {
		page.Rows = append(page.Rows, rowOf(row))
	}
	return page
}

func rowOf(row *mvccpb.KeyValue) serial.Row {
	return serial.Row{Key: string(row.GetKey()), Value: string(row.GetValue()), Revision: meta.Revision(row.GetModRevision()), EtcdFields: meta.EtcdFields{
		Created: meta.Revision(row.GetCreateRevision()), Puts: row.GetVersion(), Lease: meta.LeaseID(row.GetLease()),
	}}
}
