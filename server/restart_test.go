package server_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/client"
)

func (r *rig) awaitReady(n *node) {
	r.Helper()
	r.await(n.Addr()+" is ready", func() bool {
		code, _ := r.fetch(n, "/readyz")
		return code == http.StatusOK
	})
}

func TestCloseHandsLeadershipsOver(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(3, 3)
	admin := r.dial(nodes[1]).Admin()
	r.must(admin.Split(r.ctx, "g", "m", "t"))
	shards, err := admin.Shards(r.ctx)
	r.must(err)
	for _, shard := range shards {
		r.must(admin.Transfer(r.ctx, shard.ID, 1))
	}
	r.must(nodes[0].Close())
	r.awaitLog(nodes[1], "n1 has stopped") // Without notice, it would be "down".
	if warnings := nodes[0].logs.FilterMessageSnippet("stopping with leaderships").All(); len(warnings) > 0 || nodes[0].Err() != nil {
		t.Errorf("the node stopped with %v and %v", nodes[0].Err(), warnings)
	}
	r.put(nodes[1], "z", "1")
}

func TestCloseAnswersTheKVCallsThatItHasBegun(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(3, 3)
	r.must(r.dial(nodes[0]).Admin().Transfer(r.ctx, 2, 1))
	kv := api.NewKVClient(r.plain(nodes[0]))
	var callers, started sync.WaitGroup
	acknowledged := make([]int64, 8)
	for i := range acknowledged {
		started.Add(1)
		callers.Go(func() {
			start := sync.OnceFunc(started.Done)
			defer start()
			for ; ; start() {
				response, err := kv.Add(r.ctx, &api.AddRequest{Key: fmt.Append(nil, i), Delta: 1})
				if err != nil {
					if status.Code(err) != codes.Unavailable {
						t.Errorf("a call ended with %v", err)
					}
					return
				}
				acknowledged[i] = response.Sum
			}
		})
	}
	started.Wait()
	r.must(nodes[0].Close())
	callers.Wait()
	for i, sum := range acknowledged {
		r.wantValue(nodes[1], fmt.Sprint(i), fmt.Sprint(sum))
	}
}

func TestAReadyNodeHasWhatItMissed(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(3, 3)
	db := r.dial(nodes[0])
	r.must(nodes[2].Close())
	r.must(db.Admin().Split(r.ctx, "2", "4"))
	const values, size = 6, 1 << 20
	for i := range values {
		_, err := db.Put(r.ctx, fmt.Sprint(i), []byte(strings.Repeat("v", size)))
		r.must(err)
	}
	r.awaitReady(r.restart(nodes[2], nodes[2].Addr()))
	listed, err := db.Admin().Nodes(r.ctx)
	if r.must(err); listed[2].Replicas != 3 || listed[2].Bytes < values*size {
		t.Errorf("the node is ready as %+v, want 3 replicas with %d bytes", listed[2], values*size)
	}
}

func TestANewNodeIsReadyOnlyAsAMember(t *testing.T) {
	r := newRig(t)
	joiner := r.start(r.config(r.cluster(1, 1)[0]))
	r.awaitReady(joiner)
	if phase := r.hello(joiner).Phase; phase != api.HelloResponse_MEMBER {
		t.Errorf("the node is ready while it is %v", phase)
	}
}

func TestMoveToANodeThatHasOnlyJustRestarted(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(4, 3)
	admin := r.dial(nodes[0]).Admin()
	r.put(nodes[0], "a", "1")
	for range 3 {
		shard, err := admin.Locate(r.ctx, "a")
		r.must(err)
		to := client.NodeID(2)
		for slices.Contains(shard.Replicas, to) {
			to++
		}
		r.must(nodes[to-1].Close())
		nodes[to-1] = r.restart(nodes[to-1], nodes[to-1].Addr())
		r.must(admin.Move(r.ctx, shard.ID, shard.Replicas[1], to))
	}
	r.wantValue(nodes[0], "a", "1")
}
