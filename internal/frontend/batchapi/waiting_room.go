package batchapi

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/frontend/admission"
)

// streamsToCrowd is how many streams it takes to fill the room for long polls.
const streamsToCrowd = 4

// waitingRoom bounds the long polls of watches, so that while they wait they hold nothing that other requests need.
//
// A poll that finds no room is not refused, and does not stop its stream. It is answered at once with whatever there is, and
// its client is told to pause before the next.
type waitingRoom struct {
	// all counts the polls of all streams, and held those of this one.
	all  *flow.Budget
	held int64
}

// seat is what a request has in the waitingRoom. The zero value is for one that is no long poll.
type seat struct {
	bytes   int64
	crowded bool
}

// enter moves the cost of an admitted long poll to the room, or else takes the poll's wait away.
func (w *waitingRoom) enter(request *api.Request, admitted *pending) {
	switch poll := request.GetPoll(); {
	case poll == nil || poll.Until != 0:
	case w.all.Spent() || w.held >= w.all.Limit()/streamsToCrowd:
		poll.WaitMs = 0
		admitted.seat.crowded = true
	default:
		admitted.seat.bytes = admitted.cost.Memory
		admitted.cost = admission.Cost{}
		w.held += admitted.seat.bytes
		w.all.Take(admitted.seat.bytes)
	}
}

// leave frees a request's seat. The reply is nil if the stream has ended.
func (w *waitingRoom) leave(s seat, reply *api.Reply) {
	if s.bytes > 0 {
		w.held -= s.bytes
		w.all.Give(s.bytes)
	}
	if s.crowded && reply.GetChanges() != nil {
		reply.Changes.Crowded = true
	}
}
