package fleet

import (
	"flag"
	"fmt"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/shard"
	"github.com/shardd/shardd/store"
)

var (
	nodes  = flag.Int("nodes", 12, "how many nodes TestFleet starts with; a multiple of three")
	shards = flag.Int("shards", 600, "how many shards they hold")
	seed   = flag.Uint64("seed", 1, "decides the layout, and which nodes are lost")

	failureTimeout = flag.Duration("failure-timeout", 400*time.Millisecond, "the setting; a longer one saves heartbeats, and so real time")
)

const (
	mostMoved  = 1.3
	mostUneven = 0.1
)

func TestMain(m *testing.M) {
	// Heartbeats make much garbage, and each collection has to mark every replica.
	debug.SetGCPercent(300)
	m.Run()
}

func sized(nodes, shards int) Config {
	return Config{Nodes: nodes, Shards: shards, FailureTimeout: *failureTimeout, Seed: *seed}
}

func judge(t *testing.T, name string, c Change, err error) {
	t.Helper()
	expect.NoError(t, err)
	ratio := float64(c.Created) / float64(max(c.Least, 1))
	fmt.Fprintf(t.Output(), "%-9s %8d %6d %6.2f %7d %10d %8.1f%% %12.1fs %11dms %9dms\n",
		name, c.Created, c.Least, ratio, c.Offers, c.Elections, 100*c.Unevenness,
		c.Took.Seconds(), c.LongestPass.Wall.Milliseconds(), c.LongestPass.CPU.Milliseconds())
	if ratio > mostMoved || c.Unevenness > mostUneven {
		t.Errorf("%s: moved %.2f times the least, and ended %.1f%% off even", name, ratio, 100*c.Unevenness)
	}
}

func TestFleet(t *testing.T) {
	short.Skip(t)
	rates := "idle nodes  shards  heartbeats/s  others/s  busiest: heartbeats/s  others/s\n"
	defer func() { fmt.Fprint(t.Output(), "\n", rates) }()
	idle := func(f *Fleet) {
		t.Helper()
		traffic, err := f.Idle()
		expect.NoError(t, err)
		rates += fmt.Sprintf("%10d %7d %13.0f %9.2f %22.0f %9.2f\n", traffic.Nodes, len(f.layout),
			traffic.Mean.Heartbeats, traffic.Mean.Others, traffic.Busiest.Heartbeats, traffic.Busiest.Others)
	}
	for fewer := zones; fewer < *nodes; fewer *= 10 {
		idle(mustStart(t, fewer, *shards*fewer / *nodes))
	}

	fmt.Fprintln(t.Output(), "           created  least  ratio  offers  elections  off even  virtual time  longest pass  on the CPU")
	f, change, err := Start(sized(*nodes, *shards))
	judge(t, fmt.Sprint("start ", *nodes), change, err)
	idle(f)

	tenthOfZone := (*nodes/zones + 9) / 10
	change, err = f.Grow(zones * tenthOfZone)
	judge(t, fmt.Sprint("add ", zones*tenthOfZone), change, err)
	change, err = f.Lose(tenthOfZone)
	judge(t, fmt.Sprint("lose ", tenthOfZone), change, err)
	idle(f)
}

func mustStart(t *testing.T, nodes, shards int) *Fleet {
	t.Helper()
	f, _, err := Start(sized(nodes, shards))
	expect.NoError(t, err)
	return f
}

func TestSeedReplaysIdentically(t *testing.T) {
	grow := func() Change {
		change, err := mustStart(t, 6, 120).Grow(zones)
		expect.NoError(t, err)
		change.LongestPass = RealTime{}
		return change
	}
	if first, second := grow(), grow(); first != second || first.Created == 0 {
		t.Errorf("one seed gives %+v, and then %+v", first, second)
	}
}

func TestIdleTrafficDoesNotGrowWithShards(t *testing.T) {
	few, err := mustStart(t, 3, 3).Idle()
	expect.NoError(t, err)
	many, err := mustStart(t, 3, 600).Idle()
	expect.NoError(t, err)
	if few != many {
		t.Errorf("3 shards cost %+v, and 600 cost %+v", few, many)
	}
}

func TestCheckFindsDamage(t *testing.T) {
	plant := func(f *Fleet, owner store.Address, versions ...store.Version) {
		journal := f.cluster.machines[0].store.NewJournal()
		journal.PutFounding(owner, shard.Founding(owner.Shard, founders).Proto(), versions...)
		journal.Take().Commit(true)
	}
	first := store.Address{Shard: meta.FirstShard, Replica: meta.NewReplicaID(1, 1)}
	for want, damage := range map[string]func(*Fleet){
		"the zones hold":       func(f *Fleet) { f.cluster.machines[0].stop() },
		"replicas on its disk": func(f *Fleet) { plant(f, store.Address{Shard: 99, Replica: first.Replica}) },
		"no replica there":     func(f *Fleet) { plant(f, first, store.Version{Key: []byte("stray"), Revision: 1}) },
		"lacks the value":      func(f *Fleet) { plant(f, first, store.Version{Key: []byte(keyAt(0)), Revision: 2}) },
	} {
		f := mustStart(t, 3, 3)
		damage(f)
		if err := check(f.cluster.live(), f.layout); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want a complaint with %q", err, want)
		}
	}
}
