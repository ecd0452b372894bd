package batchapi

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
)

const (
	// callWeight is added to a request's bytes for each of its calls, so one budget bounds their number too.
	callWeight = 512
	// mergeBytes is the size up to which waiting reply frames are sent as one.
	mergeBytes = 64 << 10
	// backlogFactor is how many times its limit a stream's replies may reach, from requests that were admitted earlier.
	backlogFactor = 4
)

// origin is who is at the other end of a stream.
type origin int

const (
	fromClient origin = iota
	// fromNode is a node's own calls, and the KV service's calls that it makes for others.
	fromNode
	// fromCoordinator is the steps of the transactions that a node coordinates.
	fromCoordinator
)

// servedStream is the node's end of one stream. One goroutine may call Send while another calls Recv.
type servedStream struct {
	ctx    context.Context
	id     node.ConnID
	origin origin
	// authorizer has no user unless the requests must be authorized.
	authorizer authorizer
	book       *peer.AddressBook
	inbox      *loop.Inbox

	requests *metrics.Requests
	account  *account
	// own is this stream's budgets, and whole those that all streams share.
	own, whole budgets
	// sentView is the view whose nodes the client has last been sent.
	sentView *peer.View
	// changed wakes Recv.
	changed flow.Signal

	mu      sync.Mutex
	pending map[uint64]pending // by request id; nil once closed
	replies []reply
	// finishing says that the client will send no more.
	finishing bool
}

// pending is what is kept of a request between its admission and its answer.
type pending struct {
	weight int64
	// arrived is a reading of metrics.Requests.Now.
	arrived time.Duration
	kind    metrics.Kind
	// isRead says that the answer may be dropped, since the client can ask again.
	isRead bool
	ruling *ruling
	trace  trace
}

// reply is a frame that waits to be sent, with its size.
type reply struct {
	frame *api.ReplyFrame
	bytes int64
}

// Send hands a frame to the node, once there is room for it.
func (s *servedStream) Send(frame *api.RequestFrame) error {
	if len(frame.Requests) == 0 {
		return nil
	}
	arrived := s.requests.Now()
	// The node's unsent replies are not waited for, or clients that do not read could stop all the others.
	budgets := []*flow.Budget{s.own.unsent, s.own.unanswered, s.whole.unanswered}
	if s.origin == fromCoordinator {
		budgets = budgets[:2] // The requests that fill the node may be transactions that wait for these.
	}
	for _, budget := range budgets {
		if err := budget.Wait(s.ctx); err != nil {
			return err
		}
	}
	if err := s.admit(frame, arrived); err != nil {
		return err
	}
	if s.authorizer.user != nil {
		s.authorize(frame)
	}
	if len(frame.Requests) > 0 {
		s.inbox.Serve(s.id, frame)
	}
	return nil
}

// authorize takes out of an admitted frame what its user may not do, and answers the requests of which nothing is left.
// Without a lease all requests are refused as BUSY, which has the client send them again.
func (s *servedStream) authorize(frame *api.RequestFrame) {
	var refused []*api.Reply
	unleased := refuseAs(api.Refusal_BUSY, s.authorizer.user.AwaitLease(s.ctx))
	frame.Requests = slices.DeleteFunc(frame.Requests, func(request *api.Request) bool {
		ruling := unleased
		if ruling == nil {
			ruling = s.authorizer.authorize(request)
		}
		if ruling == nil {
			return false
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if admitted, open := s.pending[request.Id]; open {
			admitted.ruling = ruling
			s.pending[request.Id] = admitted
		}
		if ruling.final() {
			refused = append(refused, &api.Reply{Id: request.Id})
		}
		return ruling.final()
	})
	if len(refused) > 0 {
		s.answer(&api.ReplyFrame{Replies: refused})
	}
}

// admit records a frame's requests as pending, and charges their weight to the budgets. An error ends the stream.
func (s *servedStream) admit(frame *api.RequestFrame, arrived time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		return context.Cause(s.ctx)
	}
	var weight int64
	defer func() { s.charge(weight) }()
	for _, request := range frame.Requests {
		gets, writes := request.GetGets(), request.GetWrites()
		if s.origin == fromClient && OnlyForNodes(request) {
			return status.Error(codes.PermissionDenied, "only nodes may use the system shard's keys, or take the steps of a transaction")
		}
		if _, taken := s.pending[request.Id]; taken {
			return status.Errorf(codes.InvalidArgument, "request id %d is in use on this stream", request.Id)
		}
		calls := max(1, len(gets.GetKeys())+len(writes.GetWrites())+len(request.GetRead().GetKeys()))
		bytes := request.SizeVT()
		admitted := pending{
			weight: int64(bytes + calls*callWeight),
			isRead: readsKeys(request) || request.GetLocate() != nil,
			kind:   metrics.KindOf(request), arrived: arrived,
		}
		admitted.trace = s.account.begin(request, admitted.kind, bytes)
		s.pending[request.Id] = admitted
		weight += admitted.weight
	}
	return nil
}

