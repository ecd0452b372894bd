package server_test

import (
	"errors"
	"io"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/rpc"
	"github.com/shardd/shardd/internal/wire"
)

// exchange opens a stream with some metadata, and reads its first frame.
func (r *rig) exchange(n *node, pairs ...string) (api.Batch_ExchangeClient, *api.ReplyFrame, error) {
	r.Helper()
	stream, err := api.NewBatchClient(r.plain(n)).Exchange(metadata.AppendToOutgoingContext(r.ctx, pairs...))
	r.must(err)
	first, err := stream.Recv()
	return stream, first, err
}

func gets(shard meta.ShardID, key string) *api.RequestFrame {
	op := &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{[]byte(key)}}}
	return &api.RequestFrame{Requests: []*api.Request{{Id: 1, Shard: uint64(shard), Op: op}}}
}

func TestExchangeChecksWhoIsMeant(t *testing.T) {
	r := newRig(t)
	n := r.cluster(1, 1)[0]
	_, _, err := r.exchange(n, rpc.ClusterIDKey, "another")
	r.wantStatus(err, codes.FailedPrecondition, "another cluster")
	_, _, err = r.exchange(n, rpc.NodeKey, "2")
	r.wantStatus(err, codes.FailedPrecondition, "is n1, not n2")

	stream, first, err := r.exchange(n, rpc.NodeKey, "1")
	if r.must(err); first.Clock == 0 || len(first.Nodes) != 1 {
		t.Errorf("the first frame is %v, want the clock and one node", first)
	}
	r.must(stream.Send(gets(meta.SystemShard, meta.ClusterKey)))
	_, err = stream.Recv()
	r.wantStatus(err, codes.PermissionDenied, "system shard")
}

func TestRelayedStreamIsAnsweredToItsEnd(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(2, 1)
	r.put(nodes[0], "a", "1")
	stream, _, err := r.exchange(nodes[1], rpc.NodeKey, "1", rpc.RelayKey, "1")
	r.must(err)
	r.must(stream.Send(gets(meta.FirstShard, "a")))
	r.must(stream.CloseSend())
	var replies []*api.Reply
	for err == nil {
		var frame *api.ReplyFrame
		frame, err = stream.Recv()
		replies = append(replies, frame.GetReplies()...)
	}
	if !errors.Is(err, io.EOF) || len(replies) != 1 || len(replies[0].Results) != 1 || string(replies[0].Results[0].Value) != "1" {
		t.Errorf("n1 answered %v through n2, and then %v", replies, err)
	}
}

func TestIdleStreamHearsOfANewNode(t *testing.T) {
	r := newRig(t)
	n := r.cluster(1, 1)[0]
	stream, frame, err := r.exchange(n)
	joiner := r.start(r.config(n))
	for err == nil && len(frame.Nodes) < 2 {
		frame, err = stream.Recv()
	}
	if r.must(err); frame.Nodes[1].Address != joiner.Addr() {
		t.Errorf("the nodes are %v, want n2 at %s", frame.Nodes, joiner.Addr())
	}
}

func TestPeerServiceIsOnlyForNodes(t *testing.T) {
	r := newRig(t)
	n := r.cluster(1, 1)[0]
	_, err := wire.NewPeerClient(r.plain(n)).Join(r.ctx, &wire.Nothing{})
	r.wantStatus(err, codes.PermissionDenied, "shardd.v1.KV")

	stream, err := r.peerOf(n).Carry(r.ctx)
	r.must(err)
	_, err = stream.CloseAndRecv()
	r.wantStatus(err, codes.FailedPrecondition, "member")
}
