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

// Receive takes in a frame from a node. Finished calls point into it.
func (d *Dispatcher) Receive(node meta.NodeID, frame *api.ReplyFrame) {
	d.link(node).suspect = false
	d.stamper.hear(meta.Uptime(frame.Uptime), d.now)
	if clock := meta.Revision(frame.Clock); clock > d.clock {
		d.clock, d.clockAt = clock, d.now
	}
	d.LearnNodes(frame.Nodes)
	// All land before anything is learnt, or news in one reply would abandon a request that the next one answers.
	answered := make([]*flight, len(frame.Replies))
	for i, reply := range frame.Replies {
		if f, ok := d.flights.Get(reply.Id); ok && f.node == node {
			d.land(f)
			answered[i] = f
		}
	}
	for i, reply := range frame.Replies {
		for _, report := range reply.Routes {
			d.learn(report)
		}
		if reply.Ungranted != nil {
			d.learnUngranted(meta.RangeFrom(reply.Ungranted))
		}
		if f := answered[i]; f != nil {
			d.settle(f, reply)
			d.schedule(f.route)
		} else {
			d.search.heard(reply)
			if reply.Refusal.GetReason() == api.Refusal_NO_GRANTS {
				d.denyLost(reply)
			}
		}
	}
	d.reroute()
}

// settle finishes the calls that a reply answers, and displaces the others.
func (d *Dispatcher) settle(f *flight, reply *api.Reply) {
	switch {
	case reply.Refusal != nil:
		d.settleRefusal(f, reply.Refusal)
	case f.lane.batches(), f.calls[0] != nil && f.calls[0].Kind.onOneKey():
		d.settleResults(f, reply.Results)
	case f.calls[0] != nil:
		d.settleSingle(f, reply)
	}
}

func (d *Dispatcher) settleRefusal(f *flight, refusal *api.Refusal) {
	r := f.route
	r.down, r.busy = meta.Convert[meta.NodeID](refusal.Down), ""
	switch refusal.Reason {
	case api.Refusal_INVALID:
		d.failFlight(f, ErrInvalid, refusal.Message)
	case api.Refusal_FAILED:
		d.failFlight(f, ErrUnavailable, refusal.Message)
	case api.Refusal_COMPACTED:
		d.failFlight(f, ErrCompacted, refusal.Message)
	case api.Refusal_DENIED, api.Refusal_NO_GRANTS:
		d.failAll(f, ErrPermission, errors.New(refusal.Message))
	case api.Refusal_NO_SPACE:
		d.failAll(f, ErrNoSpace, errors.New(refusal.Message))
	case api.Refusal_BUSY:
		if refusal.FarAhead && f.calls[0] != nil && f.calls[0].Doubted {
			d.failFlight(f, ErrInvalid, refusal.Message)
			return
		}
		r.busy = refusal.Message
		d.pause(r, f.since)
		d.resend(f, false)
	case api.Refusal_WRONG_SHARD:
		d.misrouted(f)
		d.resend(f, false)
	default: // A reason that is new to this client promises no more than INTERRUPTED does.
		d.setback(f)
		d.resend(f, refusal.Reason != api.Refusal_NOT_LEADER)
	}
}

func (d *Dispatcher) failFlight(f *flight, kind error, message string) {
	d.failAll(f, kind, fmt.Errorf("shard %d on %v: %s", f.route.shard.ID, f.node, message))
}

func (d *Dispatcher) failAll(f *flight, kind, reason error) {
	for _, call := range f.calls {
		if call != nil {
			d.fail(call, kind, reason)
		}
	}
}

func (d *Dispatcher) settleResults(f *flight, results []*api.Result) {
	elsewhere := func(result *api.Result) bool {
		return result.Outcome == api.Outcome_ELSEWHERE || result.Outcome == api.Outcome_STRADDLES
	}
	if len(results) == 0 || slices.ContainsFunc(results, elsewhere) {
		d.misrouted(f)
	} else {
		f.route.served()
	}
	for i, call := range f.calls[:min(len(f.calls), len(results))] {
		if call != nil {
			d.settleResult(f, call, results[i])
		}
	}
	d.resend(f, true) // The gets that did not fit in the reply.
}

