package server_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/monitor/logqueue"
	"github.com/shardd/shardd/internal/test/mocknet"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/server"
)

func TestMain(m *testing.M) {
	mocknet.Names()
	// memberlist's Shutdown does not interrupt a probe that is waiting for its answer.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/hashicorp/memberlist.(*Memberlist).probeNode"), goleak.IgnoreAnyFunction(mocknet.Serving))
}

// rig starts the nodes of one test. Its cluster name keeps them apart from those of tests that run beside it.
type rig struct {
	*testing.T
	// ctx only turns a hang into a failure.
	ctx  context.Context
	name string
	// anyPort is an address to listen on.
	anyPort string
	// certs is empty, or holds a directory for each user. The nodes then use TLS, and the rig acts as root.
	certs string
	// etcd says that the clusters which the rig founds serve etcd's API.
	etcd bool
}

// newRig is for most tests. Each starts real nodes, and together they take minutes, so -short leaves them out.
func newRig(t *testing.T) *rig {
	short.Skip(t)
	return newShortRig(t)
}

// newShortRig is for the few tests that -short runs too.
func newShortRig(t *testing.T) *rig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return &rig{T: t, ctx: ctx, name: rand.Text(), anyPort: ownLoopback()}
}

// ownLoopback picks a loopback host at random, where the system has more than one. Nothing else then takes a port
// between a node's stop and its restart.
func ownLoopback() string {
	var random [2]byte
	_, _ = rand.Read(random[:])
	address := fmt.Sprintf("127.%d.%d.2:0", random[0], random[1])
	probe, err := net.Listen("tcp", address)
	if err != nil {
		return "127.0.0.1:0"
	}
	_ = probe.Close()
	return address
}

type node struct {
	*server.Server
	cfg  server.Config
	logs *observer.ObservedLogs
}

// logged is the node's log, with the lines that were still in its queue.
func (n *node) logged() *observer.ObservedLogs {
	_ = n.cfg.Logger.Sync()
	return n.logs
}

func (r *rig) config(join ...*node) server.Config {
	cfg := server.Config{Data: r.TempDir(), Listen: r.anyPort, HTTP: "127.0.0.1:0", Cluster: r.name, Memory: 64 << 20, Certs: r.certsOf("node")}
	for _, other := range join {
		cfg.Join = append(cfg.Join, other.Addr())
	}
	return cfg
}

func (r *rig) start(cfg server.Config) *node {
	r.Helper()
	core, logs := observer.New(zap.InfoLevel)
	cfg.Logger = logqueue.Wrap(zap.New(core))
	running, err := server.Start(cfg)
	r.must(err)
	r.Cleanup(func() {
		r.must(running.Close())
		if r.Failed() {
			for _, entry := range logs.All() {
				r.Log(running.Addr(), entry.Time.Format(time.StampMilli), entry.Message, entry.ContextMap())
			}
		}
	})
	return &node{Server: running, cfg: cfg, logs: logs}
}

// restart runs a stopped node's directory on an address, with no seeds.
func (r *rig) restart(n *node, listen string) *node {
	r.Helper()
	cfg := n.cfg
	cfg.Listen, cfg.Join = listen, nil
	return r.start(cfg)
}

// nodes starts nodes that each join all the earlier ones.
func (r *rig) nodes(count int) (nodes []*node) {
	r.Helper()
	for range count {
		nodes = append(nodes, r.start(r.config(nodes...)))
	}
	return nodes
}

// cluster starts and initialises nodes, and returns them in order of id. Balancing is off, so shards stay put.
func (r *rig) cluster(count, replicas int) []*node {
	r.Helper()
	started := r.nodes(count)
	_, err := r.dial(started[count-1]).Admin().Init(r.ctx, replicas, nil, client.ServeEtcd(r.etcd))
	r.must(err)
	r.must(r.dial(started[count-1]).Admin().Set(r.ctx, "balance", "off"))
	nodes := make([]*node, count)
	for _, n := range started {
		nodes[r.awaitMember(n)-1] = n
	}
	return nodes
}

func (r *rig) dial(n *node) *client.Client {
	r.Helper()
	c, err := client.Dial(r.ctx, client.Config{Endpoints: []string{n.Addr()}, Certs: r.certsOf("root")})
	r.must(err)
	r.Cleanup(func() { _ = c.Close() })
	return c
}

// plain connects as a program in another language would, with none of the project's settings.
func (r *rig) plain(n *node) *grpc.ClientConn {
	r.Helper()
	if r.certs != "" {
		return r.plainAs(n, "root")
	}
	return r.plainWith(n, insecure.NewCredentials())
}

func (r *rig) plainWith(n *node, security credentials.TransportCredentials) *grpc.ClientConn {
	r.Helper()
	conn, err := grpc.NewClient("passthrough:///"+n.Addr(), grpc.WithTransportCredentials(security))
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *rig) hello(n *node) *api.HelloResponse {
	r.Helper()
	conn := r.plain(n)
	defer conn.Close()
	hello, err := api.NewAdminClient(conn).Hello(r.ctx, &api.HelloRequest{})
	r.must(err)
	return hello
}

func (r *rig) awaitMember(n *node) client.NodeID {
	r.Helper()
	r.await(n.Addr()+" is a member", func() bool { return r.hello(n).Phase == api.HelloResponse_MEMBER })
	return client.NodeID(r.hello(n).Node)
}

// awaitHealthy waits until one node sees a healthy cluster with so many live nodes.
func (r *rig) awaitHealthy(n *node, live int) {
	r.Helper()
	admin := r.dial(n).Admin()
	r.await(fmt.Sprintf("the cluster is healthy with %d live nodes", live), func() bool {
		status, err := admin.Status(r.ctx)
		return err == nil && status.Healthy && status.Live == live
	})
}

func (r *rig) awaitLog(n *node, snippet string) {
	r.Helper()
	r.await(n.Addr()+" logs "+snippet, func() bool { return n.logs.FilterMessageSnippet(snippet).Len() > 0 })
}

func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	for !holds() {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-r.ctx.Done():
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) put(n *node, key, value string) {
	r.Helper()
	_, err := r.dial(n).Put(r.ctx, key, []byte(value))
	r.must(err)
}

func (r *rig) wantValue(n *node, key, want string) {
	r.Helper()
	got, err := r.dial(n).Get(r.ctx, key)
	if r.must(err); string(got.Value) != want {
		r.Fatalf("%s holds %q, want %q", key, got.Value, want)
	}
}

func (r *rig) fetch(n *node, path string) (code int, body string) {
	r.Helper()
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, "http://"+n.HTTPAddr()+path, nil)
	r.must(err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	r.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	r.must(err)
	return response.StatusCode, string(text)
}

func (r *rig) wantError(err, kind error, words ...string) {
	r.Helper()
	if !errors.Is(err, kind) || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		r.Fatalf("the error is %v, want %v and the words %q", err, kind, words)
	}
}

// race runs two operators' commands at once, and returns the index of the only one that succeeds, and the other's error.
func (r *rig) race(commands ...func() error) (winner int, loss error) {
	r.Helper()
	errs := make([]error, len(commands))
	var running sync.WaitGroup
	for i, command := range commands {
		running.Go(func() { errs[i] = command() })
	}
	running.Wait()
	if (errs[0] == nil) == (errs[1] == nil) {
		r.Fatalf("the commands ended with %v, want one winner", errs)
	}
	return slices.Index(errs, nil), errors.Join(errs...)
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}
