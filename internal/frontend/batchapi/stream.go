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
	"github.com/shardd/shardd/internal/frontend/admission"
	"github.com/shardd/shardd/internal/monitor/metrics"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
)

const (
	// mergeBytes is the size up to which waiting reply frames are sent as one.
	mergeBytes = 64 << 10
	// backlogFactor is how many times its limit a client's replies may reach, from requests that were admitted earlier.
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
	// share is that of the stream's connection, and unsent counts the replies that wait on all streams.
	share  *admission.Share
	unsent *flow.Budget
	// waitingRoom is the stream's part in that of all streams. The mutex guards it.
	waitingRoom waitingRoom
	// sentView is the view whose nodes the client has last been sent.
	sentView *peer.View
	// sizes is where Send keeps the sizes of a frame's requests.
	sizes []int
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
	cost   admission.Cost
	ticket admission.Ticket
	seat   seat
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
	if err := s.share.Unsent.Wait(s.ctx); err != nil {
		return err
	}
	var cost admission.Cost
	s.sizes = s.sizes[:0]
	for _, request := range frame.Requests {
		bytes := request.SizeVT()
		s.sizes = append(s.sizes, bytes)
		cost = cost.Plus(costOf(request, bytes))
	}
	ticket, err := s.share.Admit(s.ctx, cost)
	if err != nil {
		return err
	}
	unused, err := s.record(frame, arrived, ticket, cost)
	if unused != (admission.Cost{}) {
		s.share.Release(ticket, unused)
	}
	if err != nil {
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

// record makes an admitted frame's requests pending, and returns the cost that they do not hold. An error ends the stream.
func (s *servedStream) record(
	frame *api.RequestFrame, arrived time.Duration, ticket admission.Ticket, cost admission.Cost,
) (unused admission.Cost, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		return cost, context.Cause(s.ctx)
	}
	for i, request := range frame.Requests {
		if s.origin == fromClient && OnlyForNodes(request) {
			return cost, status.Error(codes.PermissionDenied, "only nodes may use the system shard's keys, or take the steps of a transaction")
		}
		if _, taken := s.pending[request.Id]; taken {
			return cost, status.Errorf(codes.InvalidArgument, "request id %d is in use on this stream", request.Id)
		}
		admitted := pending{
			cost: costOf(request, s.sizes[i]), ticket: ticket,
			isRead: readsKeys(request) || request.GetLocate() != nil,
			kind:   metrics.KindOf(request), arrived: arrived,
		}
		admitted.trace = s.account.begin(request, admitted.kind, s.sizes[i])
		s.waitingRoom.enter(request, &admitted)
		s.pending[request.Id] = admitted
		cost = cost.Minus(admitted.cost)
	}
	return cost, nil
}

func readsKeys(request *api.Request) bool {
	return request.GetGets() != nil || request.GetScan() != nil || request.GetRead() != nil || request.GetPoll() != nil
}

// answer queues a frame from the node.
//
// A small read can have a large answer, so it does not bound the replies to stop reading requests. Past a hard cap, a
// read's answer is replaced by a refusal, which loses nothing. Dropping the stream instead would fail a client that is
// only slow. While all clients' replies together fill the node's budget, the cap for each is about one frame.
func (s *servedStream) answer(frame *api.ReplyFrame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		return
	}
	own, released := s.share.Unsent, refund{share: s.share}
	overfull := own.Used() >= backlogFactor*own.Limit() || s.unsent.Spent() && own.Used() >= min(own.Limit(), mergeBytes)
	now := s.requests.Now()
	for i, answered := range frame.Replies {
		request := s.pending[answered.Id]
		delete(s.pending, answered.Id)
		released.add(&request)
		s.waitingRoom.leave(request.seat, answered)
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
	own.Take(bytes)
	s.unsent.Take(bytes)
	released.flush()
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
	s.forget(merged)
	return merged.frame, nil
}

// forget stops counting a frame as unsent.
func (s *servedStream) forget(r reply) {
	s.share.Unsent.Give(r.bytes)
	s.unsent.Give(r.bytes)
}

// CloseSend makes Recv end with io.EOF once every request is answered.
func (s *servedStream) CloseSend() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finishing = true
	s.changed.Raise()
	return nil
}

// close gives back all that the stream holds of its connection's share.
func (s *servedStream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, waiting := range s.replies {
		s.forget(waiting)
	}
	now := s.requests.Now()
	for _, request := range s.pending {
		s.share.Release(request.ticket, request.cost)
		s.waitingRoom.leave(request.seat, nil)
		s.account.abandoned(&request.trace, now-request.arrived)
	}
	s.account.flush(0)
	s.share.Leave()
	s.pending, s.replies = nil, nil
}
