package server_test

import (
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/server"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

// editStore changes the directory of a node that has stopped.
func (r *rig) editStore(data string, edit func(*store.Store, *store.Journal)) {
	r.Helper()
	engine, err := pebbledb.Open(data, pebbledb.Options{Memory: 32 << 20, Logger: zap.NewNop()})
	r.must(err)
	st := store.New(engine, 1)
	journal := st.NewJournal()
	edit(st, journal)
	if !journal.Empty() {
		journal.Take().Commit(true)
	}
	r.must(st.Close())
}

// callAs makes calls for a node of another release.
func (r *rig) callAs(info *wire.NodeInfo, n *node) wire.PeerClient {
	info.StoreId, info.ClusterName = "other", r.name
	pool := peer.NewPool(peer.NewHandshaker(peer.NewAddressBook(info), peer.NewCopyDetector(nil), zap.NewNop()), nil, "", "")
	r.Cleanup(pool.Close)
	pool.VerifyNotCopy(r.ctx)
	return pool.Peer(peer.Target{Address: n.Addr()})
}

func (r *rig) awaitStop(n *node) error {
	r.Helper()
	select {
	case <-n.Done():
	case <-r.ctx.Done():
		r.Fatal("the node has not stopped")
	}
	return n.Err()
}

func TestAnUnknownCommandStopsTheNodeAtEachStart(t *testing.T) {
	r := newRig(t)
	n := r.cluster(1, 1)[0]
	r.put(n, "k", "v")
	r.must(n.Close())
	r.editStore(n.cfg.Data, func(st *store.Store, journal *store.Journal) {
		for replica := range st.Replicas() {
			if replica.Address.Shard == meta.FirstShard {
				last := raft.Index(replica.State.TruncatedIndex) + raft.Index(len(replica.Entries))
				data := protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1)
				journal.PutReady(replica.Address, raft.Ready{Entries: []raft.Entry{{Index: last + 1, Term: replica.HardState.Term, Data: data}}})
			}
		}
	})
	for range 2 {
		n = r.restart(n, n.Addr())
		r.wantError(r.awaitStop(n), server.ErrConfig, "of shard 2", "field 999 of Command", "run a newer shardd")
	}
}

func TestAWriteWithAnUnknownFieldIsKeptOutOfTheLog(t *testing.T) {
	r := newRig(t)
	n := r.cluster(1, 1)[0]
	r.put(n, "k", "v")
	write := &api.Write{Sequence: 1, FirstSentUptime: r.hello(n).Clock, Key: []byte("k"), Value: []byte("changed")}
	write.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	reply := r.sendWrite(n, make([]byte, len(meta.SessionID{})), write)
	if refusal := reply.Refusal; refusal.GetReason() != api.Refusal_INVALID || !strings.Contains(refusal.Message, "field 999 of Write") {
		t.Errorf("the reply is %v", reply)
	}
	r.wantValue(n, "k", "v")
}

func TestANodeTooOldForItsClusterStopsAndDoesNotStartAgain(t *testing.T) {
	r := newRig(t)
	n := r.cluster(1, 1)[0]
	later := r.callAs(&wire.NodeInfo{Protocol: &api.Protocol{Oldest: 1, Newest: 99}}, n)
	record, err := later.Join(r.ctx, &wire.Nothing{})
	r.must(err)
	status, err := r.dial(n).Admin().Status(r.ctx)
	r.must(err)
	if status.Version != int(rpc.Protocol().Newest) || !slices.Equal(status.NotUpgraded, []client.NodeID{1}) {
		t.Errorf("with one member of a later release, the status is %+v", status)
	}

	_, err = r.callAs(&wire.NodeInfo{Protocol: &api.Protocol{Oldest: 1, Newest: 99}, ClusterVersion: 99}, n).Greet(r.ctx, &wire.Nothing{})
	r.wantError(err, rpc.ErrProtocol, "the cluster is at version 99", "upgrade that node")
	r.awaitLog(n, "the cluster is at version 99")

	record.Version = 99
	record.Revision++
	_, _ = later.Adopt(r.ctx, record) // The node may stop before it answers.
	r.wantError(r.awaitStop(n), server.ErrConfig, "the cluster is at version 99", "upgrade this node")
	r.editStore(n.cfg.Data, func(_ *store.Store, journal *store.Journal) { journal.PutCluster(record) })
	_, err = server.Start(n.cfg)
	r.wantError(err, server.ErrConfig, "the cluster is at version 99", "upgrade this node")
}
