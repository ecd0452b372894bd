package server_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/shardd/shardd/client"
)

func (r *rig) wantSetting(n *node, name, want string) {
	r.Helper()
	settings, err := r.dial(n).Admin().Settings(r.ctx)
	r.must(err)
	for _, setting := range settings {
		if setting.Name == name && setting.Value == want {
			return
		}
	}
	r.Fatalf("the settings are %v, want %s to be %s", settings, name, want)
}

func TestSettingsCanBeReadWhileTheSystemShardIsDown(t *testing.T) {
	r := newRig(t)
	nodes := r.cluster(3, 3)
	admin := r.dial(nodes[0]).Admin()
	r.wantSetting(nodes[0], "history", "5m")
	r.must(admin.Set(r.ctx, "history", "3600s"))
	r.wantSetting(nodes[2], "history", "1h")

	r.must(nodes[1].Close())
	r.must(nodes[2].Close())
	r.wantSetting(nodes[0], "history", "1h")
	r.wantError(admin.Set(r.ctx, "histroy", "1m"), client.ErrInvalid, "history")
	brief, cancel := context.WithTimeout(r.ctx, 2*time.Second)
	defer cancel()
	if err := admin.Set(brief, "history", "1m"); err == nil {
		t.Error("a setting was changed without the system shard")
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	r := newShortRig(t)
	n := r.cluster(3, 3)[0]
	admin := r.dial(n).Admin()
	r.wantError(admin.Set(r.ctx, "\xff", "1"), client.ErrInvalid, "the settings are")
	r.wantError(admin.Set(r.ctx, "history", "1s"), client.ErrInvalid, "from 5s")
	r.wantError(admin.Set(r.ctx, "replicas", "5"), client.ErrInvalid, "the cluster has 3", "2 more nodes")

	other := r.dial(n).Admin()
	winner, loss := r.race(
		func() error { return admin.Set(r.ctx, "repair-after", "1s") },
		func() error { return other.Set(r.ctx, "failure-timeout", "2s") })
	r.wantError(loss, client.ErrInvalid, "must be at least failure-timeout")
	r.wantSetting(n, "repair-after", []string{"1s", "5m"}[winner])
	r.wantSetting(n, "failure-timeout", []string{"400ms", "2s"}[winner])
}

func TestShardsFollowTheNumberOfReplicas(t *testing.T) {
	r := newRig(t)
	n := r.cluster(3, 1)[0]
	r.put(n, "a", "1")
	admin := r.dial(n).Admin()
	for _, replicas := range []string{"3", "1"} {
		r.must(admin.Set(r.ctx, "replicas", replicas))
		r.awaitHealthy(n, 3)
		shard, err := admin.Locate(r.ctx, "a")
		if r.must(err); fmt.Sprint(len(shard.Replicas)) != replicas {
			t.Fatalf("the cluster is healthy with %+v, want %s replicas", shard, replicas)
		}
	}
	r.wantValue(n, "a", "1")
}
