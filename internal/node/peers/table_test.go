package peers

import (
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/hlc"
	"github.com/shardd/shardd/internal/node/quota"
	"github.com/shardd/shardd/internal/node/turn"
	"github.com/shardd/shardd/internal/wire"
)

// pair is the table of n1, which shares a shard with n2.
func pair() (*Table, *Peer) {
	cluster := &wire.Cluster{Members: []*wire.Member{{Id: 1}, {Id: 2}}, Settings: &wire.Settings{FailureTimeoutMs: 400}}
	table := New(cluster, hlc.New(0, nil, hlc.Reading{}), turn.NewOutbox(1, 1), &quota.Disk{})
	table.Share(meta.Descriptor{Voters: []meta.ReplicaID{meta.NewReplicaID(1, 1), meta.NewReplicaID(1, 2)}}, +1)
	return table, table.GetOrAdd(2)
}

func TestAPeerIsLostOnceAndIsBackOnlyWhenItEchoes(t *testing.T) {
	table, p := pair()
	for ticks := 1; ticks <= 2*hlc.FailureTicks; ticks++ {
		table.BeginTick(false)
		if lost := table.Tick(p); lost != (ticks == hlc.FailureTicks+1) {
			t.Fatalf("after %d silent ticks, lost is %v", ticks, lost)
		}
	}
	if _, back := table.Hear(p, &wire.Heartbeat{Sequence: 1}); back || !p.Down() {
		t.Error("a peer that does not hear this node is taken for live")
	}
	echo := &wire.Heartbeat{Sequence: 2, EchoIncarnation: 1, EchoSequence: table.Heartbeat(p, 0).Sequence}
	if _, back := table.Hear(p, echo); !back || p.Down() {
		t.Error("a peer that echoes is still down")
	}
}

func TestOnlyALaterIncarnationIsARestart(t *testing.T) {
	table, p := pair()
	for i, incarnation := range []meta.Incarnation{3, 3, 2, 4} {
		if _, restarted := table.NoteIncarnation(p, incarnation); restarted != (i == 3) {
			t.Errorf("frame %d, of incarnation %d: restarted is %v", i, incarnation, restarted)
		}
	}
}

func TestAQuestionAddsNoPeer(t *testing.T) {
	table, _ := pair()
	if table.Down(9) || table.Draining(9) || table.SilentTicks(9) != 0 || table.Disk(9).Full() || len(table.All()) != 1 {
		t.Errorf("the table has %d peers", len(table.All()))
	}
}
