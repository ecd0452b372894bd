package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/devcluster"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
)

// etcdCluster is an etcd cluster as both its APIs show it.
type etcdCluster struct {
	*client.Client
	t      *testing.T
	ctx    context.Context
	kv     pb.KVClient
	leases pb.LeaseClient
}

func startEtcd(ctx context.Context, t *testing.T, nodes int) etcdCluster {
	cluster, err := devcluster.Start(ctx, devcluster.Config{
		Nodes: nodes, Data: t.TempDir(), Memory: 64 << 20, Name: rand.Text(), Logger: zap.NewNop(), Etcd: true,
	})
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, cluster.Close()) })
	conn, err := grpc.NewClient(cluster.Endpoints[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	expect.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return etcdCluster{Client: cluster.Client, t: t, ctx: ctx, kv: pb.NewKVClient(conn), leases: pb.NewLeaseClient(conn)}
}

func (c etcdCluster) put(key, value string, lease int64) int64 {
	c.t.Helper()
	response, err := c.kv.Put(c.ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value), Lease: lease})
	expect.NoError(c.t, err)
	return response.Header.Revision
}

func (c etcdCluster) grant(ids ...int64) {
	c.t.Helper()
	for _, id := range ids {
		expect.NoError(c.t, errorOf(c.leases.LeaseGrant(c.ctx, &pb.LeaseGrantRequest{ID: id, TTL: 3600})))
	}
}

func (c etcdCluster) revoke(id int64) {
	c.t.Helper()
	expect.NoError(c.t, errorOf(c.leases.LeaseRevoke(c.ctx, &pb.LeaseRevokeRequest{ID: id})))
}

