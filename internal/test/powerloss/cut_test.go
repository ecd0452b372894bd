package powerloss

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/shardd/shardd/internal/test/short"
)

var cuts = flag.Int("cuts", 16, "how many times to cut the power")

// clusterSizes run side by side, since a node that restarts mostly waits.
var clusterSizes = []int{1, 1, 3, 3, 3, 3, 3, 3}

// tally counts what the cuts met, for the log.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += n
}

func TestPowerCutsLoseNoAcknowledgedWriteAndRepeatNone(t *testing.T) {
	met := &tally{counts: map[string]int{}}
	var clusters sync.WaitGroup
	for i, size := range clusterSizes {
		clusters.Go(func() {
			t.Run(fmt.Sprintf("%d nodes", size), func(t *testing.T) {
				c := newCluster(t, size, 16<<10)
				for cut := i; cut < short.AtMost(*cuts, 2); cut += len(clusterSizes) {
					c.cutAndRecover(met)
				}
				c.audit(c.machines...)
				for _, w := range c.writers {
					met.add("writes acknowledged", w.acked)
				}
				met.add("splits and merges", c.splitsAndMerges)
			})
		})
	}
	clusters.Wait()
	t.Log(met.counts)
}

// fuse stalls the disks of some machines at an operation of one of them, and soon after cuts their power.
// The network outlasts the disks, so whatever is acknowledged ahead of its sync gets out.
type fuse struct {
	victims []*machine
	// left counts down the operations that change a disk. One that is not on the log or its marks counts for many, being rarer.
	left  atomic.Int64
	lit   atomic.Pointer[errorfs.Op]
	blown chan struct{}
}

func newFuse(victims []*machine, length int64) *fuse {
	f := &fuse{victims: victims, blown: make(chan struct{})}
	f.left.Store(1 + rand.Int64N(length))
	return f
}

func (f *fuse) burn(op errorfs.Op) error {
	if op.Kind.ReadOrWrite() == errorfs.OpIsRead {
		return nil
	}
	weight := int64(10)
	if kind := path.Ext(op.Path); kind == ".log" || kind == ".synced" {
		weight = 1
	}
	if f.left.Add(-weight) <= 0 {
		f.lit.CompareAndSwap(nil, &op)
		<-f.blown
	}
	return nil
}

func (c *cluster) blow(f *fuse, met *tally, when string) {
	c.Helper()
	defer close(f.blown)
	c.await("the fuse has burnt down", func() bool {
		c.mustRun(f.victims...)
		return f.lit.Load() != nil
	})
	time.Sleep(rand.N(5 * time.Millisecond))
	cutPower(f.victims...)
	met.add(fmt.Sprintf("cuts %s, at %s", when, kindOfFile(f.lit.Load().Path)), 1)
}

func kindOfFile(name string) string {
	switch kind := path.Ext(name); {
	case strings.Contains(name, "scratch/"):
		return "a snapshot"
	case kind == ".log" || kind == ".synced" || kind == ".sst" || kind == ".blob":
		return kind
	default:
		return "a folder or manifest"
	}
}

func (c *cluster) cutAndRecover(met *tally) {
	var victims []*machine
	for _, i := range rand.Perm(len(c.machines))[:1+rand.IntN(len(c.machines))] {
		victims = append(victims, c.machines[i])
	}
	met.add(fmt.Sprintf("cuts of %d in %d", len(victims), len(c.machines)), 1)
	load, first := c.startLoad(), newFuse(victims, 300*int64(len(victims)))
	for _, m := range victims {
		m.process.Load().fault.Store(new(errorfs.InjectorFunc(first.burn)))
	}
	c.blow(first, met, "under load")
	if 2*len(victims) < len(c.machines) {
		// The others write on, so that the victim will need a snapshot.
		load.finish()
		for range 8 {
			c.put(c.writers[0].key("large", 2), randomValue(12<<10))
		}
		load = c.startLoad()
	}
	if rand.IntN(3) == 0 {
		// Opening and catching up take some dozens of operations.
		second := newFuse(victims, 900*int64(len(victims)))
		for _, m := range victims {
			c.start(m, second.burn)
		}
		c.blow(second, met, "again while recovering")
	}
	load.easing.Store(true)
	c.restart(victims...)
	load.finish()
	c.audit(victims[0])
	c.mustRun(c.machines...)
}
