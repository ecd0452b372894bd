package etcdapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/kv"
	"github.com/shardd/shardd/internal/meta"
)

// course is the way that a transaction has taken through its branches.
type course struct {
	// response has the results of the compares, and an empty result for each step.
	response *pb.TxnResponse
	steps    []step
}

// step is a range, a put or a deletion that is run, and the place of its result. A put has the value and the lease that it
// stores, even if it took them from the key.
type step struct {
	request any
	result  *pb.ResponseOp
}

// follow adds the steps of a transaction and of those within it to the course, and returns its response. holds is asked
// about each list of compares on the way.
func (c *course) follow(t *pb.TxnRequest, holds func([]*pb.Compare) (bool, error)) (response *pb.TxnResponse, err error) {
	response = &pb.TxnResponse{}
	if response.Succeeded, err = holds(t.Compare); err != nil {
		return nil, err
	}
	branch := t.Failure
	if response.Succeeded {
		branch = t.Success
	}
	for _, op := range branch {
		result := &pb.ResponseOp{}
		response.Responses = append(response.Responses, result)
		if op.GetRequestTxn() == nil {
			c.steps = append(c.steps, step{requestIn(op), result})
			continue
		}
		nested, err := c.follow(op.GetRequestTxn(), holds)
		if err != nil {
			return nil, err
		}
		nested.Header = &pb.ResponseHeader{}
		result.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: nested}
	}
	return response, nil
}

// addChange adds a request to a branch, if it is a put or a deletion.
func addChange(branch *kv.Branch, request any) {
	switch request := request.(type) {
	case *pb.PutRequest:
		branch.Put(string(request.Key), request.Value, meta.LeaseID(request.Lease))
	case *pb.DeleteRangeRequest:
		branch.Delete(keysOf(request))
	}
}

// commitTxn makes the changes of a transaction that has been checked. The shards decide a simple one, which therefore never
// has to be run again. Any other is decided here, on a snapshot.
func commitTxn(ctx context.Context, cluster *kv.Conn, t *pb.TxnRequest) (taken course, commit kv.Commit, err error) {
	traits := traitsOf(t)
	if traits.writes && traits.simple {
		taken, commit, err = commitSimple(ctx, cluster, t)
		// A missing lease counts only in the branch that runs.
		if !errors.Is(err, kv.ErrLeaseNotFound) || len(t.Compare) == 0 && len(t.Failure) == 0 {
			return taken, commit, err
		}
	}
	var history kv.History
	if traits.readsPast {
		if history, err = cluster.EtcdHistory(ctx); err != nil {
			return taken, commit, err
		}
	}
	commit, err = cluster.CommitDecided(ctx, !traits.writes, func(d *kv.Decision) (err error) {
		taken, err = decide(ctx, d, t, history)
		return err
	})
	return taken, commit, err
}

// traits is what decides how a transaction is committed.
type traits struct {
	// writes says that some branch has a put or a deletion, and readsPast that some range names a revision.
	writes, readsPast bool
	// simple says that the shards can decide the transaction by themselves.
	simple bool
}

func traitsOf(t *pb.TxnRequest) traits {
	deletesRange := func(op *pb.RequestOp) bool {
		deletion := op.GetRequestDeleteRange()
		return deletion != nil && !isOneKey(deletion)
	}
	found := traits{simple: !slices.ContainsFunc(t.Failure, deletesRange)}
	for part := range parts(t) {
		switch part := part.(type) {
		case *pb.Compare:
			found.simple = found.simple && isCondition(part)
		case *pb.RangeRequest:
			found.readsPast = found.readsPast || part.Revision != 0
		case *pb.PutRequest:
			found.writes = true
			found.simple = found.simple && !part.IgnoreValue && !part.IgnoreLease
		case *pb.DeleteRangeRequest:
			found.writes = true
		default:
			found.simple = false
		}
	}
	found.simple = found.simple && !found.readsPast
	return found
}

// isOneKey reports whether a part names one key, which can be stored.
func isOneKey(part ranged) bool {
	return len(part.GetRangeEnd()) == 0 && len(part.GetKey()) <= meta.MaxKeyBytes
}

var conditionComparisons = map[pb.Compare_CompareResult]api.Condition_Comparison{
	pb.Compare_EQUAL: api.Condition_EQUAL, pb.Compare_NOT_EQUAL: api.Condition_NOT_EQUAL,
	pb.Compare_LESS: api.Condition_LESS, pb.Compare_GREATER: api.Condition_GREATER,
}

// isCondition reports whether a shard can check a compare.
func isCondition(c *pb.Compare) bool {
	_, known := conditionComparisons[c.Result]
	return known && isOneKey(c) && c.Target >= pb.Compare_VERSION && c.Target <= pb.Compare_LEASE && c.GetModRevision() >= 0
}

// appendConditions translates a compare for which isCondition holds.
func appendConditions(conditions []*api.Condition, c *pb.Compare) []*api.Condition {
	condition := &api.Condition{Key: c.Key, Is: conditionComparisons[c.Result]}
	switch c.Target {
	case pb.Compare_VERSION:
		condition.Version = new(c.GetVersion())
	case pb.Compare_CREATE:
		condition.CreateRevision = new(c.GetCreateRevision())
	case pb.Compare_MOD:
		condition.Revision = new(c.GetModRevision())
	case pb.Compare_LEASE:
		condition.Lease = new(c.GetLease())
	case pb.Compare_VALUE:
		condition.Value = append([]byte{}, c.GetValue()...)
		if c.Result == pb.Compare_NOT_EQUAL { // A shard takes an absent key's value to differ from all. etcd does not.
			conditions = append(conditions, &api.Condition{Key: c.Key, Revision: new(int64), Is: api.Condition_GREATER})
		}
	}
	return append(conditions, condition)
}

