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
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
)

const (
	// callWeight is added to a request's bytes for each of its calls, so one budget bounds their number too.
	callWeight = 512
	// mergeBytes is the size up to which waiting reply frames are sent as one.
	mergeBytes = 64 << 10
	// backlogFactor is how far past its limit a stream's replies may pile up, from requests admitted earlier.
	backlogFactor = 4
)

// origin is who is at the other end of a stream.
type origin int

const (
	fromClient origin = iota
	// fromNode is a node's own calls, and the plain ones that it makes for others.
	fromNode
	fromErrands
)

// session is the node's end of one stream. One goroutine may call Send while another calls Recv.
type session struct {
	ctx    context.Context
	id     node.ConnID
	origin origin
	// user is nil unless the requests must be screened.
	user  *auth.User
	book  *peer.Book
	inbox *loop.Inbox

	requests   *metrics.Requests
	own, whole load
	// told is the view whose nodes the client has been sent.
	told    *peer.View
	changed flow.Signal

	mu      sync.Mutex
	pending map[uint64]pending // by request id; nil once closed
	replies []reply
	// finishing says that the client will send no more.
	finishing bool
}

type pending struct {
	weight int64
	// arrived is by the clock of the session's requests.
	arrived time.Duration
	kind    metrics.Kind
	isRead  bool
	ruling  *auth.Ruling
}

type reply struct {
	frame *api.ReplyFrame
	bytes int64
}

// Send hands a frame to the node, once there is room for it.
func (s *session) Send(frame *api.RequestFrame) error {
	if len(frame.Requests) == 0 {
		return nil
	}
	arrived := s.requests.Now()
	// The node's unsent replies are not waited for, or clients that do not read could stop all the others.
	budgets := []*flow.Budget{s.own.unsent, s.own.unanswered, s.whole.unanswered}
	if s.origin == fromErrands {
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
	if s.user != nil {
		s.screen(frame)
	}
	if len(frame.Requests) > 0 {
		s.inbox.Serve(s.id, frame)
	}
	return nil
}

// screen takes out of an admitted frame what its user may not do, and answers the requests of which nothing is left.
func (s *session) screen(frame *api.RequestFrame) {
	var refused []*api.Reply
	unleased := s.user.AwaitLease(s.ctx)
	frame.Requests = slices.DeleteFunc(frame.Requests, func(request *api.Request) bool {
		ruling := unleased
		if ruling == nil {
			ruling = s.user.Screen(request)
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
		if ruling.Final() {
			refused = append(refused, &api.Reply{Id: request.Id})
		}
		return ruling.Final()
	})
	if len(refused) > 0 {
		s.answer(&api.ReplyFrame{Replies: refused})
	}
}

func (s *session) admit(frame *api.RequestFrame, arrived time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		return context.Cause(s.ctx)
	}
	var weight int64
	defer func() { s.weigh(weight) }()
	for _, request := range frame.Requests {
		gets, writes := request.GetGets(), request.GetWrites()
		if s.origin == fromClient && auth.OnlyForNodes(request) {
			return status.Error(codes.PermissionDenied, "only nodes may use the system shard's keys, or take the steps of a transaction")
		}
		if _, taken := s.pending[request.Id]; taken {
			return status.Errorf(codes.InvalidArgument, "request id %d is in use on this stream", request.Id)
		}
		calls := max(1, len(gets.GetKeys())+len(writes.GetWrites())+len(request.GetRead().GetKeys()))
		admitted := pending{
			weight: int64(request.SizeVT() + calls*callWeight),
			isRead: readsKeys(request) || request.GetLocate() != nil,
			kind:   metrics.KindOf(request), arrived: arrived,
		}
		s.pending[request.Id] = admitted
		weight += admitted.weight
	}
	return nil
}

func readsKeys(request *api.Request) bool {
	return request.GetGets() != nil || request.GetScan() != nil || request.GetRead() != nil || request.GetPoll() != nil
}

// weigh counts requests as admitted, and lighten as answered.
func (s *session) weigh(weight int64) {
	s.own.unanswered.Take(weight)
	s.whole.unanswered.Take(weight)
}

func (s *session) lighten(weight int64) {
	s.own.unanswered.Give(weight)
	s.whole.unanswered.Give(weight)
}

// answer queues a frame from the node.
//
// A small read can have a large answer, so to stop reading requests does not bound the replies. Past a hard cap a read's
// answer is replaced by a refusal, which loses nothing. To drop the stream instead would fail a client that is only slow.
func (s *session) answer(frame *api.ReplyFrame) {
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
		s.user.Redact(answered)
		frame.Replies[i] = request.ruling.Amend(answered)
		if overfull && request.isRead {
			refusal := &api.Refusal{Reason: api.Refusal_BUSY, Message: "earlier replies have not been read"}
			frame.Replies[i] = &api.Reply{Id: answered.Id, Refusal: refusal}
		}
		s.requests.Answered(request.kind, frame.Replies[i], now-request.arrived)
	}
	bytes := int64(frame.SizeVT())
	s.own.unsent.Take(bytes)
	s.whole.unsent.Take(bytes)
	s.lighten(weight)
	s.replies = append(s.replies, reply{frame: frame, bytes: bytes})
	s.changed.Raise()
}

// Recv gives the next frame for the client: first, and after any change, the cluster's nodes; otherwise replies.
func (s *session) Recv() (*api.ReplyFrame, error) {
	for {
		if view := s.book.View(); view != s.told {
			s.told = view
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
		case <-s.told.Outdated:
		case <-s.ctx.Done():
			return nil, context.Cause(s.ctx)
		}
	}
}

// next takes the oldest waiting frame, with as many later ones as are small enough to merge into it.
func (s *session) next() (*api.ReplyFrame, error) {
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
func (s *session) CloseSend() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishing = true
	s.changed.Raise()
	return nil
}

// close gives back the session's share of the node's budgets.
func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.whole.unanswered.Give(s.own.unanswered.Used())
	s.whole.unsent.Give(s.own.unsent.Used())
	s.pending, s.replies = nil, nil
}