func (d *Dispatcher) settleResult(f *flight, call *Call, result *api.Result) {
	// The shard records whatever it tells a coordinator, which is for the coordinator to act on.
	coordinating := call.Change.attempt != nil
	switch outcome := result.Outcome; {
	case outcome == api.Outcome_ELSEWHERE, outcome == api.Outcome_STRADDLES && !coordinating:
		d.displace(call)
	case (outcome == api.Outcome_LOCKED || outcome == api.Outcome_LATE) && !coordinating:
		d.hinder(call, result)
	case outcome == api.Outcome_DENIED:
		d.fail(call, ErrPermission, errors.New(string(result.Value)))
	case outcome == api.Outcome_NO_SPACE:
		// This comes from the retry record, so it holds for every sending.
		call.uncertain = false
		d.fail(call, ErrNoSpace, errors.New(cmp.Or(result.Reason, refusedEarlier)))
	case outcome == api.Outcome_REUSED && !coordinating:
		call.uncertain = false // The retry record refuses every sending.
		d.fail(call, ErrInvalid, errReusedID)
	case outcome == api.Outcome_TOO_OLD && !coordinating:
		d.fail(call, ErrUnknownOutcome, ErrTooOld)
	case outcome == api.Outcome_FORGOTTEN && !result.Verdict.GetRecalled():
		d.stamper.trustLast(d.now) // It may have been born too late, and this leader's clock is the one that counts.
		if call.uncertain {
			d.fail(call, ErrUnknownOutcome, fmt.Errorf("shard %d no longer knows whether it applied the write", f.route.shard.ID))
			return
		}
		// Every sending was refused, so it can start again as a new write.
		call.stamp.release()
		d.displace(call)
	case d.renewalIsStale(call, result):
		call.stamp.release()
		call.uncertain = true
		call.renewals++
		call.renewedAt = d.now
		d.displace(call)
	default:
		d.Observe(meta.Revision(result.Revision))
		call.Result = result
		d.finish(call)
	}
}

// slowRenewal is how long a renewal may take and still count from when it was stamped. That doubles with each repeat,
// so a renewal ends however slow the network is.
const slowRenewal = time.Second

// renewalIsStale reports whether a renewal must be made again before it is acknowledged. One that has waited through
// an outage may have been stamped at its start, and would not last its time.
func (d *Dispatcher) renewalIsStale(call *Call, result *api.Result) bool {
	return call.Change.Kind == api.Write_RENEW && result.Outcome == api.Outcome_OK &&
		d.now-max(call.submitted, call.renewedAt) > slowRenewal<<call.renewals
}

func (d *Dispatcher) settleSingle(f *flight, reply *api.Reply) {
	call := f.calls[0]
	if (call.Kind == Page || call.Kind == readPart) && reply.Page == nil || call.Kind == poll && reply.Changes == nil ||
		call.Kind == Split && reply.SplitKeys == 0 || call.Kind == Check && reply.Checked == nil {
		d.misrouted(f)
		d.resend(f, true)
		return
	}
	if reply.Changes.GetStraddles() {
		d.misrouted(f)
	} else {
		f.route.served()
	}
	if call.Kind == Split && int(reply.SplitKeys) < len(call.Keys) {
		call.Keys = call.Keys[reply.SplitKeys:]
		call.submitted = d.now
		call.uncertain = true // It is done in part, so no failure can claim that nothing changed.
		d.displace(call)
		return
	}
	d.Observe(meta.Revision(reply.Page.GetRevision()))
	call.Page, call.Checked, call.reply = reply.Page, reply.Checked, reply
	d.finish(call)
}