// commitSimple leaves the compares to the shards.
func commitSimple(ctx context.Context, cluster *kv.Conn, t *pb.TxnRequest) (taken course, commit kv.Commit, err error) {
	var conditions []*api.Condition
	for _, compare := range t.Compare {
		conditions = appendConditions(conditions, compare)
	}
	var then, otherwise kv.Branch
	for _, op := range t.Success {
		addChange(&then, requestIn(op))
	}
	if len(conditions) > 0 {
		for _, op := range t.Failure {
			addChange(&otherwise, requestIn(op))
		}
	}
	if commit, err = cluster.CommitEither(ctx, conditions, &then, &otherwise); err == nil {
		taken.response, err = taken.follow(t, func([]*pb.Compare) (bool, error) { return !commit.Failed, nil })
	}
	return taken, commit, err
}

// decide finds a transaction's course on a snapshot, checks its steps, and adds their changes to the decision. The history is
// only for the ranges that name a revision.
func decide(ctx context.Context, d *kv.Decision, t *pb.TxnRequest, history kv.History) (taken course, err error) {
	taken.response, err = taken.follow(t, func(compares []*pb.Compare) (bool, error) { return allHold(ctx, d.Reads, compares) })
	for i := 0; err == nil && i < len(taken.steps); i++ {
		switch request := taken.steps[i].request.(type) {
		case *pb.RangeRequest:
			if request.Revision != 0 {
				err = history.Check(meta.Revision(request.Revision))
			}
		case *pb.PutRequest:
			taken.steps[i].request, err = completePut(ctx, d, request)
		}
		if err == nil {
			addChange(&d.Branch, taken.steps[i].request)
		}
	}
	return taken, err
}

// completePut checks a put's lease, and fills in what the put takes over from its key.
func completePut(ctx context.Context, d *kv.Decision, put *pb.PutRequest) (*pb.PutRequest, error) {
	key := string(put.Key)
	if err := d.CheckLease(ctx, meta.LeaseID(put.Lease), key); err != nil || !put.IgnoreValue && !put.IgnoreLease {
		return put, err
	}
	rows, err := d.Reads.Read(ctx, []string{key}, 0)
	if err != nil {
		return nil, err
	}
	if rows[0].Revision == 0 {
		return nil, rpctypes.ErrGRPCKeyNotFound
	}
	complete := &pb.PutRequest{Key: put.Key, Value: put.Value, Lease: put.Lease, PrevKv: put.PrevKv}
	if put.IgnoreValue {
		complete.Value = rows[0].Value
	}
	if put.IgnoreLease {
		complete.Lease = rows[0].Lease
		err = d.CheckLease(ctx, meta.LeaseID(complete.Lease), key)
	}
	return complete, err
}

// allHold checks compares on a snapshot. Those of single keys go first, and together.
func allHold(ctx context.Context, tx *kv.Txn, compares []*pb.Compare) (bool, error) {
	var ofKeys, ofRanges []*pb.Compare
	for _, c := range compares {
		if isOneKey(c) {
			ofKeys = append(ofKeys, c)
		} else {
			ofRanges = append(ofRanges, c)
		}
	}
	hold, err := holdForKeys(ctx, tx, ofKeys)
	for i := 0; hold && i < len(ofRanges); i++ {
		hold, err = holdsForRange(ctx, tx, ofRanges[i])
	}
	return hold, err
}

// holdForKeys checks compares of single keys. It halves the list until the values fit in one answer.
func holdForKeys(ctx context.Context, tx *kv.Txn, compares []*pb.Compare) (bool, error) {
	keys := make([]string, len(compares))
	for i, c := range compares {
		keys[i] = string(c.Key)
	}
	rows, err := tx.Read(ctx, keys, 0)
	if half := len(compares) / 2; half > 0 && errors.Is(err, kv.ErrTooLarge) {
		if hold, err := holdForKeys(ctx, tx, compares[:half]); !hold {
			return false, err
		}
		return holdForKeys(ctx, tx, compares[half:])
	}
	for i, row := range rows {
		if !holds(compares[i], row) {
			return false, nil
		}
	}
	return err == nil, err
}

// holdsForRange checks a compare on each key of its range, or on an absent key if there is none.
func holdsForRange(ctx context.Context, tx *kv.Txn, c *pb.Compare) (bool, error) {
	keys, hold := kv.Clip(keysOf(c)), holds(c, &api.KeyValue{})
	if keys.Empty() {
		return hold, nil
	}
	for row, err := range tx.Scan(ctx, kv.Query{Range: keys, KeysOnly: c.Target != pb.Compare_VALUE}) {
		if hold = err == nil && holds(c, row); !hold {
			return false, err
		}
	}
	return hold, nil
}

// holds checks a compare on a row, whose revision is 0 if the key is absent. As in etcd, an unknown target compares as
// equal, and an unknown comparison holds.
func holds(c *pb.Compare, row *api.KeyValue) bool {
	var order int
	switch c.Target {
	case pb.Compare_VERSION:
		order = cmp.Compare(row.Version, c.GetVersion())
	case pb.Compare_CREATE:
		order = cmp.Compare(row.CreateRevision, c.GetCreateRevision())
	case pb.Compare_MOD:
		order = cmp.Compare(row.Revision, c.GetModRevision())
	case pb.Compare_LEASE:
		order = cmp.Compare(row.Lease, c.GetLease())
	case pb.Compare_VALUE:
		if row.Revision == 0 {
			return false
		}
		order = bytes.Compare(row.Value, c.GetValue())
	}
	comparison, known := conditionComparisons[c.Result]
	return !known || meta.Satisfies(order, comparison)
}