func (c etcdCluster) rows() []*mvccpb.KeyValue {
	c.t.Helper()
	response, err := c.kv.Range(c.ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	expect.NoError(c.t, err)
	return response.Kvs
}

// state is all that etcd's API tells of the keys and the leases.
func (c etcdCluster) state() string {
	c.t.Helper()
	var lines []string
	for _, row := range c.rows() {
		lines = append(lines, fmt.Sprintf("%s=%.8s (%d bytes) created %d, modified %d, version %d, lease %d",
			row.Key, row.Value, len(row.Value), row.CreateRevision, row.ModRevision, row.Version, row.Lease))
	}
	listed, err := c.leases.LeaseLeases(c.ctx, &pb.LeaseLeasesRequest{})
	expect.NoError(c.t, err)
	for _, l := range listed.Leases {
		found, err := c.leases.LeaseTimeToLive(c.ctx, &pb.LeaseTimeToLiveRequest{ID: l.ID, Keys: true})
		expect.NoError(c.t, err)
		lines = append(lines, fmt.Sprintf("lease %d of %d s: %s", l.ID, found.GrantedTTL, found.Keys))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// wantOwnRevisions checks that no two keys share a revision, and that all are above one.
func (c etcdCluster) wantOwnRevisions(above int64) {
	c.t.Helper()
	seen := map[int64]bool{}
	for _, row := range c.rows() {
		if seen[row.ModRevision] || row.ModRevision <= above || row.Version == 0 || row.CreateRevision == 0 {
			c.t.Fatalf("%v shares its revision, lacks a field, or is not above %d", row, above)
		}
		seen[row.ModRevision] = true
	}
}

// fill writes keys of each kind over two shards.
func (c etcdCluster) fill() {
	c.t.Helper()
	expect.NoError(c.t, c.Admin().Split(c.ctx, "m"))
	c.grant(1, -2, 3)
	c.put("a", "first", 0)
	c.put("a", "second", 0)
	c.put("b", "leased", 1)
	c.put("c", strings.Repeat("large", 5000), 0)
	c.put("y", "leased", 1)
	c.put("z", "leased", -2)
}

func TestARestoreOfAnEtcdClusterKeepsRevisionsVersionsAndLeases(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	source, target := startEtcd(ctx, t, 1), startEtcd(ctx, t, 3)
	source.fill()
	full, _ := backUp(ctx, t, source.Client, nil)
	source.revoke(-2)
	source.grant(4)
	source.put("a", "third", 4)
	var increment bytes.Buffer
	last, err := source.Admin().StreamBackup(ctx, &increment, nil, client.IncrementSince(client.BackupSource{Name: full}))
	expect.NoError(t, err)
	want := source.state()
	chain := func() []client.BackupSource {
		return []client.BackupSource{{Name: full}, {Stream: bytes.NewReader(increment.Bytes())}}
	}

	// The source is rolled back over later versions of its keys, and over a lease that the backup lacks.
	source.grant(5)
	source.put("c", strings.Repeat("later", 5000), 5)
	expect.NoError(t, errorOf(source.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})))
	for _, c := range []etcdCluster{target, source} {
		restored, err := c.Admin().RestoreChain(ctx, chain(), nil)
		expect.NoError(t, err)
		same(t, "the state", c.state(), want)
		if restored.Revision < last.Revision+int64(meta.RevisionLeap) {
			t.Errorf("the backup is at %d, and the cluster goes on from %d", last.Revision, restored.Revision)
		}
		if _, err := c.kv.Compact(ctx, &pb.CompactionRequest{Revision: restored.Revision}); !strings.Contains(fmt.Sprint(err), "compacted") {
			t.Errorf("a compaction where the history begins gave %v", err)
		}
		expect.NoError(t, c.Admin().Check(ctx, func(shard client.ShardCheck) {
			if !shard.Agree() {
				t.Errorf("the replicas differ: %+v", shard)
			}
		}))
		large := c.rows()[2]
		expect.NoError(t, errorOf(c.Put(ctx, "c", []byte("swapped"), client.IfRevision(large.ModRevision))))
		same(t, "the version after a put", c.rows()[2].Version, large.Version+1)
		c.revoke(1)
		same(t, "the keys after a revocation", contents(ctx, t, c.Client), "a=third c=swapped")
	}
}

func TestAnIncrementOfAnEtcdClusterHasRenewalsThoughTheyTakeNoRevision(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	source, target := startEtcd(ctx, t, 1), lone(ctx, t)
	expect.NoError(t, errorOf(source.Put(ctx, "k", nil, client.TTL(time.Hour))))
	full, first := backUp(ctx, t, source.Client, nil)
	expires, err := source.Renew(ctx, "k", client.TTL(2*time.Hour))
	expect.NoError(t, err)
	increment := filepath.Join(t.TempDir(), "increment")
	second, err := source.Admin().Backup(ctx, increment, nil, client.IncrementSince(client.BackupSource{Name: full}))
	expect.NoError(t, err)
	same(t, "the increment's revision", second.Revision, first.Revision)
	expect.NoError(t, errorOf(target.Admin().RestoreChain(ctx, []client.BackupSource{{Name: full}, {Name: increment}}, nil)))
	row, err := target.Get(ctx, "k")
	expect.NoError(t, err)
	same(t, "the expiry", row.Expires, expires)
}

func TestABackupOfEitherKindOfClusterRestoresIntoTheOther(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	source, ordinary, target := startEtcd(ctx, t, 1), lone(ctx, t), startEtcd(ctx, t, 1)
	source.fill()
	want := contents(ctx, t, source.Client)
	dir, _ := backUp(ctx, t, source.Client, nil)
	restored, err := ordinary.Admin().Restore(ctx, dir, nil)
	expect.NoError(t, err)
	same(t, "the notes", strings.Join(restored.Notes, ";"), "3 keys had a lease, and got its time to live instead")
	same(t, "the keys", contents(ctx, t, ordinary), want)
	row, err := ordinary.Get(ctx, "y")
	expect.NoError(t, err)
	same(t, "the time that a leased key has left", time.Until(row.Expires).Round(10*time.Minute), time.Hour)

	history := setting(ctx, t, target.Client, "history")
	expect.NoError(t, ordinary.Admin().Set(ctx, "history", "1m"))
	dir, b := backUp(ctx, t, ordinary, nil)
	expect.NoError(t, errorOf(target.Admin().Restore(ctx, dir, nil)))
	same(t, "the keys", contents(ctx, t, target.Client), want)
	same(t, "the history", setting(ctx, t, target.Client, "history"), history)
	target.wantOwnRevisions(b.Revision)
	target.put("after", "", 0)
}

func TestARangeOrAnImportArrivesInAnEtcdClusterAsOrdinaryPuts(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	c := startEtcd(ctx, t, 1)
	c.fill()
	dir, b := backUp(ctx, t, c.Client, nil)
	expect.NoError(t, errorOf(c.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})))
	expect.NoError(t, errorOf(c.Admin().RestoreRange(ctx, client.Range{Start: "a", End: "c"}, []client.BackupSource{{Name: dir}}, nil)))
	same(t, "the keys", contents(ctx, t, c.Client), "a=second b=leased")
	leased, err := c.Get(ctx, "b")
	expect.NoError(t, err)
	same(t, "whether the key that had a lease expires", leased.Expires.IsZero(), false)

	const count = 1500
	imported, err := c.Admin().Import(ctx, func(yield func(client.KV, error) bool) {
		for key, i := "a", 1; i <= count && yield(client.KV{Key: key}, nil); i++ {
			key = fmt.Sprint("a", i)
		}
	}, nil)
	expect.NoError(t, err)
	same(t, "the count", imported, count)
	same(t, "the version of a key that was put twice", c.rows()[0].Version, 2)
	c.wantOwnRevisions(b.Revision)
	same(t, "the next revision", c.put("next", "", 0) < b.Revision+count+100, true)
	expect.NoError(t, errorOf(c.kv.Range(ctx, &pb.RangeRequest{Key: []byte("a"), Revision: b.Revision})))
}

