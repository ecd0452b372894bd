package server_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/monitor/activity"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/server"
)

// auditedValue is the value of every key in the tests of the audit log.
const auditedValue = "the-secret-value"

// takeAudit gives the audit lines that nodes have logged since it was last called, each as "message: user call".
// A busy machine may make any call slow, so those lines are left out.
func (r *rig) takeAudit(nodes []*node) (lines []string) {
	r.Helper()
	for _, n := range nodes {
		for _, entry := range n.logged().TakeAll() {
			fields := entry.ContextMap()
			if text := fmt.Sprint(entry.Message, fields); strings.Contains(text, auditedValue) {
				r.Errorf("a value is logged: %s", text)
			}
			if entry.LoggerName != "audit" || strings.HasPrefix(entry.Message, "slow call") {
				continue
			}
			if _, _, err := net.SplitHostPort(fmt.Sprint(fields["address"])); err != nil {
				r.Errorf("the line %q %v has no address", entry.Message, fields)
			}
			lines = append(lines, fmt.Sprintf("%s: %s %s", entry.Message, fields["user"], fields["call"]))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestEachAuditedCallIsLoggedOnce(t *testing.T) {
	r := newSecureRig(t, "alice", "nobody")
	nodes, root := r.steadyCluster(3)
	admin, ctx := root.Admin(), r.ctx
	r.takeAudit(nodes)
	logs := func(want ...string) {
		t.Helper()
		if got := r.takeAudit(nodes); !slices.Equal(got, want) {
			t.Errorf("the nodes logged %q, want %q", got, want)
		}
	}
	r.grant(nodes[1], "alice", client.RightWrite, "app/")
	logs("administrative call: root Admin.Grant")
	r.must(admin.Split(ctx, "app/b", "app/c"))
	logs("administrative call: root Batch.Split")
	shard, err := admin.Locate(ctx, "app/b")
	r.must(err)
	r.must(admin.Transfer(ctx, shard.ID, shard.Leader%3+1))
	logs("administrative call: root Batch.Transfer")
	r.must(admin.Check(ctx, func(client.ShardCheck) {}))
	logs("administrative call: root Batch.Check")
	r.wantError(admin.Set(ctx, "balance", "maybe"), client.ErrInvalid)
	logs("administrative call: root Admin.Set")
	r.fetchAs(nodes[0], "root", "/debug/pprof/heap")
	logs("administrative call: root GET /debug/pprof/heap")

	alice, plain := r.dialAs(nodes[0], "alice"), api.NewKVClient(r.plainAs(nodes[2], "alice"))
	fill := func() {
		for _, key := range []string{"app/a", "app/b", "app/c"} {
			r.must(errorOf(alice.Put(ctx, key, []byte(auditedValue))))
		}
	}
	fill()
	r.must(errorOf(admin.Status(ctx)))
	logs()
	for range 2 { // The second time the range is empty.
		r.must(errorOf(alice.DeleteRange(ctx, client.Prefix("app/"))))
		logs("range deletion: alice Batch.DeleteRange")
	}
	fill()
	r.must(errorOf(plain.DeleteRange(ctx, &api.DeleteRangeRequest{Prefix: []byte("app/")})))
	logs("range deletion: alice KV.DeleteRange")
	for _, prefix := range []string{"app/a", "app/"} { // Within one shard, and over several.
		fill()
		r.must(errorOf(alice.Update(ctx, func(tx *client.Tx) error {
			tx.DeleteRange(client.Prefix(prefix))
			return nil
		})))
		logs("range deletion: alice Batch.Commit")
	}

	r.must(admin.Grant(ctx, client.Grant{User: "alice", Right: client.RightRead, Prefix: "app"}))
	r.takeAudit(nodes)
	r.wantError(errorOf(alice.Put(ctx, "apple", []byte(auditedValue))), client.ErrPermission)
	logs("access refused: alice Batch.Write")
	r.wantError(errorOf(alice.Get(ctx, "other")), client.ErrPermission)
	logs("access refused: alice Batch.Get")
	r.wantError(errorOf(alice.DeleteRange(ctx, client.Prefix("app"))), client.ErrPermission)
	logs("access refused: alice Batch.Scan")
	r.wantError(errorOf(alice.Admin().Top(ctx, client.TopQuery{})), client.ErrPermission)
	logs("access refused: alice Admin.Top")
	r.wantStatus(errorOf(plain.Put(ctx, &api.PutRequest{Key: []byte("other"), Value: []byte(auditedValue)})), codes.PermissionDenied, "lacks")
	logs("access refused: alice KV.Put")
	r.wantStatus(errorOf(plain.DeleteRange(ctx, &api.DeleteRangeRequest{All: true})), codes.PermissionDenied, "lacks")
	logs("access refused: alice KV.DeleteRange")
	stranger := r.plainWith(nodes[0], credentials.NewTLS(r.stockTLS(r.authority()+"/root")))
	r.wantStatus(errorOf(api.NewKVClient(stranger).Get(ctx, &api.GetRequest{})), codes.Unauthenticated, "unknown authority")
	logs("access refused: root KV.Get")
	r.fetchAs(nodes[0], "alice", "/debug/pprof/heap")
	logs("access refused: alice GET /debug/pprof/heap")

	// This client asks several nodes for a route, and each refuses.
	r.wantError(errorOf(r.dialAs(nodes[0], "nobody").Get(ctx, "k")), client.ErrPermission)
	if got := slices.Compact(r.takeAudit(nodes)); !slices.Equal(got, []string{"access refused: nobody Batch.Locate"}) {
		t.Errorf("for a user without grants the nodes logged %q", got)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func callsBy(table client.UsageTable) map[string]int64 {
	calls := map[string]int64{}
	for _, row := range table.Rows {
		if row.Calls > 0 {
			calls[row.Name] = row.Calls
		}
	}
	return calls
}

func TestTopCountsEachCallOnceUnderItsCaller(t *testing.T) {
	r := newSecureRig(t, "alice", "bob", "carol")
	nodes := r.cluster(2, 1)
	for _, user := range []string{"alice", "bob", "carol"} {
		r.grant(nodes[0], user, client.RightWrite, "")
	}
	admin := r.dial(nodes[0]).Admin()
	r.must(admin.Split(r.ctx, "m"))
	home, err := admin.Locate(r.ctx, "a")
	r.must(err)
	far := nodes[2-home.Leader] // It forwards and relays.

	alice, bob := r.dialAs(far, "alice"), api.NewKVClient(r.plainAs(far, "bob"))
	for i := range 5 {
		r.must(errorOf(alice.Put(r.ctx, fmt.Sprint("a/", i), make([]byte, 1000))))
	}
	for range 3 {
		// A user cannot pass for one at another address.
		claiming := metadata.AppendToOutgoingContext(r.ctx, rpc.AddressKey, "elsewhere:1")
		r.must(errorOf(bob.Get(claiming, &api.GetRequest{Key: []byte("a/0")})))
	}
	r.must(errorOf(bob.Txn(r.ctx, &api.TxnRequest{Then: []*api.Operation{
		{Key: &api.Operation_Put{Put: []byte("m")}}, {Key: &api.Operation_Put{Put: []byte("l")}},
	}})))
	get := &api.Request{Shard: uint64(home.ID), Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{[]byte("c:1"), []byte("c:2")}}}}
	r.must(errorOf(r.ask(r.plainAs(far, "carol"), get, rpc.NodeKey, fmt.Sprint(uint32(home.Leader)), rpc.RelayKey, "1", rpc.AddressKey, "elsewhere:1")))

	top, err := admin.Top(r.ctx, client.TopQuery{Span: time.Minute})
	r.must(err)
	prefixes := callsBy(top.Prefixes)
	if users := fmt.Sprint(callsBy(top.Users)); users != "map[alice:5 bob:4 carol:2]" || prefixes["a/"] != 8 || prefixes["c:"] != 2 {
		t.Errorf("the calls by user are %v, and by prefix %v", users, prefixes)
	}
	if hosts := callsBy(top.Hosts); hosts["elsewhere"] != 0 || len(callsBy(top.Connections)) != 3 || top.Total.Calls != 11 {
		t.Errorf("the calls by address are %v", top.Connections)
	}
	if alices, bobs := top.Users.Rows[0], top.Users.Rows[1]; alices.BytesIn < 5000 || bobs.BytesOut < 3000 || alices.Wait <= 0 || bobs.Wait <= 0 {
		t.Errorf("the users have cost %+v", top.Users)
	}

	sizes, err := bob.Sizes(r.ctx, &api.SizesRequest{Delimiter: []byte("/")})
	r.must(err)
	first, err := sizes.Recv()
	if r.must(err); string(first.Groups[0].Prefix) != "a/" || first.Groups[0].Keys != 5 || first.Groups[0].Bytes != 5015 {
		t.Errorf("the sizes are %v", first)
	}

	r.must(far.Close())
	top, err = r.dial(nodes[home.Leader-1]).Admin().Top(r.ctx, client.TopQuery{})
	if r.must(err); !slices.Equal(top.Silent, []client.NodeID{3 - home.Leader}) {
		t.Errorf("the silent nodes are %v", top.Silent)
	}
}

func TestASlowCallIsLogged(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(2, 1)
	home, err := r.dial(nodes[0]).Admin().Locate(r.ctx, "k")
	r.must(err)
	r.must(server.CloseCluster(nodes[home.Leader-1].Server))
	survivor := nodes[2-home.Leader]
	ctx, cancel := context.WithTimeout(r.ctx, 2*activity.SlowCall)
	defer cancel()
	if _, err := api.NewKVClient(r.plain(survivor)).Put(ctx, &api.PutRequest{Key: []byte("k"), Value: []byte(auditedValue)}); err == nil {
		t.Fatal("a put succeeded without its shard")
	}
	r.awaitLog(survivor, "slow call")
	if slow := survivor.logs.FilterMessage("slow call").All(); len(slow) != 1 || slow[0].ContextMap()["key"] != "k" {
		t.Errorf("the slow calls are %v", slow)
	}
	r.takeAudit([]*node{survivor})
}

// unread is a log's pipe that takes nothing until the channel is closed.
type unread chan struct{}

func (u unread) Write(line []byte) (int, error) {
	<-u
	return len(line), nil
}

func TestAStalledLogStallsNoCall(t *testing.T) {
	r := newRig(t)
	pipe, cfg := make(unread), r.config()
	cfg.Logger = zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(pipe), zap.DebugLevel))
	running, err := server.Start(cfg)
	r.must(err)
	defer running.Close()
	defer close(pipe)
	db := r.dial(&node{Server: running})
	r.must(errorOf(db.Admin().Init(r.ctx, 1, nil)))
	r.must(db.Admin().Split(r.ctx, "m"))
	r.must(errorOf(db.Put(r.ctx, "k", nil)))
	if deleted, err := db.DeleteRange(r.ctx, client.Prefix("k")); err != nil || deleted != 1 {
		t.Errorf("deleted %d keys: %v", deleted, err)
	}
}
