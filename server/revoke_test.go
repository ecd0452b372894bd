package server_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
)

func (r *rig) revoke(n *node, user string) client.Revocation {
	r.Helper()
	revocation, err := r.dial(n).Admin().Revoke(r.ctx, client.Grant{User: user, Right: client.RightRead})
	r.must(err)
	return revocation
}

func (r *rig) backUp(n *node) (dir string) {
	r.Helper()
	dir = filepath.Join(r.TempDir(), "backup")
	_, err := r.dial(n).Admin().Backup(r.ctx, dir, nil)
	r.must(err)
	return dir
}

func (r *rig) getAs(n *node, user, key string) error {
	r.Helper()
	conn := r.plainAs(n, user)
	defer conn.Close()
	_, err := api.NewKVClient(conn).Get(r.ctx, &api.GetRequest{Key: []byte(key)})
	return err
}

// anotherCluster has the same certificates.
func (r *rig) anotherCluster() *node {
	r.Helper()
	other := *r
	other.name += "-other"
	return other.cluster(1, 1)[0]
}

func TestSafetyARollbackDoesNotLetALeakedKeyBackIn(t *testing.T) {
	r := newSecureRig(t, "leaked", "alice")
	n := r.cluster(1, 1)[0]
	root := r.dial(n)
	r.grant(n, "leaked", client.RightWrite, "a/")
	r.grant(n, "alice", client.RightWrite, "a/")
	r.put(n, "a/secret", "v")
	dir := r.backUp(n)
	r.revoke(n, "leaked")

	_, err := root.DeleteRange(r.ctx, client.Range{End: client.KeyMax})
	r.must(err)
	_, err = root.Admin().Restore(r.ctx, dir, nil)
	r.must(err)
	r.must(r.getAs(n, "alice", "a/secret"))
	reinstated, err := root.Admin().Reinstate(r.ctx, "leaked")
	if r.must(err); len(reinstated) > 0 {
		t.Errorf("the rollback has brought back %v", reinstated)
	}
	r.wantStatus(r.getAs(n, "leaked", "a/secret"), codes.PermissionDenied, `"leaked"`)

	// A new cluster cannot know of the revoke.
	fresh := r.anotherCluster()
	admin := r.dial(fresh).Admin()
	_, err = admin.Restore(r.ctx, dir, nil)
	r.must(err)
	r.wantStatus(r.getAs(fresh, "alice", "a/secret"), codes.PermissionDenied, "shardctl reinstate")
	_, err = admin.Reinstate(r.ctx, "alice")
	r.must(err)
	r.must(r.getAs(fresh, "alice", "a/secret"))
	r.wantStatus(r.getAs(fresh, "leaked", "a/secret"), codes.PermissionDenied, `"leaked"`)
}

func TestTheGrantsOfABackupInFormat1AreWithheld(t *testing.T) {
	r := newRig(t)
	sample, admin := filepath.Join(samples, "1"), r.dial(r.cluster(1, 1)[0]).Admin()
	_, err := admin.Restore(r.ctx, r.copyOf(filepath.Join(sample, "backup")), nil)
	r.must(err)
	withheld, err := admin.Withheld(r.ctx)
	r.must(err)
	if want := r.contentsOf(sample).Grants; len(want) == 0 || !slices.Equal(withheld, want) {
		t.Errorf("the withheld grants are %v, want %v", withheld, want)
	}
}

func TestSafetyARestartedNodeHonoursARevoke(t *testing.T) {
	r := newSecureRig(t, "leaked", "barred", "alice")
	nodes := r.cluster(4, 3)
	for _, user := range []string{"leaked", "barred", "alice"} {
		r.grant(nodes[0], user, client.RightWrite, "a/")
	}
	r.put(nodes[0], "a/secret", "v")
	r.must(nodes[3].Close())
	if revocation := r.revoke(nodes[0], "leaked"); revocation.Pending || !slices.Equal(revocation.Unconfirmed, []client.NodeID{4}) {
		t.Fatalf("with n4 down the revocation is %+v", revocation)
	}
	r.bar(nodes[0], "barred")

	// A member that takes connections and answers nothing keeps heartbeats from a starting node for longest.
	r.must(nodes[2].Close())
	hung, err := net.Listen("tcp", nodes[2].Addr())
	r.must(err)
	defer hung.Close()
	back := r.restart(nodes[3], nodes[3].Addr())
	r.wantStatus(r.getAs(back, "leaked", "a/secret"), codes.PermissionDenied, `"leaked"`)
	r.wantStatus(r.getAs(back, "barred", "a/secret"), codes.Unauthenticated, "barred from")
	r.must(r.getAs(back, "alice", "a/secret"))
}

