package node

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/requests"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

const (
	epoch       meta.Revision = 1_800_000_000_000_000
	testHistory               = time.Second
)

// rig hosts n1, which has the only replica of every shard. Its disk and jobs take no time.
type rig struct {
	*testing.T
	node    *Node
	store   *store.Store
	now     Time
	replies map[uint64]*api.Reply
	// sent numbers both requests and writes.
	sent uint64
	// mostReplies is the most that one turn has given.
	mostReplies int
	// everyTurn adds events to each turn.
	everyTurn func()
}

func newRig(t *testing.T, others ...*wire.Member) *rig { return foundRig(t, false, others) }

func newEtcdRig(t *testing.T) *rig { return foundRig(t, true, nil) }

func foundRig(t *testing.T, etcd bool, others []*wire.Member) *rig {
	st := store.New(memdb.New(), 1)
	Admit(st, &wire.Identity{Node: 1, Incarnation: 1}, &wire.Cluster{
		Etcd:     etcd,
		Members:  append([]*wire.Member{{Id: 1}}, others...),
		Settings: &wire.Settings{Replicas: 1, FailureTimeoutMs: 400, ShardBytes: 1 << 30, HistoryMs: testHistory.Milliseconds()},
	}, []meta.NodeID{1})
	r := &rig{T: t, store: st, now: Time{Wall: meta.Time(epoch)}, replies: make(map[uint64]*api.Reply), everyTurn: func() {}}
	r.node = Open(st, Config{Limits: LimitsFor(64 << 20), Rand: rand.New(rand.NewPCG(1, 0))}, r.now)
	r.turn(func() {})
	t.Cleanup(func() {
		if err := st.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// turn runs one, and those that its batch and jobs lead to.
func (r *rig) turn(events func()) {
	r.node.BeginTurn(r.now)
	events()
	r.everyTurn()
	out := r.node.EndTurn()
	before := len(r.replies)
	for _, frame := range out.Replies {
		for _, reply := range frame.Frame.Replies {
			r.replies[reply.Id] = reply
		}
	}
	r.mostReplies = max(r.mostReplies, len(r.replies)-before)
	if out.Batch == nil && len(out.Jobs) == 0 {
		return
	}
	jobs := slices.Clone(out.Jobs)
	r.turn(func() {
		if out.Batch != nil {
			out.Batch.Commit(true)
			r.node.Synced()
		}
		for _, job := range jobs {
			job.Run()
			r.node.Finished(job)
		}
	})
}

func (r *rig) wait(d time.Duration) {
	step := r.node.TickInterval()
	for range d / step {
		r.now = Time{Wall: r.now.Wall.Add(step), Elapsed: r.now.Elapsed + step}
		r.turn(r.node.Tick)
	}
}

func (r *rig) holder(key string) *replica { return r.node.index.byRange.Find(key) }

// call sends requests in one frame to the shard that holds a key, and gives the last one's reply.
func (r *rig) call(key string, requests ...*api.Request) *api.Reply {
	r.Helper()
	for _, request := range requests {
		r.sent++
		request.Id, request.Shard = r.sent, uint64(r.holder(key).Shard)
	}
	r.turn(func() { r.node.Serve(1, &api.RequestFrame{Requests: requests}) })
	for range 2 * longTimeoutTicks {
		if reply := r.replies[r.sent]; reply != nil {
			return reply
		}
		r.wait(r.node.TickInterval())
	}
	r.Fatalf("%v got no answer", requests)
	return nil
}

// push sends a get from a client that says it has observed a revision, and does not wait for the answer.
func (r *rig) push(observed meta.Revision) {
	r.sent++
	request := requests.Gets([]byte("a"))
	request.Id, request.Shard = r.sent, uint64(r.holder("a").Shard)
	r.turn(func() {
		r.node.Serve(1, &api.RequestFrame{Observed: int64(observed), Requests: []*api.Request{request}})
	})
}

func (r *rig) do(key string, request *api.Request) *api.Reply {
	r.Helper()
	reply := r.call(key, request)
	if reply.Refusal != nil {
		r.Fatalf("%v was refused: %v", request, reply.Refusal)
	}
	return reply
}

func (r *rig) put(key, value string) (revision int64) {
	r.Helper()
	write := &api.Write{Sequence: r.sent + 1, FirstSentUptime: int64(r.node.Uptime()), Key: []byte(key), Value: []byte(value)}
	return r.do(key, requests.Writes(write)).Results[0].Revision
}
