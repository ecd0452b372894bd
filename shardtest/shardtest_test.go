package shardtest_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/shardtest"
)

func TestStartGivesAClusterThatServes(t *testing.T) {
	t.Parallel()
	cluster := shardtest.Start(t)
	revision, err := cluster.Client.Put(t.Context(), "greeting", []byte("hello"))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := cluster.Client.Get(t.Context(), "greeting"); err != nil || string(got.Value) != "hello" || got.Revision != revision {
		t.Errorf("got %+v, %v after a put at revision %d", got, err, revision)
	}
	nodes, err := cluster.Client.Admin().Nodes(t.Context())
	if err != nil || len(nodes) != 4 || nodes[3].Address != cluster.Endpoints[3] || nodes[3].Replicas != 0 {
		t.Errorf("the nodes are %+v, %v; want four, the last without a replica", nodes, err)
	}
}

func TestTheExample(t *testing.T) {
	t.Parallel()
	testFailover(t)
}

func TestNodesStopAndComeBack(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	cluster := shardtest.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	if _, err := cluster.Client.Add(ctx, "visits", 1); err != nil {
		t.Fatal(err)
	}
	cluster.Stop(1)
	cluster.Stop(2)
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if _, err := cluster.Client.Get(brief, "visits"); !errors.Is(err, client.ErrUnavailable) {
		t.Errorf("without a majority, a get gave %v", err)
	}

	squatter, err := net.Listen("tcp", cluster.Endpoints[0])
	if err == nil { // Otherwise another program has been quicker, which does as well.
		defer squatter.Close()
	}
	former := cluster.Endpoints[0]
	cluster.Restart(1)
	cluster.Restart(3)
	if visits, err := cluster.Client.Add(ctx, "visits", 1); visits != 2 || squatter != nil && cluster.Endpoints[0] == former {
		t.Errorf("after the restarts there are %d visits (%v), and n1 has gone from %s to %s", visits, err, former, cluster.Endpoints[0])
	}
}

func TestStartEtcdGivesAClusterForEtcdsClients(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	cluster := shardtest.StartEtcd(t)
	conn, err := grpc.NewClient(cluster.Endpoints[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := pb.NewKVClient(conn).Put(t.Context(), &pb.PutRequest{Key: []byte("greeting"), Value: []byte("hello")}); err != nil {
		t.Fatal(err)
	}
	if got, err := cluster.Client.Get(t.Context(), "greeting"); err != nil || string(got.Value) != "hello" || got.Revision != 2 {
		t.Errorf("got %+v, %v after the first put", got, err)
	}
}