// The node has the only replica of the key, so it needs no other to serve it.
func TestANodeThatHearsFromTooFewOthersServesOnlyRoot(t *testing.T) {
	r := newSecureRig(t, "alice")
	nodes := r.cluster(3, 1)
	root, lone := r.dial(nodes[0]), nodes[2]
	r.grant(nodes[0], "alice", client.RightRead, "")
	r.put(nodes[0], "k", "v")
	shard, err := root.Admin().Locate(r.ctx, "k")
	r.must(err)
	r.must(root.Admin().Move(r.ctx, shard.ID, shard.Leader, 3))
	r.must(r.getAs(lone, "alice", "k"))

	r.must(errors.Join(nodes[0].Close(), nodes[1].Close()))
	r.await("the lease has run out", func() bool { return r.getAs(lone, "alice", "k") != nil })
	r.wantStatus(r.getAs(lone, "alice", "k"), codes.Unavailable, "serves only root")
	reply, err := r.ask(r.plainAs(lone, "alice"), &api.Request{Shard: uint64(shard.ID), Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{{'k'}}}}})
	if r.must(err); reply.Refusal.GetReason() != api.Refusal_BUSY {
		t.Errorf("a Go client gets {%v}", reply)
	}
	r.must(r.getAs(lone, "root", "k"))

	// This one does not hold the system shard.
	r.restart(nodes[1], nodes[1].Addr())
	r.await("alice is served again", func() bool { return r.getAs(lone, "alice", "k") == nil })
}

func TestARevokeThatHalfOfTheNodesMissIsPending(t *testing.T) {
	r := newSecureRig(t, "alice")
	nodes := r.cluster(3, 1)
	r.grant(nodes[0], "alice", client.RightRead, "")
	r.grant(nodes[0], "bob", client.RightRead, "")
	r.put(nodes[0], "k", "v")
	r.must(errors.Join(nodes[1].Close(), nodes[2].Close()))
	if revocation := r.revoke(nodes[0], "bob"); !revocation.Pending {
		t.Errorf("the revocation is %+v", revocation)
	}
	// The system shard vouches for the record in the others' place.
	r.must(r.getAs(nodes[0], "alice", "k"))
}

// By the record that they have, n3 and n4 are half of the cluster, and could renew each other's leases.
func TestANewcomerDoesNotSettleARevokeThatHalfOfTheEarlierNodesMiss(t *testing.T) {
	r := newSecureRig(t)
	nodes := r.cluster(4, 1)
	r.grant(nodes[0], "bob", client.RightRead, "")
	r.must(errors.Join(nodes[2].Close(), nodes[3].Close()))
	r.awaitMember(r.start(r.config(nodes[0])))
	if revocation := r.revoke(nodes[0], "bob"); !revocation.Pending {
		t.Errorf("the revocation is %+v", revocation)
	}
}

func TestARecoveryDoesNotUndoARevokeThatItsSurvivorMissed(t *testing.T) {
	r := newSecureRig(t, "leaked", "alice")
	nodes := r.cluster(3, 3)
	r.grant(nodes[0], "leaked", client.RightRead, "")
	r.grant(nodes[0], "alice", client.RightRead, "")
	r.must(nodes[2].Close())
	r.revoke(nodes[0], "leaked")
	r.must(errors.Join(nodes[0].Close(), nodes[1].Close()))

	survivor := r.restart(nodes[2], nodes[2].Addr())
	admin := r.dial(survivor).Admin()
	var plan client.Recovery
	r.await("the others count as lost", func() bool {
		plan, _ = admin.PlanRecovery(r.ctx)
		return len(plan.WriteOff) == 2
	})
	_, err := admin.Recover(r.ctx, plan)
	r.must(err)
	r.put(survivor, "k", "v")
	_, err = admin.Reinstate(r.ctx, "alice")
	r.must(err)
	r.await("alice is served", func() bool { return r.getAs(survivor, "alice", "k") == nil })
	r.wantStatus(r.getAs(survivor, "leaked", "k"), codes.PermissionDenied, "withheld")
}

