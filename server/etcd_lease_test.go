package server_test

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/shardd/shardd/client"
)

// leaseCaller makes etcd's calls on one connection.
type leaseCaller struct {
	*rig
	pb.LeaseClient
	kv pb.KVClient
}

func (r *rig) leaseCaller(conn *grpc.ClientConn) leaseCaller {
	return leaseCaller{rig: r, LeaseClient: pb.NewLeaseClient(conn), kv: pb.NewKVClient(conn)}
}

// leaseCluster has two shards of one replica, which meet at m.
func (r *rig) leaseCluster(count int) []*node {
	r.Helper()
	r.etcd = true
	nodes := r.cluster(count, 1)
	r.must(r.dial(nodes[0]).Admin().Split(r.ctx, "m"))
	return nodes
}

func (c leaseCaller) grantWithKeys(id, ttl int64, keys ...string) *pb.LeaseGrantResponse {
	c.Helper()
	granted, err := c.LeaseGrant(c.ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl})
	c.must(err)
	for _, key := range keys {
		c.must(c.attach(granted.ID, key))
	}
	return granted
}

func (c leaseCaller) attach(id int64, key string) error {
	_, err := c.kv.Put(c.ctx, &pb.PutRequest{Key: []byte(key), Lease: id})
	return err
}

func (c leaseCaller) timeToLive(id int64) *pb.LeaseTimeToLiveResponse {
	c.Helper()
	response, err := c.LeaseTimeToLive(c.ctx, &pb.LeaseTimeToLiveRequest{ID: id, Keys: true})
	c.must(err)
	return response
}

// renew sends all its requests before it reads any answer.
func (c leaseCaller) renew(ids ...int64) (answers []string, err error) {
	c.Helper()
	stream, err := c.LeaseKeepAlive(c.ctx)
	c.must(err)
	go func() {
		for _, id := range ids {
			_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: id}) // Recv gives the error.
		}
		_ = stream.CloseSend()
	}()
	for {
		response, err := stream.Recv()
		if err != nil {
			return answers, err
		}
		answers = append(answers, fmt.Sprintf("%d:%d", response.ID, response.TTL))
	}
}

func (c leaseCaller) want(what string, got, want any) {
	c.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		c.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestLeasesAreGrantedAndRefusedAsInEtcd(t *testing.T) {
	r := newRig(t)
	c := r.leaseCaller(r.plain(r.leaseCluster(1)[0]))
	const longest = 9_000_000_000
	c.want("the longest time to live", c.grantWithKeys(-5, longest).TTL, longest)
	if left := c.timeToLive(-5); left.GrantedTTL != longest || left.TTL < longest-60 {
		t.Fatalf("the longest lease is %v", left)
	}
	picked := c.grantWithKeys(0, 1000)
	c.want("the revision after grants", picked.Header.Revision, 1)
	c.grantWithKeys(3, 100)
	listed, err := c.LeaseLeases(c.ctx, &pb.LeaseLeasesRequest{})
	c.must(err)
	c.want("the leases", listed.Leases, []*pb.LeaseStatus{{ID: 3}, {ID: picked.ID}, {ID: -5}})
	c.want("the shortest time to live", c.grantWithKeys(0, -1).TTL, 2)

	c.want("a second grant", errorOf(c.LeaseGrant(c.ctx, &pb.LeaseGrantRequest{ID: 3})), rpctypes.ErrGRPCLeaseExist)
	c.want("too long a grant", errorOf(c.LeaseGrant(c.ctx, &pb.LeaseGrantRequest{ID: 3, TTL: longest + 1})), rpctypes.ErrGRPCLeaseTTLTooLarge)
	revoked, err := c.LeaseRevoke(c.ctx, &pb.LeaseRevokeRequest{ID: 3})
	c.must(err)
	c.want("the revision after revoking no keys", revoked.Header.Revision, 1)
	for _, id := range []int64{3, 0} {
		c.want("revoking no lease", errorOf(c.LeaseRevoke(c.ctx, &pb.LeaseRevokeRequest{ID: id})), rpctypes.ErrGRPCLeaseNotFound)
		c.want("the time to live of no lease", c.timeToLive(id).TTL, -1)
	}

	var ids []int64
	var want []string
	for range 1500 {
		ids, want = append(ids, picked.ID, 3, 0), append(want, fmt.Sprint(picked.ID, ":1000"), "3:0", "0:0")
	}
	answers, err := c.renew(ids...)
	c.want("the end of the renewals", err, io.EOF)
	c.want("the renewals", answers, want)
}

func TestARevocationTakesALeasesKeysInAllShardsAndLeavesItsIDFree(t *testing.T) {
	r := newRig(t)
	nodes := r.leaseCluster(2)
	c, other := r.leaseCaller(r.plain(nodes[0])), r.leaseCaller(r.plain(nodes[1]))
	c.grantWithKeys(1, 100, "z", "a", "b", "c", "d", "y", "x")
	c.grantWithKeys(2, 100, "c")
	c.must(c.attach(0, "x"))
	before := other.timeToLive(1)
	c.want("the keys", fmt.Sprintf("%s", before.Keys), "[a b d y z]")

	revoked, err := other.LeaseRevoke(c.ctx, &pb.LeaseRevokeRequest{ID: 1})
	c.must(err)
	c.want("the revocation's revision", revoked.Header.Revision, before.Header.Revision+1)
	left, err := c.kv.Range(c.ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	c.must(err)
	c.want("the number of keys left", left.Count, 2)
	c.want("a put that the node has an enrolment for", c.attach(1, "a"), rpctypes.ErrGRPCLeaseNotFound)

	other.grantWithKeys(1, 100)
	c.must(c.attach(1, "y"))
	c.want("the keys of the next lease", fmt.Sprintf("%s", other.timeToLive(1).Keys), "[y]")
}

func TestALeaseThatWaitsForAShardHoldsUpNoOtherRenewals(t *testing.T) {
	r := newRig(t)
	nodes := r.leaseCluster(2)
	admin := r.dial(nodes[0]).Admin()
	system, err := admin.SystemShards(r.ctx)
	r.must(err)
	up, down := system[0].Leader, 3-system[0].Leader
	shard, err := admin.Locate(r.ctx, "z")
	if r.must(err); shard.Leader == up {
		r.must(admin.Move(r.ctx, shard.ID, up, down))
	}
	c := r.leaseCaller(r.plain(nodes[up-1]))
	c.grantWithKeys(1, 100, "z")
	c.grantWithKeys(2, 100)
	r.must(nodes[down-1].Close())
	ctx, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	if _, err := c.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: 1}); err == nil {
		t.Fatal("a lease was revoked while its key's shard was down")
	}

	stream, err := c.LeaseKeepAlive(r.ctx)
	r.must(err)
	r.must(stream.Send(&pb.LeaseKeepAliveRequest{ID: 1}))
	r.must(stream.Send(&pb.LeaseKeepAliveRequest{ID: 2}))
	first, err := stream.Recv()
	r.must(err)
	c.want("the first answer", []int64{first.ID, first.TTL}, []int64{2, 100})
	r.restart(nodes[down-1], nodes[down-1].Addr())
	second, err := stream.Recv()
	r.must(err)
	c.want("the second answer", []int64{second.ID, second.TTL}, []int64{1, 0})
	_, err = r.dial(nodes[up-1]).Get(r.ctx, "z")
	r.wantError(err, client.ErrNotFound)
}