func readsKeys(request *api.Request) bool {
	return request.GetGets() != nil || request.GetScan() != nil || request.GetRead() != nil || request.GetPoll() != nil
}

// charge counts requests as admitted, and release as answered.
func (s *servedStream) charge(weight int64) {
	s.own.unanswered.Take(weight)
	s.whole.unanswered.Take(weight)
}

func (s *servedStream) release(weight int64) {
	s.own.unanswered.Give(weight)
	s.whole.unanswered.Give(weight)
}

// answer queues a frame from the node.
//
// A small read can have a large answer, so it does not bound the replies to stop reading requests. Past a hard cap, a
// read's answer is replaced by a refusal, which loses nothing. Dropping the stream instead would fail a client that is
// only slow.
func (s *servedStream) answer(frame *api.ReplyFrame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		return
	}
	var weight int64
	overfull := s.own.unsent.Spent() && (s.whole.unsent.Spent() || s.own.unsent.Used() >= backlogFactor*s.own.unsent.Limit())
	now := s.requests.Now()
	for i, answered := range frame.Replies {
		request := s.pending[answered.Id]
		delete(s.pending, answered.Id)
		weight += request.weight
		redact(s.authorizer.user, answered)
		frame.Replies[i] = request.ruling.amend(answered)
		if overfull && request.isRead {
			refusal := &api.Refusal{Reason: api.Refusal_BUSY, Message: "earlier replies have not been read"}
			frame.Replies[i] = &api.Reply{Id: answered.Id, Refusal: refusal}
		}
		s.requests.Answered(request.kind, frame.Replies[i], now-request.arrived)
		s.account.answered(&request.trace, frame.Replies[i], now-request.arrived)
	}
	bytes := int64(frame.SizeVT())
	s.account.flush(bytes)
	s.own.unsent.Take(bytes)
	s.whole.unsent.Take(bytes)
	s.release(weight)
	s.replies = append(s.replies, reply{frame: frame, bytes: bytes})
	s.changed.Raise()
}

// Recv gives the next frame for the client: first, and after any change, the cluster's nodes; otherwise replies.
func (s *servedStream) Recv() (*api.ReplyFrame, error) {
	for {
		if view := s.book.View(); view != s.sentView {
			s.sentView = view
			greeting, err := loop.Ask(s.ctx, s.inbox, (*node.Node).Greeting)
			if err != nil {
				return nil, err
			}
			greeting.Nodes = view.Nodes()
			return greeting, nil
		}
		if frame, err := s.next(); frame != nil || err != nil {
			return frame, err
		}
		select {
		case <-s.changed:
		case <-s.sentView.Outdated:
		case <-s.ctx.Done():
			return nil, context.Cause(s.ctx)
		}
	}
}

// next takes the oldest waiting frame, with as many later ones as are small enough to merge into it.
func (s *servedStream) next() (*api.ReplyFrame, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.replies) == 0 {
		if s.finishing && s.pending != nil && len(s.pending) == 0 {
			return nil, io.EOF
		}
		return nil, nil
	}
	merged, taken := s.replies[0], 1
	for _, later := range s.replies[1:] {
		if merged.bytes+later.bytes > mergeBytes {
			break
		}
		merged.frame.Replies = append(merged.frame.Replies, later.frame.Replies...)
		merged.frame.Clock = cmp.Or(later.frame.Clock, merged.frame.Clock)
		merged.frame.Uptime = cmp.Or(later.frame.Uptime, merged.frame.Uptime)
		merged.bytes += later.bytes
		taken++
	}
	s.replies = slices.Delete(s.replies, 0, taken)
	s.own.unsent.Give(merged.bytes)
	s.whole.unsent.Give(merged.bytes)
	return merged.frame, nil
}

// CloseSend makes Recv end with io.EOF once every request is answered.
func (s *servedStream) CloseSend() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishing = true
	s.changed.Raise()
	return nil
}

// close gives back the stream's share of the node's budgets.
func (s *servedStream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.whole.unanswered.Give(s.own.unanswered.Used())
	s.whole.unsent.Give(s.own.unsent.Used())
	now := s.requests.Now()
	for _, request := range s.pending {
		s.account.abandoned(&request.trace, now-request.arrived)
	}
	s.account.flush(0)
	s.pending, s.replies = nil, nil
}
