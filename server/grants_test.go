package server_test

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
)

func lastError[T any](sequence iter.Seq2[T, error]) (last error) {
	for _, last = range sequence {
		if last != nil {
			break
		}
	}
	return last
}

func TestAUserWorksWithinTheirGrants(t *testing.T) {
	r := newSecureRig(t, "alice", "bob")
	nodes := r.cluster(3, 3)
	root, alice := r.dial(nodes[0]), r.dialAs(nodes[1], "alice")
	r.must(root.Admin().Split(r.ctx, "a/m", "b/"))
	r.put(nodes[0], "b/rate", "3")
	r.put(nodes[0], "c/secret", "hidden-value")

	_, err := alice.Get(r.ctx, "a/x")
	r.wantError(err, client.ErrPermission, `"alice"`, `"a/x"`, "read")
	r.grant(nodes[0], "alice", client.RightWrite, "a/")
	r.grant(nodes[0], "alice", client.RightRead, "b/")

	_, err = alice.Update(r.ctx, func(tx *client.Tx) error {
		rate, err := tx.Get(r.ctx, "b/rate")
		tx.Put("a/a", rate.Value)
		tx.Put("a/z", rate.Value)
		return errors.Join(err, lastError(tx.Scan(r.ctx, client.Prefix("a/"))))
	})
	r.must(err)
	r.wantValue(nodes[2], "a/z", "3")
	lock, err := alice.Lock(r.ctx, "a/lock")
	r.must(err)
	r.must(lock.Unlock(r.ctx))
	r.must(lastError(alice.Scan(r.ctx, client.Prefix("a/"), client.Reverse(), client.Delimiter("/"))))

	_, err = alice.Update(r.ctx, func(tx *client.Tx) error {
		tx.Put("a/a", nil)
		tx.Put("b/rate", nil)
		return nil
	})
	r.wantError(err, client.ErrPermission, `"alice" lacks the write right on the key "b/rate"`)
	r.wantValue(nodes[2], "a/a", "3")
	_, err = alice.GetMany(r.ctx, []string{"a/a", "c/secret"})
	r.wantError(err, client.ErrPermission, `read right on the key "c/secret"`)
	r.wantError(lastError(alice.Scan(r.ctx, client.Range{Start: "b/"})), client.ErrPermission, `read right on the keys from "b/" on`)
	r.wantError(lastError(alice.Watch(r.ctx, client.Prefix("c/"), 0)), client.ErrPermission, `the keys under "c/"`)
	_, err = alice.DeleteRange(r.ctx, client.Prefix("b/"))
	r.wantError(err, client.ErrPermission, "write right")
	r.wantError(alice.Admin().Split(r.ctx, "a/b"), client.ErrPermission, "admin right")
	r.wantError(alice.Admin().Grant(r.ctx, client.Grant{User: "alice", Right: client.RightAdmin}), client.ErrPermission, "admin right")
	deleted, err := alice.DeleteRange(r.ctx, client.Prefix("a/"))
	if r.must(err); deleted != 2 {
		t.Errorf("deleted %d keys, want 2", deleted)
	}

	// Calls that share batches with refused ones each get their own answer.
	var callers sync.WaitGroup
	for i := range 200 {
		callers.Go(func() {
			key, want := fmt.Sprint("a/n", i), error(nil)
			if i%2 == 0 {
				key, want = fmt.Sprint("a0", i), client.ErrPermission
			}
			sum, addErr := alice.Add(r.ctx, key, int64(i))
			got, getErr := alice.Get(r.ctx, key)
			if !errors.Is(addErr, want) || !errors.Is(getErr, want) || want == nil && (sum != int64(i) || string(got.Value) != fmt.Sprint(i)) {
				t.Errorf("%s: the add gave %d, %v and the get %q, %v", key, sum, addErr, got.Value, getErr)
			}
		})
	}
	callers.Wait()
	r.must(alice.Close())

	// A restarted node enforces the grants from its own copy of the record.
	r.must(nodes[2].Close())
	again := r.restart(nodes[2], r.anyPort)
	_, err = api.NewKVClient(r.plainAs(again, "bob")).Get(r.ctx, &api.GetRequest{Key: []byte("b/rate")})
	r.wantStatus(err, codes.PermissionDenied, `"bob"`)
}

