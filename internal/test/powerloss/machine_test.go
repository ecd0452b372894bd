package powerloss

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/bootstrap"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/node/loop"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/router"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

// machine is a node's disk, and whatever runs on it.
type machine struct {
	id      meta.NodeID
	disk    *vfs.MemFS
	process atomic.Pointer[process]
	// syncsClaimed is the highest count of syncs that the node has told a peer.
	syncsClaimed atomic.Uint64
}

// process is one run of a node.
type process struct {
	cluster *cluster
	machine *machine
	disk    *vfs.MemFS
	inbox   *loop.Inbox
	streams sync.Map // node.ConnID to *caller

	// fault, if set, sees each operation on the disk before it is done.
	fault atomic.Pointer[errorfs.InjectorFunc]
	// life ends when the node leaves the network. It may carry on for a while, unheard, on a disk that nobody keeps.
	life context.Context
	end  context.CancelCauseFunc
	// hung says that the node has called Fatal, where a real process would be gone.
	hung    atomic.Bool
	serving atomic.Bool
	// gone ends when the node has closed, or hangs.
	gone     context.Context
	markGone context.CancelFunc
}

// start does not wait for the node to open.
func (c *cluster) start(m *machine, fault errorfs.InjectorFunc) {
	p := &process{cluster: c, machine: m, disk: m.disk, inbox: loop.NewInbox()}
	p.life, p.end = context.WithCancelCause(context.Background())
	p.gone, p.markGone = context.WithCancel(context.Background())
	if fault != nil {
		p.fault.Store(&fault)
	}
	m.process.Store(p)
	go func() {
		defer p.markGone()
		p.end(p.run())
	}()
}

func (p *process) run() error {
	log := zap.NewNop().WithOptions(zap.WithFatalHook(p))
	engine, err := pebbledb.Open("data", pebbledb.Options{Memory: 1, Logger: log, FS: errorfs.Wrap(p.disk, errorfs.InjectorFunc(p.inject))})
	if err != nil {
		return err
	}
	st := store.New(engine, 1)
	defer st.Close()
	if claimed := p.machine.syncsClaimed.Load(); st.Syncs() < claimed {
		return fmt.Errorf("the node has told its peers of %d syncs, and its disk holds %d", claimed, st.Syncs())
	}
	identity, err := bootstrap.Identify(st, "")
	if err != nil {
		return err
	}
	if identity.Node == 0 {
		identity.Node = uint32(p.machine.id)
		identity.ClusterId = "test"
		node.Admit(st, identity, p.cluster.record(), p.cluster.ids())
	}
	coordinator := p.cluster.newCaller(p.life)
	run := func(task *meta.CoordinatorTask, done func(*api.Result)) {
		coordinator.submit(&router.Call{Op: &router.CoordinateOp{Task: task}, Done: func(call *router.Call) { done(call.Answer()) }})
	}
	core := loop.Open(st, node.Config{Limits: p.cluster.limits, Rand: newRandom()}, p.inbox,
		loop.Outlets{
			Send: p.send, Reply: p.reply, Run: run,
			SetRecord: func(*wire.Cluster) {}, Turned: func(time.Duration) {}, Synced: func(time.Duration) {},
		})
	p.serving.Store(true)
	core.Run(p.life, log)
	return nil
}

func (p *process) inject(op errorfs.Op) error {
	if p.hung.Load() {
		select {}
	}
	if fault := p.fault.Load(); fault != nil {
		return (*fault)(op)
	}
	return nil
}

// OnWrite is the logger's Fatal.
func (p *process) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	p.end(fmt.Errorf("%s: %v", entry.Message, fields[0].Interface))
	p.hung.Store(true)
	p.markGone()
	select {}
}

func (p *process) up() bool { return p.serving.Load() && p.life.Err() == nil }

func (p *process) send(out node.PeerFrame) {
	if to := p.cluster.machines[out.To-1].process.Load(); p.up() && to != nil && to.up() {
		p.machine.syncsClaimed.Store(out.Frame.Syncs)
		frame := &wire.Frame{}
		if err := frame.UnmarshalVTUnsafe(wire.Encode(out.Frame)); err != nil {
			panic(err)
		}
		to.inbox.Receive(frame, flow.NewBudget(1))
	}
}

func (p *process) reply(out node.ClientFrame) {
	if to, open := p.streams.Load(out.Conn); open && p.up() {
		to.(*caller).receive(p, out.Frame)
	}
}

// cutPower takes machines off the network, and only then decides what their disks keep. In the other order they could
// acknowledge what was written in between.
func cutPower(machines ...*machine) {
	for _, m := range machines {
		m.process.Load().end(nil)
	}
	for _, m := range machines {
		kept := []int{0, 0, 50, 90, 100}[rand.IntN(5)]
		m.disk = m.process.Load().disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: newRandom()})
	}
}

func newRandom() *rand.Rand { return rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())) }
