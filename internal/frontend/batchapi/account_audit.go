package batchapi

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/observe"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/monitor/activity"
)

// audit is the lines of the audit log that a request will cause. They are written at its final answer, so that a request
// which goes from node to node in search of a leader is logged once.
type audit struct {
	// admin is set for an administrative request.
	admin *activity.AdminCall
	// deleted has the ranges that the request deletes.
	deleted []deletion
}

// deletion is a range that is deleted by the call at some index of a batch.
type deletion struct {
	index int
	keys  meta.Range
}

// nameOf is what the log calls a request.
func nameOf(request *api.Request) string {
	switch request.Op.(type) {
	case *api.Request_Gets, *api.Request_Read:
		return "Batch.Get"
	case *api.Request_Writes:
		return "Batch.Write"
	case *api.Request_Coordinate:
		return "Batch.Commit"
	case *api.Request_Scan:
		return "Batch.Scan"
	case *api.Request_Poll:
		return "Batch.Watch"
	case *api.Request_Locate:
		return "Batch.Locate"
	case *api.Request_Pin:
		return "Batch.Pin"
	case *api.Request_Split:
		return "Batch.Split"
	case *api.Request_Merge:
		return "Batch.Merge"
	case *api.Request_Move:
		return "Batch.Move"
	case *api.Request_Transfer:
		return "Batch.Transfer"
	case *api.Request_Check:
		return "Batch.Check"
	}
	return "Batch.Exchange"
}

// auditOf says what is to be logged of a request, which for most is nothing. A job that visits every shard is logged by
// one of its requests, and the others are minor.
func auditOf(request *api.Request) *audit {
	admin := func(arguments proto.Message, minor bool) *audit {
		text := fmt.Sprintf("shard:%d %s", request.Shard, observe.Arguments(arguments))
		return &audit{admin: &activity.AdminCall{Name: nameOf(request), Arguments: text, Minor: minor}}
	}
	switch op := request.Op.(type) {
	case *api.Request_Writes:
		return auditWrites(op.Writes.GetWrites())
	case *api.Request_Coordinate:
		return auditWrites(op.Coordinate.GetWrites().GetWrites())
	case *api.Request_Scan:
		span := op.Scan.GetDeleting()
		if to := op.Scan.GetRewindingTo(); span != nil && to != 0 {
			text := fmt.Sprintf("start:%.200q end:%.200q to:%d", span.Start, span.End, to)
			return &audit{admin: &activity.AdminCall{Name: "Batch.Rewind", Arguments: text}}
		}
		if span != nil {
			return &audit{deleted: []deletion{{keys: meta.RangeFrom(span)}}}
		}
	case *api.Request_Split:
		// A restore or an import makes loose boundaries as it goes, which the cluster may remove like its own.
		return admin(op.Split, op.Split.GetLoose())
	case *api.Request_Merge:
		return admin(op.Merge, false)
	case *api.Request_Move:
		return admin(op.Move, false)
	case *api.Request_Transfer:
		return admin(op.Transfer, false)
	case *api.Request_Check:
		return admin(op.Check, meta.ShardID(request.Shard) != meta.SystemShard)
	}
	return nil
}

// auditWrites is auditOf for a batch of writes.
func auditWrites(writes []*api.Write) *audit {
	var found audit
	for i, write := range writes {
		ranges := write.GetTransaction().GetDeletedRanges()
		for _, span := range ranges[:min(len(ranges), meta.MaxLoggedRanges)] {
			found.deleted = append(found.deleted, deletion{index: i, keys: meta.RangeFrom(span)})
		}
		if write.GetKind() == api.Write_SEAL {
			first := string(write.Key) == "\x00"
			found.admin = &activity.AdminCall{Name: "Batch.Seal", Arguments: fmt.Sprintf("key:%q", write.Key), Minor: !first}
		}
	}
	if found.admin == nil && found.deleted == nil {
		return nil
	}
	return new(found)
}

// logAudit writes a request's lines, unless the reply says that it is to be sent again or that it was denied.
func (a *account) logAudit(t *trace, reply *api.Reply) {
	if t.audit == nil || isResent(reply.Refusal) || isDenial(reply.Refusal) {
		return
	}
	if call := t.audit.admin; call != nil && !slices.ContainsFunc(reply.Results, isDenied) {
		call.Failure = reply.Refusal.GetMessage()
		a.Log.Administered(a.caller, *call)
	}
	for _, d := range t.audit.deleted {
		switch {
		case reply.Page != nil:
			a.Log.Deleting(a.caller, "Batch.DeleteRange", d.keys)
		case reply.Refusal == unanswered, d.index < len(reply.Results) && reply.Results[d.index].Outcome == api.Outcome_OK:
			a.Log.Deleting(a.caller, "Batch.Commit", d.keys)
		}
	}
}

// logRefusals logs the denial of a request, or of each of its calls that has been denied. Only a user can be denied.
func (a *account) logRefusals(t *trace, reply *api.Reply) {
	if a.caller.User == "" {
		return
	}
	if isDenial(reply.Refusal) {
		a.Log.Refused(a.caller, t.name, reply.Refusal.Message)
	}
	for _, result := range reply.Results {
		if isDenied(result) {
			a.Log.Refused(a.caller, t.name, result.Reason)
		}
	}
}

func isDenial(refusal *api.Refusal) bool {
	return refusal.GetReason() == api.Refusal_DENIED || refusal.GetReason() == api.Refusal_NO_GRANTS
}

func isDenied(result *api.Result) bool { return result.Outcome == api.Outcome_DENIED }
