// Package host drives one real Node synchronously, for tests that need the core but neither the simulator nor sockets.
//
// The node is a whole cluster of one, on a store in memory. Its syncs and jobs take no time, and its clock moves only
// when the test ticks. The fuzz tests of the requests that a node serves are in this package too.
package host

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

const (
	// rawConn carries the frames that the test passes to Serve, whatever is in them.
	rawConn node.ConnID = iota + 1
	// routerConn carries the frames of a real router, which runs the node's coordinator tasks and the calls passed to Do.
	routerConn
)

const (
	// Epoch is the time at which the node starts.
	Epoch meta.Revision = 1_800_000_000_000_000
	// Timeout bounds, in the node's time, each wait for an answer. It is well above the longest wait of a long poll.
	Timeout = time.Minute
)

// Host runs a node and a router on the test's goroutine.
type Host struct {
	*testing.T
	// Node is replaced by Restart.
	Node *node.Node
	// Now is the node's time.
	Now node.Time
	// MostReplyBytes is the most that one turn has sent in reply to the frames passed to Serve.
	MostReplyBytes int

	store  *store.Store
	router *router.Dispatcher
	// due holds the events of the next turn.
	due []func()
	// lastID is the id of the last request passed to Serve, and unanswered holds those requests until their replies come.
	lastID     uint64
	unanswered map[uint64]*api.Request
}

// New founds a cluster of one node, whose shards stay put and keep five seconds of history.
func New(t *testing.T) *Host { return found(t, false) }

// NewEtcd is New for an etcd cluster.
func NewEtcd(t *testing.T) *Host { return found(t, true) }

func found(t *testing.T, etcd bool) *Host {
	h := &Host{T: t, store: store.New(memdb.New(), 1), Now: node.Time{Wall: meta.Time(Epoch)}, unanswered: map[uint64]*api.Request{}}
	t.Cleanup(func() {
		h.Node.Close()
		if err := h.store.Close(); err != nil && !t.Failed() {
			t.Error(err)
		}
	})
	settings := config.DefaultSettings()
	settings.Replicas = 1
	settings.Balance = false
	settings.FailureTimeoutMs = 2000
	settings.HistoryMs = 5000
	settings.HistoryMaxMs = new(int64(0))
	cluster := &wire.Cluster{Members: []*wire.Member{{Id: 1}}, Settings: settings, Etcd: etcd}
	node.Admit(h.store, &wire.Identity{Node: 1}, cluster, []meta.NodeID{1})
	h.open()
	return h
}

// Restart closes the node and opens it on the same store, so that it applies its log again.
func (h *Host) Restart() {
	h.Node.Close()
	h.open()
}

func (h *Host) open() {
	identity := h.store.Identity()
	identity.Incarnation++
	h.store.SaveIdentity(identity)
	random := rand.New(rand.NewPCG(identity.Incarnation, 0))
	h.Node = node.Open(h.store, node.Config{Limits: node.LimitsFor(64 << 20), Rand: random}, h.Now)
	h.router = router.New(random)
	h.router.AddNode(1)
	h.Turn(func() {})
}

// Turn runs a turn with one event, and then the turns that follow from it until the node is at rest.
func (h *Host) Turn(event func()) {
	h.due = append(h.due, event)
	for turns := 0; len(h.due) > 0; turns++ {
		if turns == 10_000 {
			h.Fatal("the node never comes to rest")
		}
		events := h.due
		h.due = nil
		h.Node.BeginTurn(h.Now)
		h.router.Tick(h.Now.Elapsed)
		for _, event := range events {
			event()
		}
		h.dispatch(h.Node.EndTurn())
	}
}

// dispatch carries out a turn's output at once, and queues the completions as events of the next turn.
func (h *Host) dispatch(out node.Output) {
	if out.Batch != nil {
		out.Batch.Commit(true)
		h.due = append(h.due, h.Node.Synced)
	}
	for _, job := range out.Jobs {
		job.Run()
		h.due = append(h.due, func() { h.Node.Finished(job) })
	}
	for _, task := range out.CoordinatorTasks {
		h.router.Submit(&router.Call{Op: &router.CoordinateOp{Task: task.CoordinatorTask}, Done: func(call *router.Call) {
			h.due = append(h.due, func() { h.Node.TaskFinished(task, call.Answer()) })
		}})
	}
	bytes := 0
	for _, reply := range out.Replies {
		if reply.Conn == routerConn {
			h.router.Receive(1, reply.Frame)
		} else {
			bytes += reply.Frame.SizeVT()
			h.receive(reply.Frame)
		}
	}
	h.MostReplyBytes = max(h.MostReplyBytes, bytes)
	h.router.Woken()
	for frame := h.router.Take(1); frame != nil; frame = h.router.Take(1) {
		sent := frame
		h.due = append(h.due, func() { h.Node.Serve(routerConn, sent) })
	}
	h.router.Finished().Notify()
}

// receive fails the test unless each reply is the first to a request that was passed to Serve.
func (h *Host) receive(frame *api.ReplyFrame) {
	for _, reply := range frame.Replies {
		if h.unanswered[reply.Id] == nil {
			h.Fatalf("{%v} answers nothing that waits", reply)
		}
		delete(h.unanswered, reply.Id)
	}
}

// Serve numbers a frame's requests and hands them to the node. It does not wait for the replies.
func (h *Host) Serve(frame *api.RequestFrame) {
	for _, request := range frame.Requests {
		h.lastID++
		request.Id = h.lastID
		h.unanswered[request.Id] = request
	}
	h.Turn(func() { h.Node.Serve(rawConn, frame) })
}

// Tick advances the clock by one tick interval, and ticks the node.
func (h *Host) Tick() {
	step := h.Node.TickInterval()
	h.Now = node.Time{Wall: h.Now.Wall.Add(step), Elapsed: h.Now.Elapsed + step}
	h.Turn(h.Node.Tick)
}

// Await ticks until a condition holds, and reports whether it came to hold within Timeout.
func (h *Host) Await(holds func() bool) bool {
	for deadline := h.Now.Elapsed + Timeout; !holds() && h.Now.Elapsed < deadline; {
		h.Tick()
	}
	return holds()
}

// AwaitAnswers ticks until every request that was passed to Serve has its reply.
func (h *Host) AwaitAnswers() {
	h.Helper()
	if !h.Await(func() bool { return len(h.unanswered) == 0 }) {
		h.Fatalf("never answered: %v", h.unanswered)
	}
}

// Do makes a call through the router. The call must succeed.
func (h *Host) Do(call *router.Call) *api.Result {
	h.Helper()
	done := false
	call.Done = func(*router.Call) { done = true }
	h.Turn(func() { h.router.Submit(call) })
	if !h.Await(func() bool { return done }) || call.Err != nil {
		h.Fatalf("a call of %T%+v: done is %v, with %v", call.Op, call.Op, done, call.Err)
	}
	return call.Answer()
}

// ShardOf returns the id of the shard that holds a key.
func (h *Host) ShardOf(key string) uint64 { return h.Node.Shards(key, 1)[0].Route.Shard.Id }
