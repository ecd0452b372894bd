package sim

import (
	"bufio"
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	seeds = flag.Uint64("seeds", 300, "how many seeds TestSeeds runs")
	from  = flag.Uint64("from", 1, "the first of those seeds")
	seed  = flag.Uint64("seed", 0, "run only this seed, and print its trace")
)

func TestMain(m *testing.M) {
	// Runs keep little and throw much away.
	debug.SetGCPercent(800)
	m.Run()
}

// runSeeds spreads seeds over the cores, and adds up their stats.
func runSeeds(t *testing.T, first, count uint64) Stats {
	const maxFailures = 10
	var next, failures atomic.Uint64
	var mu sync.Mutex
	var workers sync.WaitGroup
	total := Stats{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < count && failures.Load() < maxFailures; i = next.Add(1) - 1 {
				stats, err := Run(first+i, nil)
				if err != nil {
					failures.Add(1)
					t.Errorf("seed %d fails %v\nreplay: go test ./internal/sim -run TestSeeds -seed=%[1]d", first+i, err)
				}
				mu.Lock()
				for occurrence, n := range stats {
					total[occurrence] += n
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return total
}

func TestSeeds(t *testing.T) {
	if *seed == 0 {
		t.Log(runSeeds(t, *from, *seeds))
		return
	}
	trace := bufio.NewWriter(os.Stdout)
	_, err := Run(*seed, trace)
	if err := trace.Flush(); err != nil {
		t.Error(err)
	}
	if err != nil {
		t.Errorf("seed %d fails %v", *seed, err)
	}
}

func TestSeedReplaysIdentically(t *testing.T) {
	traced := func(seed uint64) (string, Stats) {
		hash := sha256.New()
		stats, err := Run(seed, hash)
		return fmt.Sprintf("%x, error %v", hash.Sum(nil), err), stats
	}
	seen := map[string]bool{}
	for seed := uint64(1); seed <= 6; seed++ {
		first, stats := traced(seed)
		if second, _ := traced(seed); first != second {
			t.Errorf("seed %d traces %s, and then %s", seed, first, second)
		}
		if untraced, _ := Run(seed, nil); !maps.Equal(stats, untraced) {
			t.Errorf("seed %d comes across %v with a trace, and %v without", seed, stats, untraced)
		}
		if seen[first] {
			t.Errorf("seed %d has the trace of another", seed)
		}
		seen[first] = true
	}
}

func TestRunsReachTheHardCases(t *testing.T) {
	const runs = 200
	stats := runSeeds(t, 1_000_000, runs)
	expect := func(least int, occurrences ...Occurrence) {
		for _, occurrence := range occurrences {
			if stats[occurrence] < least {
				t.Errorf("%d runs came across only %d %s", runs, stats[occurrence], occurrence)
			}
		}
	}
	expect(runs/4,
		Calls, Resends, UnknownOutcomes, ScansInPages, Elections, Splits, Moves, SystemMoves, Transfers,
		Snapshots, Crashes, CrashesInJobs, LostCommits, FaultsWhileQuiet, ReplicasCompared,
		Merges, Absorptions, VersionsCleaned, PagesPastHistory, Orders, Drains,
		Commits, Conflicts, FailedAdds, Reruns, Twins, Attempts, LocksSettled, LocksSplit, LocksMerged, LocksInSnapshots, ClientDeaths,
		WatchEvents, WatchesResumed, BacklogWalks, SharedPolls, Expirations, WildJumps)
	expect(runs/20, AbortedMerges, AutomaticSplits, Joins, Deaths, Retirements, ReplicaSettings, UnansweredCommits, DecisionsDelivered, Graces)
	expect(1, SnapshotsPastMerges, FrozenOrphans, ScansCompacted, AutomaticMerges, ProgressNotices, WatchesCompacted)
}
