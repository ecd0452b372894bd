package loop

import (
	"context"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
)

// maxQueries bounds the queries that wait for the loop.
const maxQueries = 64

// Inbox is the way into a loop, from any goroutine. Each kind of event has a queue and a bound of its own, so no
// amount of one kind shuts out another.
type Inbox struct {
	wake     flow.Signal
	frames   *flow.Queue[peerFrame]
	refusals *flow.Queue[meta.NodeID]
	requests *flow.Queue[clientFrame]
	tasks    *flow.Queue[finishedTask]
	queries  chan func(*node.Node)
	records  chan adoption
	// backlog is a gate: its one unit is taken while the node is backlogged.
	backlog *flow.Budget
}

// adoption is a cluster record for the node, with a channel to close once the record is durable.
type adoption struct {
	record *wire.Cluster
	synced chan struct{}
}

// finishedTask is a coordinator task with its result.
type finishedTask struct {
	task   *node.CoordinatorTask
	result *api.Result
}

// peerFrame is a frame whose bytes count against its stream's budget.
type peerFrame struct {
	frame  *wire.Frame
	bytes  int64
	budget *flow.Budget
}

// clientFrame has no frame if it stands for the end of the stream.
type clientFrame struct {
	conn  node.ConnID
	frame *api.RequestFrame
}

// NewInbox makes an inbox, which keeps what it gets until a loop runs.
func NewInbox() *Inbox {
	wake := flow.NewSignal()
	return &Inbox{
		wake:     wake,
		frames:   flow.NewQueue[peerFrame](wake),
		refusals: flow.NewQueue[meta.NodeID](wake),
		requests: flow.NewQueue[clientFrame](wake),
		tasks:    flow.NewQueue[finishedTask](wake),
		queries:  make(chan func(*node.Node), maxQueries),
		records:  make(chan adoption, maxQueries),
		backlog:  flow.NewBudget(1),
	}
}

// AwaitRoom holds back a frame with entries, and so its stream, while the node's disk is far behind.
func (in *Inbox) AwaitRoom(ctx context.Context, frame *wire.Frame) error {
	if in.backlog.Spent() && slices.ContainsFunc(frame.Raft, func(m *wire.RaftMessage) bool { return len(m.Entries) > 0 }) {
		return in.backlog.Wait(ctx)
	}
	return nil
}

func (in *Inbox) setBacklogged(backlogged bool) {
	switch was := in.backlog.Spent(); {
	case backlogged && !was:
		in.backlog.Take(1)
	case was && !backlogged:
		in.backlog.Give(1)
	}
}

// Receive posts a peer's frame, which counts against the budget until the node has it.
func (in *Inbox) Receive(frame *wire.Frame, budget *flow.Budget) {
	bytes := int64(frame.SizeVT())
	budget.Take(bytes)
	in.frames.Push(peerFrame{frame: frame, bytes: bytes, budget: budget})
}

// Refused posts that a working connection to a peer broke and redialling failed.
func (in *Inbox) Refused(peer meta.NodeID) { in.refusals.Push(peer) }

// Serve posts a client's frame. The caller bounds the requests that it has posted and that are not yet answered.
func (in *Inbox) Serve(conn node.ConnID, frame *api.RequestFrame) {
	in.requests.Push(clientFrame{conn: conn, frame: frame})
}

// Disconnected posts that a client's stream has ended.
func (in *Inbox) Disconnected(conn node.ConnID) { in.requests.Push(clientFrame{conn: conn}) }

// Adopt hands the node a copy of the cluster record, and waits until it has synced that or a newer one.
func (in *Inbox) Adopt(ctx context.Context, record *wire.Cluster) error {
	synced := make(chan struct{})
	select {
	case in.records <- adoption{record: record, synced: synced}:
		in.wake.Raise()
	case <-ctx.Done():
	}
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Ask runs a brief query on the loop's goroutine, between two turns.
func Ask[T any](ctx context.Context, in *Inbox, query func(*node.Node) T) (T, error) {
	var none T
	answer := make(chan T, 1)
	select {
	case in.queries <- func(n *node.Node) { answer <- query(n) }:
		in.wake.Raise()
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
	select {
	case result := <-answer:
		return result, nil
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Do is Ask for a brief action with no result.
func Do(ctx context.Context, in *Inbox, action func(*node.Node)) error {
	_, err := Ask(ctx, in, func(n *node.Node) struct{} {
		action(n)
		return struct{}{}
	})
	return err
}

// Start is Do for an action that leaves work to the next turn, which it has begin at once.
func Start(ctx context.Context, in *Inbox, action func(*node.Node)) error {
	defer in.wake.Raise()
	return Do(ctx, in, action)
}

// deliver hands the node every event that waits. Refusals follow frames, so a dead peer's last words do not revive it.
func (in *Inbox) deliver(n *node.Node) {
	refusals := in.refusals.Drain()
	for _, received := range in.frames.Drain() {
		n.Receive(received.frame)
		received.budget.Give(received.bytes)
	}
	for _, peer := range refusals {
		n.Refused(peer)
	}
	for range len(in.records) {
		adopted := <-in.records
		n.Adopt(adopted.record, func() { close(adopted.synced) })
	}
	for _, finished := range in.tasks.Drain() {
		n.TaskFinished(finished.task, finished.result)
	}
	for _, request := range in.requests.Drain() {
		if request.frame == nil {
			n.Disconnected(request.conn)
		} else {
			n.Serve(request.conn, request.frame)
		}
	}
}

// answer runs the queries that wait.
func (in *Inbox) answer(n *node.Node) {
	for range len(in.queries) {
		(<-in.queries)(n)
	}
}
