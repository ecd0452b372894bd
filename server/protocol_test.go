package server_test

import (
	"strings"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/cluster/peer"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

func TestANodeRefusesThoseThatShareNoProtocolVersion(t *testing.T) {
	r := newRig(t)
	n := r.cluster(1, 1)[0]
	conn := r.plain(n)
	if got := r.hello(n).Protocol.GetNewest(); got != rpc.Protocol().Newest {
		t.Errorf("Hello states version %d", got)
	}

	for stated, want := range map[string]codes.Code{"1-99": codes.OK, "98-99": codes.FailedPrecondition, "new": codes.InvalidArgument} {
		ctx := metadata.AppendToOutgoingContext(r.ctx, rpc.ProtocolKey, stated)
		_, helloErr := api.NewAdminClient(conn).Hello(ctx, &api.HelloRequest{})
		stream, err := api.NewBatchClient(conn).Exchange(ctx)
		r.must(err)
		_, streamErr := stream.Recv()
		for _, err := range []error{helloErr, streamErr} {
			refusal := status.Convert(err)
			if refusal.Code() != want || want == codes.FailedPrecondition && (len(refusal.Details()) != 1 || !strings.Contains(refusal.Message(), "upgrade the node")) {
				t.Errorf("a client that states %q got %v, want %v", stated, err, want)
			}
		}
	}
	r.awaitLog(n, "the client versions 98 to 99; upgrade the node")

	book := peer.NewAddressBook(&wire.NodeInfo{StoreId: "later", ClusterName: r.name, Protocol: &api.Protocol{Oldest: 98, Newest: 99}})
	pool := peer.NewPool(peer.NewHandshaker(book, peer.NewCopyDetector(nil), zap.NewNop()), nil, "", "")
	defer pool.Close()
	pool.VerifyNotCopy(r.ctx)
	_, err := pool.Peer(peer.Target{Address: n.Addr()}).Join(r.ctx, &wire.Nothing{})
	r.wantError(err, rpc.ErrProtocol, n.Addr(), "this node versions 98 to 99; upgrade that node")
	r.awaitLog(n, "that node versions 98 to 99; upgrade this node")
	r.awaitHealthy(n, 1)
}
