// Package loop gives the deterministic core its goroutines and its clock.
//
//	Inbox ──> loop ──> Outlets
//	          │  ^
//	          v  │
//	     disk, workers
//
// One goroutine owns the node. It waits for nothing but its next event: never for the disk, a worker or the network.
// loop.go has that goroutine and inbox.go the way into it; disk.go, workers.go and notes.go do what would block it, and
// disk_gauge.go feeds it readings of free space.
package loop

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// Outlets take what a turn yields. They run on the loop's goroutine and must not block.
type Outlets struct {
	Send      func(node.PeerFrame)
	Reply     func(node.ClientFrame)
	SetRecord func(*wire.Cluster)
	// Run starts a coordinator task, and has done called with its result, from any goroutine.
	Run func(task *meta.CoordinatorTask, done func(*api.Result))
	// TooOld has the node stopped, since it cannot apply a committed entry.
	TooOld func(error)
	// Turned and Synced are told how long each turn and each sync took. Synced runs on the disk's goroutine.
	Turned, Synced func(time.Duration)
}

// Loop runs one node.
type Loop struct {
	node    *node.Node
	store   *store.Store
	started time.Time
	inbox   *Inbox
	outlets Outlets

	disk    *disk
	workers *workers
	notes   *noteLogger
	ticker  *time.Timer
	tickDue atomic.Bool
	// interval is what the ticker was last set to.
	interval time.Duration
}

// Open loads the node in a member's store. The caller must then call Run.
func Open(st *store.Store, cfg node.Config, inbox *Inbox, outlets Outlets) *Loop {
	time.Sleep(node.OpenWait(st, meta.TimeOf(time.Now())))
	l := &Loop{store: st, started: time.Now(), inbox: inbox, outlets: outlets}
	l.node = node.Open(st, cfg, l.now())
	return l
}

// Run takes turns until ctx ends. It then lets the disk and the workers finish, and closes the node.
func (l *Loop) Run(ctx context.Context, log *zap.Logger) {
	l.disk = startDisk(l.store.Syncs(), l.inbox.wake, l.outlets.Synced)
	l.workers = startWorkers(l.inbox.wake)
	l.notes = startNoteLogger(log)
	l.interval = l.node.TickInterval()
	l.ticker = time.AfterFunc(l.interval, func() {
		l.tickDue.Store(true)
		l.inbox.wake.Raise()
	})
	context.AfterFunc(ctx, l.inbox.wake.Raise)

	l.node.BeginTurn(l.now())
	l.dispatch(l.node.EndTurn())
	for ctx.Err() == nil {
		<-l.inbox.wake
		began := l.now()
		l.turn(began)
		l.inbox.setBacklogged(l.node.Backlogged())
		l.inbox.answer(l.node)
		l.outlets.Turned(time.Since(l.started) - began.Elapsed)
	}

	l.ticker.Stop()
	l.disk.stop()
	l.workers.stop()
	l.notes.stop()
	l.node.Close()
}

func (l *Loop) now() node.Time {
	now := time.Now()
	return node.Time{Wall: meta.TimeOf(now), Elapsed: now.Sub(l.started)}
}

// turn gives the node all that waits. It ticks last, so that a heartbeat which has arrived counts before its absence does.
func (l *Loop) turn(now node.Time) {
	l.node.BeginTurn(now)
	for range l.disk.synced.Swap(0) {
		l.node.Synced()
	}
	for _, job := range l.workers.finished.Drain() {
		l.node.Finished(job)
	}
	l.inbox.deliver(l.node)
	if l.tickDue.Swap(false) {
		l.node.Tick()
		l.ticker.Reset(untilTick(l.interval))
	}
	l.dispatch(l.node.EndTurn())
}

// dispatch hands each part of a turn's output to the goroutine or outlet that carries it out.
func (l *Loop) dispatch(out node.Output) {
	if out.Cluster != nil {
		l.outlets.SetRecord(out.Cluster)
		if interval := l.node.TickInterval(); interval != l.interval {
			l.interval = interval
			l.ticker.Reset(interval)
		}
	}
	if out.TooOld != nil {
		l.outlets.TooOld(out.TooOld)
	}
	if out.Batch != nil {
		l.disk.batches.Push(out.Batch)
	}
	for _, frame := range out.Frames {
		frame.Frame.Syncs = l.disk.syncs.Load()
		l.outlets.Send(frame)
	}
	l.workers.assign(out.Jobs)
	for _, reply := range out.Replies {
		l.outlets.Reply(reply)
	}
	for _, task := range out.CoordinatorTasks {
		l.outlets.Run(task.CoordinatorTask, func(result *api.Result) { l.inbox.tasks.Push(finishedTask{task, result}) })
	}
	for _, note := range out.Notes {
		l.notes.add(note)
	}
}

// untilTick aims at a multiple of the interval on the wall clock. All nodes then send their heartbeats together, and an
// idle one wakes once for its own and all its peers'. The ticks missed in a pause never bunch up.
func untilTick(interval time.Duration) time.Duration {
	now := time.Now()
	return now.Add(interval).Round(interval).Sub(now)
}
