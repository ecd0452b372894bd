package kv

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/test/mocknet"
)

func TestMain(m *testing.M) {
	mocknet.Names()
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(mocknet.Serving))
}

// mock is node n1 of a cluster of one. It locates keys by itself, and leaves other requests to the test.
type mock struct {
	api.UnimplementedAdminServer
	api.UnimplementedBatchServer
	address string
	server  *grpc.Server

	phase     atomic.Int32
	clusterID atomic.Value
	// advertised is where n1 is said to be.
	advertised atomic.Value
	// freezes makes the next Survey hang, and every Hello after it.
	freezes, frozen atomic.Bool
	// upgraded makes the node speak only a later protocol.
	upgraded atomic.Bool
	// cutOff makes it refuse a Revoke for want of a lease, and id is the node that it claims to be in a Hello.
	cutOff   atomic.Bool
	id       atomic.Uint32
	hellos   chan struct{}
	requests chan request
}

// request is answered by one reply, or by nil to break its stream.
type request struct {
	*api.Request
	relayed bool
	reply   chan *api.Reply
}

func startMock(t *testing.T, phase api.HelloResponse_Phase) *mock {
	listener := listen(t)
	m := &mock{
		address: listener.Addr().String(), server: grpc.NewServer(rpc.ServerOptions()...),
		hellos: make(chan struct{}, 1), requests: make(chan request, 16),
	}
	m.phase.Store(int32(phase))
	m.clusterID.Store("ours")
	m.advertised.Store(m.address)
	api.RegisterAdminServer(m.server, m)
	api.RegisterBatchServer(m.server, m)
	go m.server.Serve(listener) //nolint:errcheck // It ends only when stopped.
	t.Cleanup(m.server.Stop)
	return m
}

// listen gives a port that takes connections and, unless it is served, never answers.
func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func (m *mock) nodes() []*api.NodeAddress {
	return []*api.NodeAddress{{Id: 1, Address: m.advertised.Load().(string)}}
}

func (m *mock) Hello(ctx context.Context, _ *api.HelloRequest) (*api.HelloResponse, error) {
	if m.frozen.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if err := m.checkProtocol(ctx); err != nil {
		return nil, err
	}
	hello := &api.HelloResponse{Phase: api.HelloResponse_Phase(m.phase.Load()), ClusterId: m.clusterID.Load().(string), Nodes: m.nodes()}
	hello.Node = m.id.Load()
	select {
	case m.hellos <- struct{}{}:
	default:
	}
	return hello, nil
}

func (m *mock) Survey(_ *api.SurveyRequest, stream api.Admin_SurveyServer) error {
	if err := stream.Send(&api.SurveyResponse{Nodes: []*api.NodeStatus{{Address: m.address}}}); err != nil {
		return err
	}
	if m.freezes.Load() {
		m.frozen.Store(true)
		<-stream.Context().Done()
	}
	return stream.Send(&api.SurveyResponse{Shards: []*api.ShardStatus{{}}})
}

func (m *mock) Exchange(stream api.Batch_ExchangeServer) error {
	if err := m.checkProtocol(stream.Context()); err != nil {
		return err
	}
	if m.phase.Load() != int32(member) {
		return errors.New("not a member")
	}
	err := errors.Join(
		stream.SendHeader(metadata.Pairs(rpc.ClusterIDKey, m.clusterID.Load().(string), rpc.NodeKey, "1")),
		stream.Send(&api.ReplyFrame{Clock: 1, Nodes: m.nodes()}),
	)
	for err == nil {
		var frame *api.RequestFrame
		frame, err = stream.Recv()
		for _, r := range frame.GetRequests() {
			reply := m.answer(stream.Context(), r)
			if reply == nil {
				return errors.New("broken")
			}
			reply.Id = r.Id
			err = stream.Send(&api.ReplyFrame{Replies: []*api.Reply{reply}})
		}
	}
	return err
}

func (m *mock) answer(ctx context.Context, r *api.Request) *api.Reply {
	if r.GetLocate() != nil {
		shard := meta.Descriptor{ID: meta.FirstShard, Generation: 1, Voters: []meta.ReplicaID{meta.NewReplicaID(1, 1)}}
		return &api.Reply{Routes: []*api.Route{{Shard: shard.Proto(), Leader: 1, Term: 1}}}
	}
	reply := make(chan *api.Reply, 1)
	m.requests <- request{r, len(metadata.ValueFromIncomingContext(ctx, rpc.RelayKey)) > 0, reply}
	select {
	case reply := <-reply:
		return reply
	case <-ctx.Done():
		return nil
	}
}

func (r request) succeed() { r.reply <- &api.Reply{Results: []*api.Result{{Revision: 7}}} }

func dial(t *testing.T, endpoints ...string) *Conn {
	c, err := Dial(hangGuard(t), endpoints, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

// startPut gives the write's error when it ends.
func startPut(ctx context.Context, c *Conn) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := c.Write(ctx, "k", Change{Value: []byte("v")})
		ended <- err
	}()
	return ended
}

// briefly is the context of a call that cannot succeed.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("the error is %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
	if err != nil && strings.Contains(err.Error(), "rpc error") {
		t.Errorf("%q shows a raw status", err)
	}
}
