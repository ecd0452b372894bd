package batchapi

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/admission"
	"github.com/shardd/shardd/internal/meta"
)

// pageCalls is how many calls a page of a scan counts as, unless it is limited to fewer rows.
const pageCalls = 128

// costOf weighs a request of some size by the calls that it stands for.
func costOf(request *api.Request, bytes int) admission.Cost {
	weight := func(calls int) int64 { return int64(bytes + max(calls, 1)*admission.CallWeight) }
	calls := 0
	switch op := request.Op.(type) {
	case *api.Request_Gets:
		calls = len(op.Gets.GetKeys())
	case *api.Request_Read:
		calls = len(op.Read.GetKeys())
	case *api.Request_Writes:
		calls = callsIn(op.Writes)
	case *api.Request_Coordinate:
		calls = callsIn(op.Coordinate.GetWrites())
	case *api.Request_Scan:
		return admission.Cost{Memory: weight(1), Work: weight(rowsOf(op.Scan))}
	case *api.Request_Claim: // The node has its own bound on the claims that wait, which must not keep out the release of a lock.
		return admission.Cost{Memory: int64(bytes)}
	default: // A poll waits by design, and so does a change to a shard. The rest cost next to nothing.
		return admission.Cost{Memory: weight(1)}
	}
	return admission.Cost{Memory: weight(calls), Work: weight(calls)}
}

// callsIn counts writes, and each transaction as its operations. A transaction counts for no more than a full batch, or
// the largest would fill a node by itself. A step of one counts as one, since the whole was admitted by its coordinator.
func callsIn(batch *api.Writes) (calls int) {
	for _, write := range batch.GetWrites() {
		if t := write.GetTransaction(); t != nil && write.Attempt == nil {
			calls += min(meta.Operations(t), meta.MaxBatchCalls)
		} else {
			calls++
		}
	}
	return calls
}

// rowsOf is how many calls a page counts as.
func rowsOf(page *api.ScanPage) int {
	switch {
	case page.GetRevisionOnly():
		return 1
	case page.GetLimit() > 0:
		return int(min(page.Limit, pageCalls))
	}
	return pageCalls
}

// refund gives the cost of answered requests back to a share. It gathers those that were admitted together, so that a
// frame of answers takes the node's mutex about once.
type refund struct {
	share  *admission.Share
	ticket admission.Ticket
	cost   admission.Cost
}

func (r *refund) add(request *pending) {
	if request.ticket != r.ticket {
		r.flush()
		r.ticket = request.ticket
	}
	r.cost = r.cost.Plus(request.cost)
}

func (r *refund) flush() {
	if r.cost != (admission.Cost{}) {
		r.share.Release(r.ticket, r.cost)
		r.cost = admission.Cost{}
	}
}