func TestACallOnALeaseNeedsTheRightOnItsKeys(t *testing.T) {
	r := newSecureRig(t, "writer", "reader", "ungranted")
	n := r.leaseCluster(1)[0]
	r.grant(n, "writer", client.RightWrite, "app/")
	r.grant(n, "reader", client.RightRead, "app/")
	root, writer := r.leaseCaller(r.plain(n)), r.leaseCaller(r.plainAs(n, "writer"))
	reader, ungranted := r.leaseCaller(r.plainAs(n, "reader")), r.leaseCaller(r.plainAs(n, "ungranted"))
	denied := rpctypes.ErrGRPCPermissionDenied
	root.want("a grant without any right", errorOf(ungranted.LeaseGrant(r.ctx, &pb.LeaseGrantRequest{})), denied)

	// With so many keys the lease is enrolled in the whole shard, which is more than the users' grants.
	writer.grantWithKeys(1, 100, "app/1", "app/2", "app/3", "app/4", "app/5")
	root.want("the keys that a reader sees", len(reader.timeToLive(1).Keys), 5)
	root.want("a reader's list", errorOf(reader.LeaseLeases(r.ctx, &pb.LeaseLeasesRequest{})), nil)
	root.want("a reader's renewal", errorOf(reader.renew(1)), denied)
	root.want("a reader's revocation", errorOf(reader.LeaseRevoke(r.ctx, &pb.LeaseRevokeRequest{ID: 1})), denied)
	root.want("a writer's renewal", errorOf(writer.renew(1)), io.EOF)

	root.grantWithKeys(2, 100, "app/6", "other")
	root.want("another's time to live", errorOf(writer.LeaseTimeToLive(r.ctx, &pb.LeaseTimeToLiveRequest{ID: 2})), nil)
	root.want("another's keys", errorOf(writer.LeaseTimeToLive(r.ctx, &pb.LeaseTimeToLiveRequest{ID: 2, Keys: true})), denied)
	root.want("a list with another's lease", errorOf(writer.LeaseLeases(r.ctx, &pb.LeaseLeasesRequest{})), denied)
	root.want("another's renewal", errorOf(writer.renew(2)), denied)
	root.want("another's revocation", errorOf(writer.LeaseRevoke(r.ctx, &pb.LeaseRevokeRequest{ID: 2})), denied)
	root.want("a put with another's lease", writer.attach(2, "app/7"), denied)
	root.want("a writer's revocation", errorOf(writer.LeaseRevoke(r.ctx, &pb.LeaseRevokeRequest{ID: 1})), nil)
}
