package server_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// soleLease is the id of the one lease that these tests use.
const soleLease = 7

// through gives the rig with another node as the one that it calls.
func (r watchRig) through(n *node) watchRig {
	r.conn = r.plain(n)
	r.kv = pb.NewKVClient(r.conn)
	return r
}

func (r watchRig) putLeased(key string) {
	r.Helper()
	_, err := r.kv.Put(r.ctx, &pb.PutRequest{Key: []byte(key), Lease: soleLease})
	r.must(err)
}

func (r watchRig) grantLease() {
	r.Helper()
	_, err := pb.NewLeaseClient(r.conn).LeaseGrant(r.ctx, &pb.LeaseGrantRequest{ID: soleLease, TTL: 3600})
	r.must(err)
}

func (r watchRig) revokeLease() {
	r.Helper()
	_, err := pb.NewLeaseClient(r.conn).LeaseRevoke(r.ctx, &pb.LeaseRevokeRequest{ID: soleLease})
	r.must(err)
}

// wantKeys compares all keys, each with its value, create revision, version and lease. It returns the cluster's revision.
func (r watchRig) wantKeys(want string) int64 {
	r.Helper()
	all, err := r.kv.Range(r.ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	r.must(err)
	var got strings.Builder
	for _, kv := range all.Kvs {
		fmt.Fprintf(&got, "%s=%s,%d,v%d,l%d ", kv.Key, kv.Value, kv.CreateRevision, kv.Version, kv.Lease)
	}
	if got.String() != want {
		r.Fatalf("the keys are %q, want %q", got.String(), want)
	}
	return all.Header.Revision
}

// recoverFrom waits until so many nodes count as lost, and recovers without them.
func (r watchRig) recoverFrom(n *node, lost int, choice client.RecoveryChoice) (done client.Recovery) {
	r.Helper()
	admin := r.dial(n).Admin()
	r.await("the others count as lost", func() bool {
		done, _ = admin.PlanRecovery(r.ctx)
		return len(done.WriteOff) == lost
	})
	done.Choice = choice
	done, err := admin.Recover(r.ctx, done)
	r.must(err)
	return done
}

// settle waits until every replica has applied all that is committed.
func (r watchRig) settle() {
	r.Helper()
	r.must(r.dial(r.nodes[0]).Admin().Check(r.ctx, func(client.ShardCheck) {}))
}

func TestAnEtcdClusterGoesOnFarAboveWhatItHasLostWithItsCounter(t *testing.T) {
	r := newWatchRig(newRig(t), 3)
	r.write("a=1", "z=1")
	r.write("a=2")
	r.grantLease()
	r.putLeased("b")
	r.settle()
	r.must(r.nodes[2].Close())
	r.write("z=lost")
	r.must(errors.Join(r.nodes[0].Close(), r.nodes[1].Close()))

	survivor := r.restart(r.nodes[2], r.nodes[2].Addr())
	r = r.through(survivor)
	if done := r.recoverFrom(survivor, 2, 0); !done.Etcd || done.LostLeases != 0 {
		t.Errorf("the recovery says %+v", done)
	}
	now := r.wantKeys("a=2,2,v2,l0 b=,4,v1,l7 z=1,2,v1,l0 ")
	if leap := int64(meta.RevisionLeap); now <= leap || now > 2*leap {
		t.Fatalf("the cluster goes on at revision %d", now)
	}
	_, err := r.kv.Range(r.ctx, &pb.RangeRequest{Key: []byte("z"), Revision: 5})
	r.wantError(err, rpctypes.ErrGRPCCompacted)
	c := r.open(r.ctx, r.conn)
	c.create(allKeysFrom(6))
	c.want(fmt.Sprint("0: created at ", now), fmt.Sprint("0: compacted to ", now-1, " at 0"))
	c.create(allKeysFrom(0))
	c.want(fmt.Sprint("1: created at ", now))
	r.revokeLease()
	r.write("z=2")
	c.want(fmt.Sprintf("1: DELETE b=@%d,0,v0", now+1), fmt.Sprintf("1: PUT z=2@%d,2,v2", now+2))
}

// scatter starts five nodes, and gives the first shard a majority on the two that no other shard needs.
func scatter(r *rig) (w watchRig, doomed []*node, survivor *node) {
	r.etcd = true
	w = watchRig{rig: r, nodes: r.cluster(5, 3)}
	admin := r.dial(w.nodes[0]).Admin()
	r.must(admin.Split(r.ctx, "m"))
	left, err := admin.Locate(r.ctx, "a")
	r.must(err)
	for i, n := range w.nodes {
		if id := client.NodeID(i + 1); !slices.Contains(left.Replicas, id) {
			doomed = append(doomed, n)
			r.must(admin.Move(r.ctx, left.ID, left.Replicas[len(doomed)], id))
		}
	}
	return w.through(w.nodes[left.Replicas[1]-1]), doomed, w.nodes[left.Replicas[0]-1]
}

func TestARecoveredShardOfAnEtcdClusterEndsItsWatchesAndKeepsNoKeyForEver(t *testing.T) {
	r, doomed, survivor := scatter(newRig(t))
	r.grantLease()
	r.putLeased("a")
	r.settle()
	r.must(survivor.Close())
	r.revokeLease()
	c := r.open(r.ctx, r.conn)
	c.create(allKeysFrom(3))
	c.want("0: created at 3", "0: DELETE a=@3,0,v0")
	r.must(errors.Join(doomed[0].Close(), doomed[1].Close()))

	if done := r.recoverFrom(r.restart(survivor, survivor.Addr()), 2, 0); done.LostLeases != 1 {
		t.Errorf("the recovery says %+v", done)
	}
	now := r.wantKeys("a=,2,v1,l7 ")
	if now <= 3 || now >= int64(meta.RevisionLeap) {
		t.Errorf("the cluster goes on at revision %d, though its counter was not lost", now)
	}
	c.want(fmt.Sprint("0: compacted to ", now+1, " at 0"))
	r.revokeLease()
	r.wantKeys("")
}

func TestARollbackOfAnEtcdClusterPutsVersionsAndLeasesBack(t *testing.T) {
	r, doomed, survivor := scatter(newRig(t))
	r.write("a=1", "z=1")
	r.grantLease()
	r.putLeased("y")
	r.settle()
	r.must(survivor.Close())
	r.write("a=2", "z=2")
	r.revokeLease()
	r.write("x=later")
	r.must(errors.Join(doomed[0].Close(), doomed[1].Close()))

	done := r.recoverFrom(r.restart(survivor, survivor.Addr()), 2, client.RollBack)
	if len(done.Torn) != 1 || done.Rollback.Revision != 3 || done.LostLeases != 1 {
		t.Fatalf("the recovery says %+v", done)
	}
	r.wantKeys("a=1,2,v1,l0 y=,3,v1,l7 z=1,2,v1,l0 ")
	r.revokeLease()
	r.write("z=3")
	r.wantKeys("a=1,2,v1,l0 z=3,2,v2,l0 ")
}