func (r *rig) certificate(holder string) client.Certificate {
	r.Helper()
	certificate, err := client.ReadCertificate(r.certsOf(holder))
	r.must(err)
	return certificate
}

func (r *rig) bar(n *node, holder string) {
	r.Helper()
	revocation, err := r.dial(n).Admin().Bar(r.ctx, r.certificate(holder))
	if r.must(err); revocation.Pending {
		r.Fatalf("the bar is pending: %+v", revocation)
	}
}

func TestABarShutsOutRootsLeakedKeyEverywhere(t *testing.T) {
	r := newSecureRig(t)
	nodes := r.cluster(2, 1)
	r.put(nodes[0], "k", "v")
	_, err := r.dial(nodes[0]).Admin().Bar(r.ctx, r.certificate("root"))
	r.wantError(err, client.ErrInvalid, "with which this call is made")

	r.must(os.Rename(r.certsOf("root"), r.certsOf("leaked")))
	r.issue()
	thief := r.dialAs(nodes[1], "leaked")
	_, err = thief.Get(r.ctx, "k")
	r.must(err)
	watch, err := api.NewKVClient(r.plainAs(nodes[1], "leaked")).Watch(r.ctx, &api.WatchRequest{Key: []byte("k")})
	r.must(err)
	_, err = watch.Recv()
	r.must(err)

	r.bar(nodes[0], "leaked")
	r.put(nodes[0], "k", "after")
	_, err = thief.Get(r.ctx, "k")
	r.wantError(err, client.ErrPermission)
	for response, err := watch.Recv(); err == nil; response, err = watch.Recv() {
		if len(response.Events) > 0 {
			t.Fatalf("a watch delivers %v", response.Events)
		}
	}
	for _, n := range nodes {
		r.wantStatus(r.getAs(n, "leaked", "k"), codes.Unauthenticated, "barred from")
		if code, _ := r.fetchAs(n, "leaked", "/debug/pprof/heap"); code != 403 {
			t.Errorf("a profile answers %d", code)
		}
	}

	fresh := r.anotherCluster()
	_, err = r.dial(fresh).Admin().Restore(r.ctx, r.backUp(nodes[0]), nil)
	r.must(err)
	r.wantStatus(r.getAs(fresh, "leaked", "k"), codes.Unauthenticated, "barred from")

	wasBarred, err := r.dial(nodes[0]).Admin().Unbar(r.ctx, r.certificate("leaked"))
	if r.must(err); !wasBarred {
		t.Error("it was not barred")
	}
	r.must(r.getAs(nodes[1], "leaked", "k"))
}

func TestARetiredNodesCertificateCanBeBarred(t *testing.T) {
	r := newSecureRig(t)
	r.issue("own")
	first := r.cluster(1, 1)[0]
	admin, cfg := r.dial(first).Admin(), r.config(first)
	cfg.Certs = r.certsOf("node-own")
	id := r.awaitMember(r.start(cfg))
	for _, holder := range []string{"node", "node-own"} {
		_, err := admin.Bar(r.ctx, r.certificate(holder))
		r.wantError(err, client.ErrInvalid, "is using that certificate")
	}
	r.must(admin.Decommission(r.ctx, id, nil))

	open, err := api.NewBatchClient(r.plainAs(first, "node-own")).Exchange(r.ctx)
	r.must(err)
	_, err = open.Recv()
	r.must(err)
	r.bar(first, "node-own")
	for err == nil {
		_, err = open.Recv()
	}
	if status.Code(err) != codes.Unavailable {
		t.Errorf("its stream ends with %v", err)
	}

	cfg.Data = r.TempDir()
	impostor := r.start(cfg)
	r.awaitLog(impostor, "barred from")
	r.must(first.Close())
	again := first.cfg
	again.Join = []string{impostor.Addr()}
	r.awaitLog(r.start(again), "cannot connect to the node at \""+impostor.Addr()+"\": the certificate of \"node\" is barred")
}
