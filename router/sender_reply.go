package router

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

const refusedEarlier = "a disk was full when this write was sent before; see shardctl status, and send it as a new write"

// receive handles the replies in a node's frame.
func (s *sender) receive(node meta.NodeID, replies []*api.Reply) {
	// All the answered requests leave the in-flight set before any route is learnt. Otherwise a new leader that one reply
	// names would abandon a request that the next reply answers.
	answered := make([]*inFlight, len(replies))
	for i, reply := range replies {
		if f, ok := s.inFlight.byID.Get(reply.Id); ok && f.node == node {
			s.inFlight.remove(f)
			answered[i] = f
		}
	}
	for i, reply := range replies {
		for _, report := range reply.Routes {
			s.learnRoute(report)
		}
		if reply.Ungranted != nil {
			s.learnUngranted(meta.RangeFrom(reply.Ungranted))
		}
		if f := answered[i]; f != nil {
			s.handleReply(f, reply)
			s.scheduler.schedule(f.route)
			continue
		}
		s.locator.hear(reply)
		if reply.Refusal.GetReason() == api.Refusal_NO_GRANTS {
			s.denyUnrouted(reply)
		}
	}
}

// denyUnrouted fails the calls that wait for a route, after a node has refused to give any. A call that began after the
// refused Locate goes on, since it may have a grant that the node did not see.
func (s *sender) denyUnrouted(reply *api.Reply) {
	for _, call := range s.locator.waiting() {
		if call.unroutedAfter < reply.Id {
			s.calls.fail(call, ErrPermission, errors.New(reply.Refusal.Message))
		}
	}
}

// handleReply finishes the calls that a reply answers, and displaces the others.
func (s *sender) handleReply(f *inFlight, reply *api.Reply) {
	switch call := f.calls[0]; {
	case reply.Refusal != nil:
		s.handleRefusal(f, reply.Refusal)
	case f.kind.batches():
		s.handleResults(f, reply.Results)
	case call != nil: // Otherwise the request's only call has been cancelled.
		if op, solo := call.Op.(soloOp); solo {
			s.handleSolo(f, op, reply)
		} else {
			s.handleResults(f, reply.Results)
		}
	}
}

// handleRefusal fails all the calls of a refused request, or has them sent again.
func (s *sender) handleRefusal(f *inFlight, refusal *api.Refusal) {
	r := f.route
	r.down = meta.Convert[meta.NodeID](refusal.Down)
	r.busy = ""
	switch refusal.Reason {
	case api.Refusal_INVALID:
		s.failAll(f, ErrInvalid, f.errorFrom(refusal))
	case api.Refusal_FUTURE:
		s.failAll(f, ErrInvalid, fmt.Errorf("%w: %s", ErrFuture, refusal.Message))
	case api.Refusal_FAILED:
		s.failAll(f, ErrUnavailable, f.errorFrom(refusal))
	case api.Refusal_COMPACTED:
		s.failAll(f, ErrCompacted, &Compaction{error: f.errorFrom(refusal), Oldest: meta.Revision(refusal.GcThreshold)})
	case api.Refusal_DENIED, api.Refusal_NO_GRANTS:
		s.failAll(f, ErrPermission, errors.New(refusal.Message))
	case api.Refusal_NO_SPACE:
		s.failAll(f, ErrNoSpace, errors.New(refusal.Message))
	case api.Refusal_BUSY:
		if refusal.FarAhead && f.calls[0] != nil && isDoubted(f.calls[0].Op) {
			s.failAll(f, ErrInvalid, f.errorFrom(refusal))
			return
		}
		r.busy = refusal.Message
		s.scheduler.pause(r, f.waitingSince)
		s.inFlight.resend(f, false)
	case api.Refusal_WRONG_SHARD:
		s.scheduler.misrouted(f)
		s.inFlight.resend(f, false)
	default: // A reason that is new to this client promises no more than INTERRUPTED does.
		s.scheduler.notLeader(f)
		s.inFlight.resend(f, refusal.Reason != api.Refusal_NOT_LEADER)
	}
}

func isDoubted(op Op) bool {
	page, ok := op.(*PageOp)
	return ok && page.Doubted
}

// errorFrom words a refusal with the shard and the node that it came from.
func (f *inFlight) errorFrom(refusal *api.Refusal) error {
	return fmt.Errorf("shard %d on %v: %s", f.route.shard.ID, f.node, refusal.Message)
}

func (s *sender) failAll(f *inFlight, kind, cause error) {
	for _, call := range f.calls {
		if call != nil {
			s.calls.fail(call, kind, cause)
		}
	}
}

// handleResults handles the reply to gets or writes, which has results for a prefix of the calls.
func (s *sender) handleResults(f *inFlight, results []*api.Result) {
	elsewhere := func(result *api.Result) bool {
		return result.Outcome == api.Outcome_ELSEWHERE || result.Outcome == api.Outcome_STRADDLES
	}
	if len(results) == 0 || slices.ContainsFunc(results, elsewhere) {
		s.scheduler.misrouted(f)
	} else {
		f.route.markServed()
	}
	for i, call := range f.calls[:min(len(f.calls), len(results))] {
		if call != nil {
			s.handleResult(f, call, results[i])
		}
	}
	s.inFlight.resend(f, true) // What is left is the gets that did not fit in the reply.
}

