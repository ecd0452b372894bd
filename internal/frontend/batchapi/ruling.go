package batchapi

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/frontend/auth"
)

// ruling is the outcome of authorizing a request, which is kept until the reply can be amended by it. A nil ruling leaves
// the reply as it is.
type ruling struct {
	// refusal is set if the whole request is refused.
	refusal *api.Refusal
	// denials has an item for each call of a batch: its result if it was denied, or nil if it was left in the request.
	denials []*api.Result
	// polled is the ranges of a long poll by user. They are authorized again with the answer, as a poll may outlast its
	// grant.
	user   *auth.User
	polled []*api.Span
	// ungranted is the range around the key that a Locate asked for. lastGap says that no granted key lies beyond that
	// range.
	ungranted *api.Span
	lastGap   bool
}

// refuse denies a whole request, unless denial is nil.
func refuse(denial error) *ruling { return refuseAs(api.Refusal_DENIED, denial) }

// refuseAs refuses a whole request for a reason, unless cause is nil.
func refuseAs(reason api.Refusal_Reason, cause error) *ruling {
	if cause == nil {
		return nil
	}
	return &ruling{refusal: &api.Refusal{Reason: reason, Message: cause.Error()}}
}

// sift takes the calls that are denied out of a batch, so that the others go on.
func sift[Call any](batch *[]Call, judge func(Call) error) *ruling {
	calls := *batch
	first := slices.IndexFunc(calls, func(call Call) bool { return judge(call) != nil })
	if first < 0 {
		return nil
	}
	sifted := &ruling{denials: make([]*api.Result, len(calls))}
	*batch = calls[:first]
	for i := first; i < len(calls); i++ {
		if denial := judge(calls[i]); denial != nil {
			sifted.denials[i] = &api.Result{Outcome: api.Outcome_DENIED, Reason: denial.Error()}
		} else {
			*batch = append(*batch, calls[i])
		}
	}
	return sifted
}

// final reports whether nothing is left for the node to do. The reply is then what amend makes of an empty one.
func (r *ruling) final() bool {
	return r != nil && (r.refusal != nil || r.lastGap || r.denials != nil && !slices.Contains(r.denials, nil))
}

// amend turns the node's reply into the client's.
func (r *ruling) amend(reply *api.Reply) *api.Reply {
	switch {
	case r == nil:
	case r.refusal != nil:
		return &api.Reply{Id: reply.Id, Refusal: r.refusal}
	case r.ungranted != nil:
		reply.Ungranted = r.ungranted
	case r.user != nil && !r.user.Leased():
		return refuseAs(api.Refusal_BUSY, auth.ErrRenewing).amend(reply)
	case r.user != nil:
		now := r.user.Rights()
		return refuse(now.OnSpans(r.polled...)).amend(reply)
	case len(reply.Results) > 0 || r.final():
		return &api.Reply{Id: reply.Id, Routes: reply.Routes, Results: r.interleave(reply.Results)}
	}
	return reply
}

// interleave puts the denials back among the node's results. It stops where those results do, which for gets may be early.
func (r *ruling) interleave(results []*api.Result) (all []*api.Result) {
	for _, result := range r.denials {
		if result == nil {
			if len(results) == 0 {
				break
			}
			result, results = results[0], results[1:]
		}
		all = append(all, result)
	}
	return all
}
