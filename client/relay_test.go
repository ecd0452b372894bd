package client_test

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/test/expect"
)

// forwardedPort leads to one node. On loopback every address can be reached, so it also replaces those that the
// cluster advertises with one that never answers.
type forwardedPort struct {
	api.UnimplementedAdminServer
	api.UnimplementedBatchServer
	node    *grpc.ClientConn
	nowhere string
}

func forward(t *testing.T, address string) string {
	node, err := rpc.Dial(address)
	expect.NoError(t, err)
	t.Cleanup(func() { node.Close() })
	port := &forwardedPort{node: node, nowhere: listen(t).Addr().String()}
	server, listener := grpc.NewServer(rpc.ServerOptions()...), listen(t)
	api.RegisterAdminServer(server, port)
	api.RegisterBatchServer(server, port)
	go server.Serve(listener) //nolint:errcheck // It ends only when stopped.
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func (p *forwardedPort) hide(nodes []*api.NodeAddress) {
	for _, node := range nodes {
		node.Address = p.nowhere
	}
}

func (p *forwardedPort) Hello(ctx context.Context, request *api.HelloRequest) (*api.HelloResponse, error) {
	hello, err := api.NewAdminClient(p.node).Hello(ctx, request)
	p.hide(hello.GetNodes())
	return hello, err
}

func (p *forwardedPort) Exchange(front api.Batch_ExchangeServer) error {
	meant, _ := metadata.FromIncomingContext(front.Context())
	back, err := api.NewBatchClient(p.node).Exchange(metadata.NewOutgoingContext(front.Context(), meant))
	if err != nil {
		return err
	}
	go func() {
		for frame, err := front.Recv(); err == nil && back.Send(frame) == nil; {
			frame, err = front.Recv()
		}
	}()
	header, _ := back.Header()
	for err = front.SendHeader(header); err == nil; {
		var frame *api.ReplyFrame
		if frame, err = back.Recv(); err == nil {
			p.hide(frame.Nodes)
			err = front.Send(frame)
		}
	}
	return err
}

func TestOneForwardedPortReachesEveryLeader(t *testing.T) {
	ctx := hangGuard(t)
	cluster := unbalanced(ctx, t)
	admin := cluster.Client.Admin()
	keys := []string{"a", "b", "c"}
	expect.NoError(t, admin.Split(ctx, keys[1:]...))
	for i, key := range keys {
		shard, err := admin.Locate(ctx, key)
		expect.NoError(t, err)
		expect.NoError(t, admin.Transfer(ctx, shard.ID, shard.Replicas[i]))
	}

	c := dial(ctx, t, forward(t, cluster.Endpoints[0]))
	fill(ctx, t, c, keys)
	checkScan(ctx, t, c, keys, client.Range{}, 0, false, false)
}
