package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

func TestTheCutoffDropsTheOldestSurplusUntilTheRestFits(t *testing.T) {
	const now = meta.Time(1 << 50)
	var surplus surplusByAge
	for _, age := range []time.Duration{time.Hour, 0, 20 * time.Hour, time.Minute} {
		surplus.add(age, now.Add(-age), 100)
	}
	for budget, want := range map[int64]meta.Time{
		400: 0, 399: now.Add(-20 * time.Hour), 200: now.Add(-time.Hour), 199: now.Add(-time.Minute), 0: now,
	} {
		if got := surplus.cutoffFor(budget); got != want {
			t.Errorf("a budget of %d gives the cutoff %d, want %d", budget, got, want)
		}
	}
}

func TestTheSystemShardOfAnEtcdClusterKeepsLittleHistory(t *testing.T) {
	r := newEtcdRig(t)
	r.turn(func() { r.node.peers.Settings().HistoryMs = time.Hour.Milliseconds() })
	system := r.node.index.get(meta.SystemShard)
	write := func() meta.Revision {
		r.turn(func() { r.node.intake.serveNode(1, systemWrite(0, &api.Write{Key: []byte("k")})) })
		r.wait(time.Second)
		return system.state.Revision
	}
	old := write()
	r.wait(leaseHistory)
	recent := write()
	write()
	if threshold := system.state.GCThreshold; threshold < old || threshold >= recent {
		t.Fatalf("after writes at %d and %d, the history begins at %d", old, recent, threshold)
	}
}