func TestAnInterruptedRestoreOfAnEtcdClusterCanBeRepeatedOrAbandoned(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	source := startEtcd(ctx, t, 1)
	source.fill()
	dir, b := backUp(ctx, t, source.Client, nil)
	interrupted := func(when func(client.Progress) bool) etcdCluster {
		c := startEtcd(ctx, t, 1)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		wantError(t, errorOf(c.Admin().Restore(ctx, dir, once(when, cancel))), client.ErrUnknownOutcome)
		return c
	}

	afterTheLeases := interrupted(func(p client.Progress) bool { return p.Stage == client.StageFinishing })
	expect.NoError(t, errorOf(afterTheLeases.Admin().Restore(ctx, dir, nil)))
	same(t, "the state", afterTheLeases.state(), source.state())

	beforeTheLeases := interrupted(func(p client.Progress) bool { return copying(p) && p.Keys == b.Keys })
	expect.NoError(t, errorOf(beforeTheLeases.Admin().AbandonRestore(ctx, nil)))
	for len(beforeTheLeases.rows()) > 2 {
		time.Sleep(50 * time.Millisecond) // The keys whose leases were not restored must expire.
	}
}

func TestARewindOfAnEtcdClusterPutsLeasesBackAndListsThoseThatAreGone(t *testing.T) {
	t.Parallel()
	ctx := hangGuard(t)
	c := startEtcd(ctx, t, 3)
	c.fill()
	good := c.put("d", "kept", 0)
	const margin = 50 * time.Millisecond
	time.Sleep(margin)
	between := time.Now()
	time.Sleep(margin)
	c.put("a", "spoilt", 3)
	c.put("b", "leased", 0)
	c.put("new", "", 0)
	c.revoke(-2)
	expect.NoError(t, errorOf(c.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte("y")})))
	to, err := c.RevisionAt(ctx, between)
	expect.NoError(t, err)
	same(t, "the revision at that time", to, good)

	for _, apply := range []bool{false, true} {
		var listed []string
		each := func(u client.Undo) error {
			listed = append(listed, u.Key+": "+string(u.Action))
			return nil
		}
		done, err := c.Admin().Rewind(ctx, client.Range{End: client.KeyMax}, to, client.RewindOptions{Apply: apply, Each: each})
		expect.NoError(t, err)
		same(t, "the list", strings.Join(listed, ", "), "a: put back, b: put back, new: remove, y: put back, z: lease gone")
		same(t, "the count of skipped keys", done.LeaseGone, 1)
		if apply {
			same(t, "the revisions taken", done.Revision-done.Before, 4)
		}
	}
	c.revoke(3)
	c.revoke(1)
	var left []string
	for _, row := range c.rows() {
		left = append(left, fmt.Sprintf("%s=%.6s", row.Key, row.Value))
	}
	same(t, "the keys without a lease", strings.Join(left, " "), "a=second c=largel d=kept")
}
