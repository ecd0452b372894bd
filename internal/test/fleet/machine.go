package fleet

import (
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// epoch is the wall time at which a run starts.
const epoch meta.Revision = 1_700_000_000_000_000

// machine hosts one node.
type machine struct {
	id    meta.NodeID
	store *store.Store
	// node is nil unless the machine is running.
	node     *node.Node
	nextTick time.Duration
	// present is for this step's turn, while next gathers.
	present, next inbox
}

type inbox struct {
	frames   []*wire.Frame
	requests []*api.Request
	jobs     []*node.Job
	batch    store.Batch
	// opened asks for the turn that must follow node.Open.
	opened bool
}

func newMachine(id meta.NodeID) *machine { return &machine{id: id, store: store.New(memdb.New(), 0)} }

func timeAt(now time.Duration) node.Time {
	return node.Time{Wall: meta.Time(epoch).Add(now), Elapsed: now}
}

func (m *machine) start(now time.Duration, cfg node.Config) {
	m.node = node.Open(m.store, cfg, timeAt(now))
	m.nextTick = now + time.Duration(cfg.Rand.Int64N(int64(m.node.TickInterval())))
	m.next.opened = true
}

func (m *machine) stop() { m.node = nil }

// arrive reuses the slices of the last step's inbox for the next one's.
func (m *machine) arrive() {
	done := m.present
	clear(done.frames)
	clear(done.jobs)
	m.present = m.next
	m.next = inbox{frames: done.frames[:0], jobs: done.jobs[:0]}
}

func (m *machine) due(now time.Duration) bool {
	in := &m.present
	return m.node != nil && (now >= m.nextTick || len(in.frames)+len(in.requests)+len(in.jobs) > 0 || in.batch != nil || in.opened)
}

func (m *machine) turn(now time.Duration) node.Output {
	n, in := m.node, &m.present
	n.BeginTurn(timeAt(now))
	if in.batch != nil {
		in.batch.Commit(true)
		n.Synced()
	}
	for _, job := range in.jobs {
		n.Finished(job)
	}
	for _, frame := range in.frames {
		n.Receive(frame)
	}
	if in.requests != nil {
		n.Serve(1, &api.RequestFrame{Requests: in.requests})
	}
	if now >= m.nextTick {
		m.nextTick += n.TickInterval()
		n.Tick()
	}
	return n.EndTurn()
}
