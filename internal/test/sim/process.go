package sim

import (
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/store"
)

// maxInbox stands for the socket buffers of a paused process. Peers' frames beyond it are lost.
const maxInbox = 200

// process is one life of a node, from a start to a crash. It does for the Node what package loop does in production.
type process struct {
	*machine
	node    *node.Node
	engine  *observedEngine
	store   *store.Store
	record  *wire.Cluster
	started time.Duration
	// applied is the last index that the outage checker has seen each shard apply under a leader here.
	applied map[meta.ShardID]raft.Index

	// inbox is the events for the next turn.
	inbox   []func()
	tickDue bool
	// stuck is the frames that wait on each peer's stream for the node's backlog to fall.
	stuck []*wire.Frame
	// batches have been handed over and not yet committed; writing says that the writer is busy.
	batches []store.Batch
	writing bool

	// links is indexed by ConnID, from 1.
	links   []*link
	answers answerChecker
	pins    *pinHolder
	// coordinator is the router that runs the node's coordinator tasks.
	coordinator *client

	// frozen is what fell due during a pause.
	frozen        []func()
	paused, ended bool
}

func openProcess(m *machine, engine *observedEngine, st *store.Store) *process {
	p := &process{
		machine: m, engine: engine, store: st, record: st.Cluster(), started: m.now,
		applied: map[meta.ShardID]raft.Index{}, answers: answerChecker{}, pins: m.observer.pins.newHolder(m.world),
	}
	p.coordinator = m.newCoordinator(p)
	engine.asked = p.answers
	m.observer.clocks.started()
	p.node = node.Open(st, node.Config{Limits: m.limits, Rand: m.fork(), Space: m.space(), Observe: p.observe}, p.time())
	for view := range p.node.Replicas() {
		if !m.tampered {
			m.observer.raft.loaded(view.Address.Shard, view.Raft)
		}
	}
	p.turn()
	p.tickLater()
	p.measureDisk()
	return p
}

func (p *process) observe(id meta.ShardID, replica meta.ReplicaID, ready raft.Ready, status raft.Status) {
	if !p.tampered {
		p.observer.raft.observe(id, replica, ready, status)
	}
	p.observer.replicaStopped = p.observer.replicaStopped || status.Stopped
	if status.Stopped && !p.tail.ever && !p.tampered {
		failf("shard %d has stopped on %v, whose disk has lost nothing", id, p.id)
	}
	for _, entry := range ready.Entries {
		p.observer.logged(p.machine, id, entry, status.Role == raft.Leader)
	}
}

func (p *process) time() node.Time { return node.Time{Wall: p.wall(), Elapsed: p.now - p.started} }

// later schedules an action of the process. A pause puts the action off, and a crash cancels it.
func (p *process) later(delay time.Duration, action func()) {
	p.after(delay, func() {
		switch {
		case p.ended:
		case p.paused:
			p.frozen = append(p.frozen, action)
		default:
			action()
		}
	})
}

func (p *process) resume() {
	if p.paused && !p.ended {
		p.logf("%v resumes", p.id)
	}
	for _, action := range p.frozen {
		p.later(p.upTo(ms), action)
	}
	p.paused = false
	p.frozen = nil
}

func (p *process) end() {
	p.ended = true
	p.coordinator.die()
	p.store.Evict()
	for _, l := range p.links {
		l.breakAfter(p.upTo(pick(p.world, 5*ms, 2*time.Second)))
	}
}

// post has an event handled in the next turn, which lags a little so that events gather.
func (p *process) post(event func()) {
	p.inbox = append(p.inbox, event)
	if len(p.inbox) == 1 {
		p.later(p.upTo(p.faults.Job/4), p.turn)
	}
}

