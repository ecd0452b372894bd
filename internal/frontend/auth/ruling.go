package auth

import (
	"slices"

	"github.com/shardd/shardd/api"
)

// Ruling is what Screen has left to be said in a request's reply. A nil one says nothing.
type Ruling struct {
	// refusal is for the whole request.
	refusal *api.Refusal
	// denials has a place for each call of a batch, which is nil if the call was left in the request.
	denials []*api.Result
	// polled is judged again when it is answered, as a poll may outwait its grant.
	user   *User
	polled []*api.Span
	// ungranted is the keys around the one that a Locate asked for. With lastGap, no granted key lies beyond them.
	ungranted *api.Span
	lastGap   bool
}

func refuse(denial error) *Ruling {
	if denial == nil {
		return nil
	}
	return &Ruling{refusal: &api.Refusal{Reason: api.Refusal_DENIED, Message: denial.Error()}}
}

// sift takes the calls that are denied out of a batch, so that the others go on.
func sift[Call any](batch *[]Call, judge func(Call) error) *Ruling {
	calls := *batch
	first := slices.IndexFunc(calls, func(call Call) bool { return judge(call) != nil })
	if first < 0 {
		return nil
	}
	ruling := &Ruling{denials: make([]*api.Result, len(calls))}
	*batch = calls[:first]
	for i := first; i < len(calls); i++ {
		if denial := judge(calls[i]); denial != nil {
			ruling.denials[i] = &api.Result{Outcome: api.Outcome_DENIED, Value: []byte(denial.Error())}
		} else {
			*batch = append(*batch, calls[i])
		}
	}
	return ruling
}

// Final reports whether nothing is left for the node to do. The reply is then what Amend makes of an empty one.
func (r *Ruling) Final() bool {
	return r != nil && (r.refusal != nil || r.lastGap || r.denials != nil && !slices.Contains(r.denials, nil))
}

// Amend makes the client's reply of the node's.
func (r *Ruling) Amend(reply *api.Reply) *api.Reply {
	switch {
	case r == nil:
	case r.refusal != nil:
		return &api.Reply{Id: reply.Id, Refusal: r.refusal}
	case r.ungranted != nil:
		reply.Ungranted = r.ungranted
	case r.user != nil && !r.user.leased():
		return putOff(errRenewing).Amend(reply)
	case r.user != nil:
		now := r.user.rights()
		return refuse(now.onSpans(r.polled...)).Amend(reply)
	case len(reply.Results) > 0 || r.Final():
		return &api.Reply{Id: reply.Id, Routes: reply.Routes, Results: r.interleave(reply.Results)}
	}
	return reply
}

// interleave stops where the node's results do, which for gets may be early.
func (r *Ruling) interleave(results []*api.Result) (all []*api.Result) {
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
