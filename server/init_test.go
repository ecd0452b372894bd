package server_test

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
)

func (r *rig) askInit(n *node, replicas uint32) *api.InitResponse {
	r.Helper()
	response, err := api.NewAdminClient(r.plain(n)).Init(r.ctx, &api.InitRequest{Replicas: replicas})
	r.must(err)
	return response
}

func TestSecondInitChangesNothing(t *testing.T) {
	r := newShortRig(t)
	nodes := r.cluster(4, 3)
	r.put(nodes[0], "a", "1")
	for _, n := range nodes {
		if created, err := r.dial(n).Admin().Init(r.ctx, 1, nil); created || err != nil {
			t.Fatalf("a second init gave created = %v, %v", created, err)
		}
	}
	r.wantValue(nodes[3], "a", "1")
	shard, err := r.dial(nodes[3]).Admin().Locate(r.ctx, "a")
	if r.must(err); !slices.Equal(shard.Replicas, []client.NodeID{1, 2, 3}) {
		t.Errorf("the first shard is on %v, want n1 to n3", shard.Replicas)
	}
	r.awaitHealthy(nodes[0], 4)
}

func TestSimultaneousInitsFoundOneCluster(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes(4)
	var inits errgroup.Group
	created := make([]bool, len(nodes))
	for i, n := range nodes {
		admin := r.dial(n).Admin()
		inits.Go(func() (err error) {
			created[i], err = admin.Init(r.ctx, 3, nil)
			return err
		})
	}
	r.must(inits.Wait())
	if first := slices.Index(created, true); first < 0 || slices.Contains(created[first+1:], true) {
		t.Errorf("created = %v, want exactly one true", created)
	}
	r.awaitHealthy(nodes[0], 4)
}

func TestInitWaitsForEnoughNodes(t *testing.T) {
	r := newRig(t)
	nodes := r.nodes(2)
	if got := r.askInit(nodes[1], 3).WaitingFor; !strings.Contains(got, "1 more node") {
		t.Fatalf("init is waiting for %q, want one more node", got)
	}
	if response := r.askInit(r.start(r.config(nodes[1])), 3); !response.Created {
		t.Fatalf("with three nodes init gave %v", response)
	}
	r.awaitHealthy(nodes[0], 3)
}

func TestInitWaitsForEveryJoinAddress(t *testing.T) {
	r := newRig(t)
	absent := r.start(r.config())
	cfg := r.config(absent)
	r.must(absent.Close())
	lone := r.start(cfg)
	if got := r.askInit(lone, 1).WaitingFor; !strings.Contains(got, absent.Addr()) {
		t.Fatalf("init is waiting for %q, want %s", got, absent.Addr())
	}
	if phase := r.hello(lone).Phase; phase != api.HelloResponse_JOINING {
		t.Errorf("a node whose seed is silent is %v: it cannot know that there is no cluster", phase)
	}
	r.restart(absent, absent.Addr())
	if response := r.askInit(lone, 1); !response.Created {
		t.Fatalf("with its seed up init gave %v", response)
	}
}

func TestInitRefusesAnEvenNumberOfReplicas(t *testing.T) {
	r := newRig(t)
	_, err := api.NewAdminClient(r.plain(r.start(r.config()))).Init(r.ctx, &api.InitRequest{Replicas: 2})
	r.wantStatus(err, codes.InvalidArgument, "1, 3, 5 or 7")
}