// turn runs one turn of the node, checks it, and carries out its output.
func (p *process) turn() {
	p.node.BeginTurn(p.time())
	for _, event := range p.inbox {
		event()
	}
	p.inbox = p.inbox[:0]
	out := p.node.EndTurn()
	p.pins.setTime(p.believedTime())
	p.checkClock()
	if p.observer.expiry.inOutage {
		p.noteCommits()
	}
	if p.node.Stats().Checks.Differed > 0 && !p.tampered {
		failf("%v has found replicas that differ: %v", p.id, out.Notes)
	}

	if out.TooOld != nil {
		failf("%v stops: %v", p.id, out.TooOld)
	}
	for _, note := range out.Notes {
		p.logf("%v notes, of shard %d: %s", p.id, note.Shard, note.Text)
		if note.Shard != 0 {
			p.observer.turningPoint(p.machine)
		}
	}
	for _, frame := range out.Frames {
		p.send(p.id, frame)
	}
	for _, reply := range out.Replies {
		p.answers.answered(p.id, reply)
		p.links[reply.Conn-1].reply(reply.Frame)
	}
	for _, job := range out.Jobs {
		p.startJob(job)
	}
	for _, task := range out.CoordinatorTasks {
		p.runCoordinatorTask(task)
	}
	if out.Batch != nil {
		p.write(out.Batch)
	}
	p.noteRecovery()
	if out.Cluster != nil {
		p.adopt(out.Cluster)
	}
	if stuck := p.stuck; len(stuck) > 0 && !p.node.Backlogged() {
		p.stuck = nil
		for _, frame := range stuck {
			p.receive(frame)
		}
	}
}

// runCoordinatorTask hands a step of two-phase commit to the node's router, and reports the result in a later turn.
func (p *process) runCoordinatorTask(task *node.CoordinatorTask) {
	p.observer.taskStarted(task.CoordinatorTask)
	call := &router.Call{Op: &router.CoordinateOp{Task: task.CoordinatorTask}}
	p.later(p.upTo(p.faults.Job/4), func() {
		p.coordinator.submit(call, 0, func() { p.post(func() { p.node.TaskFinished(task, call.Answer()) }) })
	})
}

// adopt tells the clients of the members, and stops a node that finds itself retired.
func (p *process) adopt(record *wire.Cluster) {
	p.learnt(record)
	p.record = record
	for _, l := range p.links {
		if !l.broken {
			p.greet(l)
		}
	}
	if record.Members[p.id-1].State == wire.Member_RETIRED {
		p.later(p.upTo(10*ms), p.stopForGood)
	}
}

func (p *process) greet(l *link) {
	frame := p.node.Greeting()
	for _, member := range p.record.Members {
		frame.Nodes = append(frame.Nodes, &api.NodeAddress{Id: member.Id, Retired: member.State == wire.Member_RETIRED})
	}
	l.reply(frame)
}

func (p *process) gauge() { p.post(func() { p.node.SetSpace(p.space()) }) }

func (p *process) measureDisk() {
	p.gauge()
	p.later(time.Second, p.measureDisk)
}

func (p *process) tickLater() {
	interval := p.node.TickInterval()
	p.later(p.between(interval-ms, interval+ms), func() {
		if !p.tickDue {
			p.tickDue = true
			p.post(p.tick)
		}
		p.tickLater()
	})
}

func (p *process) tick() {
	p.tickDue = false
	p.node.Tick()
}

func (p *process) receive(frame *wire.Frame) {
	if p.paused && len(p.inbox) >= maxInbox {
		return
	}
	if p.holdsBack(frame) {
		p.stats[FramesHeldBack]++
		if len(p.stuck) < maxInbox {
			p.stuck = append(p.stuck, frame)
		}
		return
	}
	p.post(func() {
		if p.tracing() && !p.observer.idleTraffic(frame) {
			p.logf("%v hears from n%d: %s", p.id, frame.From, describeFrame(frame))
		}
		p.node.Receive(frame)
	})
}

// holdsBack stops a peer's log traffic at a frame with entries, as a server does while its node is backlogged.
func (p *process) holdsBack(frame *wire.Frame) bool {
	if frame.Heartbeat != nil || frame.Cluster != nil || len(frame.SnapshotParts) > 0 {
		return false
	}
	return slices.ContainsFunc(p.stuck, func(ahead *wire.Frame) bool { return ahead.From == frame.From }) ||
		p.node.Backlogged() && slices.ContainsFunc(frame.Raft, func(m *wire.RaftMessage) bool { return len(m.Entries) > 0 })
}

func (p *process) accept(l *link) {
	p.links = append(p.links, l)
	conn := node.ConnID(len(p.links))
	l.serve = func(frame *api.RequestFrame) {
		p.post(func() {
			if p.tracing() {
				p.logf("%v is asked on link %d: %s", p.id, conn, describeProto(frame))
			}
			p.answers.asked(conn, frame)
			p.pins.asked(l.client, frame, p.believedTime())
			p.node.Serve(conn, frame)
		})
	}
	l.ended = func() { p.post(func() { p.node.Disconnected(conn) }) }
	p.post(func() { p.greet(l) })
}
