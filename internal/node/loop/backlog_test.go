package loop

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/flow"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// slowEngine finishes no sync until it is let go.
type slowEngine struct {
	store.Engine
	letGo chan struct{}
}

type slowBatch struct {
	store.Batch
	letGo chan struct{}
}

func (e *slowEngine) NewBatch(size int) store.Batch {
	return slowBatch{e.Engine.NewBatch(size), e.letGo}
}

func (b slowBatch) Commit(sync bool) {
	if sync && b.letGo != nil {
		<-b.letGo
	}
	b.Batch.Commit(sync)
}

func TestASlowDiskUnderThousandsOfShardsHoldsTheirLeadersBack(t *testing.T) {
	const shards, entryBytes = 2000, 16 << 10
	synctest.Test(t, func(t *testing.T) {
		engine, nodes := &slowEngine{Engine: memdb.New()}, []meta.NodeID{1, 2}
		st := store.New(engine, 1)
		defer st.Close()
		node.Admit(st, &wire.Identity{Node: 1, Incarnation: 1},
			&wire.Cluster{Members: []*wire.Member{{Id: 1}, {Id: 2}}, Settings: &wire.Settings{FailureTimeoutMs: 400}}, nil)
		journal, appends := st.NewJournal(), make([]*wire.RaftMessage, shards)
		for i := range appends {
			state := shard.Founding(meta.FirstShard+meta.ShardID(i), nodes)
			state.Descriptor.Range = meta.Prefix(string([]byte{1 + byte(i>>7), byte(i & 127)}))
			own, leader := state.Descriptor.Voters[0], state.Descriptor.Voters[1]
			journal.PutFounding(store.Address{Shard: state.Descriptor.ID, Replica: own}, state.Proto())
			appends[i] = wire.MessageFrom(state.Descriptor.ID, raft.Message{
				Kind: raft.Append, From: raft.ID(leader), To: raft.ID(own), Term: 9, Index: shard.InitialPosition.Index, LogTerm: shard.InitialPosition.Term,
				Entries: []raft.Entry{{Index: shard.InitialPosition.Index + 1, Term: 9, Data: make([]byte, entryBytes)}},
			})
		}
		journal.Take().Commit(true)
		engine.letGo = make(chan struct{})

		limits, inbox := node.LimitsFor(64<<20), NewInbox()
		l := Open(st, node.Config{Limits: limits, Rand: rand.New(rand.NewPCG(1, 0))}, inbox, Outlets{
			Send: func(node.PeerFrame) {}, SetRecord: func(*wire.Cluster) {}, Run: func(*meta.CoordinatorTask, func(*api.Result)) {},
			Turned: func(time.Duration) {}, Synced: func(time.Duration) {},
		})
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		var taken atomic.Int64
		running.Go(func() { l.Run(ctx, zap.NewNop()) })
		running.Go(func() {
			for _, m := range appends {
				if frame := (&wire.Frame{From: 2, Incarnation: 1, Raft: []*wire.RaftMessage{m}}); inbox.AwaitRoom(ctx, frame) == nil {
					inbox.Receive(frame, flow.NewBudget(1))
					taken.Add(1)
					time.Sleep(time.Microsecond)
				}
			}
		})

		time.Sleep(100 * time.Millisecond)
		if got, room := int(taken.Load()), limits.NodeBacklogBytes/entryBytes; got < room*9/10 || got > room+1 {
			t.Errorf("%d entries were taken with no sync, and there is room for %d", got, room)
		}
		if err := inbox.AwaitRoom(ctx, &wire.Frame{Heartbeat: &wire.Heartbeat{}}); err != nil {
			t.Error(err)
		}
		close(engine.letGo)
		time.Sleep(100 * time.Millisecond)
		if got := taken.Load(); got != shards {
			t.Errorf("once the disk had caught up, %d of %d entries were taken", got, shards)
		}
		stop()
		running.Wait()
	})
}