// handleResult finishes a get or a write with its result, fails it, or has it sent again.
func (s *sender) handleResult(f *inFlight, call *Call, result *api.Result) {
	write, isWrite := call.Op.(*WriteOp)
	// A shard records whatever it answers to a step of a two-phase commit, so sending the step again would change nothing.
	// The coordinator acts on such an answer.
	isStep := isWrite && write.Change.attempt != nil
	switch outcome := result.Outcome; {
	case outcome == api.Outcome_ELSEWHERE, outcome == api.Outcome_STRADDLES && !isStep:
		s.calls.displace(call)
	case outcome == api.Outcome_NEEDS_REVISION && isWrite:
		write.misjudged = min(write.misjudged+1, maxMisjudged)
		s.calls.displace(call)
	case (outcome == api.Outcome_LOCKED || outcome == api.Outcome_LATE) && !isStep:
		s.calls.backOff(call, result)
	case outcome == api.Outcome_DENIED:
		s.calls.fail(call, ErrPermission, errors.New(result.Reason))
	case outcome == api.Outcome_NO_SPACE:
		call.uncertain = false // The outcome comes from the dedup record, so it holds for every sending.
		s.calls.fail(call, ErrNoSpace, errors.New(cmp.Or(result.Reason, refusedEarlier)))
	case outcome == api.Outcome_REUSED && !isStep:
		call.uncertain = false // The dedup record refuses every sending.
		s.calls.fail(call, ErrInvalid, errReusedID)
	case outcome == api.Outcome_TOO_OLD && !isStep:
		s.calls.fail(call, ErrUnknownOutcome, ErrTooOld)
	case outcome == api.Outcome_FORGOTTEN && isWrite && write.Change.firstSentUptime != 0:
		if s.sessions.lastUptime > write.Change.firstSentUptime {
			s.calls.fail(call, ErrUnknownOutcome, ErrTooOld)
		} else { // The node's uptime is behind, so it has taken the first sending to be in the future.
			s.calls.backOff(call, result)
		}
	case outcome == api.Outcome_FORGOTTEN && !result.Verdict.GetRecalled():
		// The write's first sending may have been reckoned too late, and this leader's uptime is the one that counts.
		s.sessions.trustLastUptime()
		if call.uncertain {
			s.calls.fail(call, ErrUnknownOutcome, fmt.Errorf("shard %d no longer knows whether it applied the write", f.route.shard.ID))
			return
		}
		if isWrite {
			write.id.release() // Every sending was refused, so the write can start again with a new id.
		}
		s.calls.displace(call)
	case isWrite && s.renewalIsStale(call, write, result):
		write.id.release()
		write.staleRenewals++
		write.renewedAt = s.clock.now
		call.uncertain = true
		s.calls.displace(call)
	default:
		s.clock.observeFrom(f.route.shard.ID, meta.Revision(result.Revision))
		if isWrite {
			write.Result = result
		} else {
			call.Op.(*GetOp).Result = result
		}
		s.calls.finish(call)
	}
}

// maxMisjudged is how often a leader may wrongly expect a write to change nothing, before the write insists on a revision.
const maxMisjudged = 2

// slowRenewal is how long a renewal may take and still be acknowledged. The limit doubles with each repeat, so that a
// renewal ends however slow the network is.
const slowRenewal = time.Second

// renewalIsStale reports whether a renewal must be made again before it is acknowledged. A renewal that has waited through
// an outage may have been given its expiry at the start of the outage, and the key would then not last its time to live.
func (s *sender) renewalIsStale(call *Call, write *WriteOp, result *api.Result) bool {
	return write.Change.Kind == api.Write_RENEW && result.Outcome == api.Outcome_OK &&
		s.clock.now-max(call.waitingSince, write.renewedAt) > slowRenewal<<write.staleRenewals
}

// handleSolo handles the reply to a request whose only call has op.
func (s *sender) handleSolo(f *inFlight, op soloOp, reply *api.Reply) {
	if !op.accept(reply) {
		s.scheduler.misrouted(f)
		s.inFlight.resend(f, true)
		return
	}
	if reply.Changes.GetStraddles() {
		s.scheduler.misrouted(f)
	} else {
		f.route.markServed()
	}
	call := f.calls[0]
	if split, ok := op.(*SplitOp); ok && int(reply.SplitKeys) < len(split.Keys) {
		split.Keys = split.Keys[reply.SplitKeys:]
		call.waitingSince = s.clock.now
		call.uncertain = true // The split is done in part, so no later failure may say that nothing changed.
		s.calls.displace(call)
		return
	}
	s.clock.observeFrom(f.route.shard.ID, meta.Revision(max(reply.Page.GetRevision(), reply.Claimed.GetRevision())))
	s.calls.finish(call)
}
