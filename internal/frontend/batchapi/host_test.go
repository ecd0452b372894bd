package batchapi

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/config"
	"github.com/shardd/shardd/internal/frontend/auth"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

const (
	// strangerConn sends whatever it likes. A real router is on routerConn, for errands and for a client that behaves.
	strangerConn node.ConnID = iota + 1
	routerConn

	epoch meta.Revision = 1_800_000_000_000_000
	// hostPatience is well above the longest that a poll may wait.
	hostPatience = time.Minute
)

// host runs the core of a cluster of one node, on one goroutine. Its disk and jobs take no time.
type host struct {
	*testing.T
	store  *store.Store
	node   *node.Node
	router *router.Dispatcher
	now    node.Time
	// due is the events of the next turn.
	due []func()

	lastID     uint64
	unanswered map[uint64]*api.Request
	// mostBytes is the most that one turn has given the stranger.
	mostBytes int
}

func newHost(t *testing.T) *host {
	h := &host{T: t, store: store.New(memdb.New(), 1), now: node.Time{Wall: meta.Time(epoch)}, unanswered: map[uint64]*api.Request{}}
	t.Cleanup(func() {
		h.node.Close()
		if err := h.store.Close(); err != nil && !t.Failed() {
			t.Error(err)
		}
	})
	cluster := &wire.Cluster{Members: []*wire.Member{{Id: 1}}, Settings: config.DefaultSettings()}
	s := cluster.Settings
	s.Replicas, s.Balance, s.FailureTimeoutMs, s.HistoryMs = 1, false, 2000, 5000
	node.Admit(h.store, &wire.Identity{Node: 1}, cluster, []meta.NodeID{1})
	h.open()
	return h
}

// open is also a restart, which applies the log again.
func (h *host) open() {
	identity := h.store.Identity()
	identity.Incarnation++
	h.store.SaveIdentity(identity)
	random := rand.New(rand.NewPCG(identity.Incarnation, 0))
	h.node = node.Open(h.store, node.Config{Limits: node.LimitsFor(64 << 20), Rand: random}, h.now)
	h.router = router.New(random)
	h.router.AddNode(1)
	h.turn(func() {})
}

// turn runs one, and those that it leads to.
func (h *host) turn(event func()) {
	h.due = append(h.due, event)
	for turns := 0; len(h.due) > 0; turns++ {
		if turns == 10_000 {
			h.Fatal("the node never comes to rest")
		}
		events := h.due
		h.due = nil
		h.node.BeginTurn(h.now)
		h.router.Tick(h.now.Elapsed)
		for _, event := range events {
			event()
		}
		h.dispatch(h.node.EndTurn())
	}
}

func (h *host) dispatch(out node.Output) {
	if out.Batch != nil {
		out.Batch.Commit(true)
		h.due = append(h.due, h.node.Synced)
	}
	for _, job := range out.Jobs {
		job.Run()
		h.due = append(h.due, func() { h.node.Finished(job) })
	}
	for _, errand := range out.CoordinatorTasks {
		h.router.Submit(&router.Call{Kind: router.Coordinate, Task: errand.CoordinatorTask, Done: func(call *router.Call) {
			h.due = append(h.due, func() { h.node.TaskFinished(errand, call.Result) })
		}})
	}
	bytes := 0
	for _, reply := range out.Replies {
		if reply.Conn == routerConn {
			h.router.Receive(1, reply.Frame)
		} else {
			bytes += reply.Frame.SizeVT()
			h.hear(reply.Frame)
		}
	}
	h.mostBytes = max(h.mostBytes, bytes)
	h.router.Woken()
	for frame := h.router.Take(1); frame != nil; frame = h.router.Take(1) {
		sent := frame
		h.due = append(h.due, func() { h.node.Serve(routerConn, sent) })
	}
	h.router.Finished().Notify()
}

func (h *host) hear(frame *api.ReplyFrame) {
	for _, reply := range frame.Replies {
		if h.unanswered[reply.Id] == nil {
			h.Fatalf("{%v} answers nothing that waits", reply)
		}
		delete(h.unanswered, reply.Id)
	}
}

// serve passes on what a client's session would admit.
func (h *host) serve(frame *api.RequestFrame) {
	frame.Requests = slices.DeleteFunc(frame.Requests, auth.OnlyForNodes)
	for _, request := range frame.Requests {
		h.lastID++
		request.Id, h.unanswered[h.lastID] = h.lastID, request
	}
	h.turn(func() { h.node.Serve(strangerConn, frame) })
}

func (h *host) tick() {
	step := h.node.TickInterval()
	h.now = node.Time{Wall: h.now.Wall.Add(step), Elapsed: h.now.Elapsed + step}
	h.turn(h.node.Tick)
}

func (h *host) await(holds func() bool) bool {
	for deadline := h.now.Elapsed + hostPatience; !holds() && h.now.Elapsed < deadline; {
		h.tick()
	}
	return holds()
}

func (h *host) awaitAnswers() {
	h.Helper()
	if !h.await(func() bool { return len(h.unanswered) == 0 }) {
		h.Fatalf("never answered: %v", h.unanswered)
	}
}

// do makes a call that must succeed.
func (h *host) do(call *router.Call) *api.Result {
	h.Helper()
	done := false
	call.Done = func(*router.Call) { done = true }
	h.turn(func() { h.router.Submit(call) })
	if !h.await(func() bool { return done }) || call.Err != nil {
		h.Fatalf("a call of kind %d on %q: done is %v, with %v", call.Kind, call.Key, done, call.Err)
	}
	return call.Result
}

func (h *host) shardOf(key string) uint64 { return h.node.Shards(key, 1)[0].Route.Shard.Id }
