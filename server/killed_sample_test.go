package server_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/store"
)

// killedSample is a directory in format 1, as the first release left it when it was killed under load. Sixteen callers
// were each adding 1 to both a/N and x/N, which lie in two shards, in one transaction after another. Two sessions had each
// added 1 to "counter". The first of those is in a stored retry record, and the second only in the log.
const killedSample = "testdata/killed/1"

// killedWrites is what the sample's callers knew.
type killedWrites struct {
	// Acknowledged counts each caller's transactions. Each had one more in flight.
	Acknowledged []int
	// Born is that of the adds to the counter.
	Born int64
}

func TestADirectoryOfTheFirstReleaseOpensWholeAfterAKill(t *testing.T) {
	r := newRig(t)
	var writes killedWrites
	r.must(json.Unmarshal(r.readFile(killedSample, "writes.json"), &writes))
	cfg := r.config()
	cfg.Data, cfg.Cluster = r.copyOf(filepath.Join(killedSample, "data")), ""
	r.wantWorkInProgress(cfg.Data)
	n := r.start(cfg)
	db := r.dial(n)

	for caller, acknowledged := range writes.Acknowledged {
		left, right := r.count(db, fmt.Sprint("a/", caller)), r.count(db, fmt.Sprint("x/", caller))
		if left != right || left < acknowledged || left > acknowledged+1 {
			t.Errorf("caller %d had %d transactions acknowledged, and its keys count %d and %d", caller, acknowledged, left, right)
		}
	}
	for i, session := range []string{"stored..........", "logged.........."} {
		add := &api.Write{Sequence: 1, FirstSentUptime: writes.Born, Kind: api.Write_ADD, Key: []byte("counter"), Delta: 1, Resent: true}
		reply := r.sendWrite(n, []byte(session), add)
		if len(reply.Results) != 1 || reply.Results[0].Outcome != api.Outcome_OK || reply.Results[0].Sum != int64(i+1) {
			t.Errorf("sent again, the add of session %q gets %v", session, reply)
		}
	}
	r.wantValue(n, "counter", "2")
	r.await("the cluster's version has risen", func() bool {
		status, err := db.Admin().Status(r.ctx)
		return err == nil && status.Version == int(rpc.Protocol().Newest)
	})
}

// wantWorkInProgress upgrades the directory, which must leave all that was under way as it was.
func (r *rig) wantWorkInProgress(data string) {
	var unapplied, locks, decisions int
	r.editStore(data, func(st *store.Store, _ *store.Journal) {
		for replica := range st.Replicas() {
			table := st.OpenReplicaData(replica.Address, replica.State, &store.Usage{})
			unapplied += int(replica.State.TruncatedIndex) + len(replica.Entries) - int(replica.State.AppliedIndex)
			locks += len(table.Locks())
			decisions += len(table.Decisions())
		}
	})
	if unapplied != 4 || locks != 14 || decisions != 6 {
		r.Errorf("the directory has %d unapplied entries, %d locks and %d decisions, want 4, 14 and 6", unapplied, locks, decisions)
	}
}

func (r *rig) count(db *client.Client, key string) int {
	r.Helper()
	row, err := db.Get(r.ctx, key)
	r.must(err)
	count, err := strconv.Atoi(string(row.Value))
	r.must(err)
	return count
}

// sendWrite sends one write to the first shard, which the node must lead.
func (r *rig) sendWrite(n *node, session []byte, write *api.Write) *api.Reply {
	r.Helper()
	stream, err := api.NewBatchClient(r.plain(n)).Exchange(r.ctx)
	r.must(err)
	writes := &api.Writes{Session: session, LowestAwaited: 1, Writes: []*api.Write{write}}
	r.must(stream.Send(&api.RequestFrame{Requests: []*api.Request{{Id: 1, Shard: uint64(meta.FirstShard), Op: &api.Request_Writes{Writes: writes}}}}))
	for {
		frame, err := stream.Recv()
		r.must(err)
		if len(frame.Replies) > 0 {
			return frame.Replies[0]
		}
	}
}