func TestUsersDoNotShareRetryRecords(t *testing.T) {
	r := newSecureRig(t, "alice", "bob")
	n := r.cluster(1, 1)[0]
	sent := int64(0)
	for _, user := range []string{"alice", "bob"} {
		r.grant(n, user, client.RightWrite, "")
		conn := r.plainAs(n, user)
		sent++
		for range 2 {
			added, err := api.NewKVClient(conn).Add(r.ctx, &api.AddRequest{Key: []byte("plain"), Delta: 1, RequestId: "same"})
			r.must(err)
			writes := &api.Writes{Session: make([]byte, 16), Writes: []*api.Write{{Kind: api.Write_ADD, Key: []byte("batched"), Delta: 1}}}
			reply, err := r.ask(conn, &api.Request{Shard: uint64(meta.FirstShard), Op: &api.Request_Writes{Writes: writes}}, rpc.NodeKey, "1")
			if r.must(err); added.Sum != sent || len(reply.Results) != 1 || reply.Results[0].Sum != sent {
				t.Errorf("%s got %d and {%v}, want sums of %d", user, added.Sum, reply, sent)
			}
		}
	}
}

func TestARevokeEndsWatchesAndHoldsOnEveryNode(t *testing.T) {
	r := newSecureRig(t, "alice")
	nodes := r.cluster(3, 1)
	root, alice := r.dial(nodes[0]), r.dialAs(nodes[1], "alice")
	r.grant(nodes[0], "alice", client.RightRead, "a/")
	r.grant(nodes[0], "alice", client.RightWrite, "b/")
	watch := func(prefix string) func() (client.Change, error, bool) {
		next, stop := iter.Pull2(alice.Watch(r.ctx, client.Prefix(prefix), 0))
		r.Cleanup(stop)
		_, err, _ := next()
		r.must(err)
		return next
	}
	lost, kept := watch("a/"), watch("b/")
	var stubs []api.KVClient
	for _, n := range nodes {
		stubs = append(stubs, api.NewKVClient(r.plainAs(n, "alice")))
	}
	var plain []api.KV_WatchClient
	for _, key := range []string{"a/quiet", "a/k"} {
		stream, err := stubs[2].Watch(r.ctx, &api.WatchRequest{Key: []byte(key)})
		r.must(err)
		_, err = stream.Recv()
		r.must(err)
		plain = append(plain, stream)
	}

	revocation, err := root.Admin().Revoke(r.ctx, client.Grant{User: "alice", Right: client.RightRead, Prefix: "a/"})
	r.must(err)
	if want := []client.Grant{{User: "alice", Right: client.RightRead, Prefix: "a/"}}; !slices.Equal(revocation.Removed, want) || len(revocation.Unconfirmed) > 0 {
		t.Fatalf("the revocation is %+v", revocation)
	}
	for _, stub := range stubs {
		_, err := stub.Get(r.ctx, &api.GetRequest{Key: []byte("a/k")})
		r.wantStatus(err, codes.PermissionDenied, `"alice"`)
	}
	r.put(nodes[0], "a/k", "after")
	r.put(nodes[0], "b/k", "after")
	r.wantError(nextEvents(lost), client.ErrPermission, `"a/"`)
	r.must(nextEvents(kept))
	for _, stream := range plain {
		response, err := stream.Recv()
		for err == nil && len(response.Events) == 0 {
			response, err = stream.Recv()
		}
		r.wantStatus(err, codes.PermissionDenied, `"alice"`)
	}

	r.must(nodes[2].Close())
	revocation, err = root.Admin().Revoke(r.ctx, client.Grant{User: "alice", Right: client.RightRead})
	if r.must(err); len(revocation.Removed) != 1 || !slices.Equal(revocation.Unconfirmed, []client.NodeID{3}) {
		t.Errorf("with n3 down the revocation is %+v", revocation)
	}
}

// nextEvents passes over a watch's marks of progress.
func nextEvents(next func() (client.Change, error, bool)) error {
	for {
		if change, err, _ := next(); err != nil || len(change.Events) > 0 {
			return err
		}
	}
}
