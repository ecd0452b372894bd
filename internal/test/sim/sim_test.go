package sim

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardd/shardd/internal/test/short"
)

// family is a kind of scenario, and the number of its seeds that `make test` runs.
type family struct {
	draw  func(*world) scenario
	usual uint64
}

var (
	ordinarySeeds = family{draw: drawScenario, usual: 300}
	etcdSeeds     = family{draw: drawEtcdScenario, usual: 60}
	loneSeeds     = family{draw: drawLoneScenario, usual: 20}
)

var (
	seeds  = flag.Uint64("seeds", 0, "how many seeds each test of seeds runs, if not the usual number")
	length = flag.Duration("for", 0, "run seeds for this long, however many that is")
	from   = flag.Uint64("from", 1, "the first seed")
	seed   = flag.Uint64("seed", 0, "run only this seed, and print its trace")
	hashes = flag.String("hashes", "", "have TestSeeds write the hash of each trace to this `file`")
)

func TestMain(m *testing.M) {
	// Runs keep little and throw much away.
	debug.SetGCPercent(800)
	m.Run()
}

// runSeeds spreads seeds over the cores, from first on while more says so. It counts those that pass, and adds up their stats.
func (f family) runSeeds(t *testing.T, first uint64, more func(begun uint64) bool) (passed int, total Stats) {
	const maxFailures = 10
	var next, failures atomic.Uint64
	var mu sync.Mutex
	var workers sync.WaitGroup
	total = Stats{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; more(i) && failures.Load() < maxFailures; i = next.Add(1) - 1 {
				stats, err := runSeed(first+i, nil, f.draw)
				if err != nil {
					failures.Add(1)
					t.Errorf("seed %d fails %v\nits trace ends:\n%sreplay: go test ./internal/test/sim -run %s -seed=%[1]d",
						first+i, err, f.endOfTrace(first+i), t.Name())
				}
				mu.Lock()
				if err == nil {
					passed++
				}
				for occurrence, n := range stats {
					total[occurrence] += n
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return passed, total
}

// lastLines is a trace that keeps only its end.
type lastLines []string

func (l *lastLines) Write(line []byte) (int, error) {
	const kept = 30
	*l = append((*l)[max(len(*l)+1-kept, 0):], string(line))
	return len(line), nil
}

func (f family) endOfTrace(seed uint64) string {
	var trace lastLines
	_, _ = runSeed(seed, &trace, f.draw) // It fails as it did without a trace.
	return strings.Join(trace, "")
}

func TestSeeds(t *testing.T) {
	if *hashes != "" {
		writeTraceHashes(t)
	} else {
		ordinarySeeds.test(t, expectHardCases)
	}
}

func TestEtcdSeeds(t *testing.T) {
	etcdSeeds.test(t, func(t *testing.T, runs int, stats Stats) {
		expectAtLeast(t, runs/4, stats, Ceilings, UnnumberedWrites, RevisionsReplayed, LeasesEnded, EtcdRefusals, Attempts, WatchEvents)
		expectAtLeast(t, 1, stats, PutsFenced, UnansweredCommits, SystemMoves, Expirations, LocksSplit, Absorptions, LocksResolved)
	})
}

// With one caller and no failure, an etcd cluster's revisions must be exactly etcd's.
func TestLoneCallerSeeds(t *testing.T) {
	loneSeeds.test(t, func(t *testing.T, runs int, stats Stats) {
		expectAtLeast(t, runs/4, stats, Splits, Merges, Moves, SystemMoves, Transfers, Attempts, WatchEvents)
		expectAtLeast(t, 1, stats, LeasesEnded)
	})
}

// test runs the seeds that the flags ask for. If those include the usual ones, it has their stats judged.
func (f family) test(t *testing.T, expectHardCases func(t *testing.T, runs int, stats Stats)) {
	if *seed == 0 {
		began, more := time.Now(), func(begun uint64) bool { return begun < short.AtMost(cmp.Or(*seeds, f.usual), max(f.usual/30, 2)) }
		if *length > 0 {
			more = func(uint64) bool { return time.Since(began) < *length }
		}
		passed, stats := f.runSeeds(t, *from, more)
		took := time.Since(began)
		t.Log(stats)
		t.Logf("%d seeds passed, from seed %d, in %v: %.1f a second with GOMAXPROCS=%d",
			passed, *from, took.Round(time.Second), float64(passed)/took.Seconds(), runtime.GOMAXPROCS(0))
		if *from == 1 && passed >= int(f.usual) {
			expectHardCases(t, passed, stats)
		}
		return
	}
	trace := bufio.NewWriter(os.Stdout)
	_, err := runSeed(*seed, trace, f.draw)
	if err := trace.Flush(); err != nil {
		t.Error(err)
	}
	if err != nil {
		t.Errorf("seed %d fails %v", *seed, err)
	}
}

// traced runs a seed, and returns the hash of its trace together with its outcome.
func (f family) traced(seed uint64) (string, Stats) {
	hash := sha256.New()
	stats, err := runSeed(seed, hash, f.draw)
	return fmt.Sprintf("%x, error %v", hash.Sum(nil), err), stats
}

// writeTraceHashes lists the hash of each seed's trace. A change that only moves code must leave the list as it is.
func writeTraceHashes(t *testing.T) {
	lines := make([]string, cmp.Or(*seeds, ordinarySeeds.usual))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i := range uint64(len(lines)) {
		workers.Go(func() error {
			hash, _ := ordinarySeeds.traced(*from + i)
			lines[i] = fmt.Sprintf("seed %d: %s\n", *from+i, hash)
			return nil
		})
	}
	if err := errors.Join(workers.Wait(), os.WriteFile(*hashes, []byte(strings.Join(lines, "")), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestSeedReplaysIdentically(t *testing.T) {
	seen := map[string]bool{}
	for seed := uint64(1); seed <= short.AtMost[uint64](6, 1); seed++ {
		f := [...]family{ordinarySeeds, ordinarySeeds, etcdSeeds}[seed%3]
		first, stats := f.traced(seed)
		if second, _ := f.traced(seed); first != second {
			t.Errorf("seed %d traces %s, and then %s", seed, first, second)
		}
		if untraced, _ := runSeed(seed, nil, f.draw); !maps.Equal(stats, untraced) {
			t.Errorf("seed %d comes across %v with a trace, and %v without", seed, stats, untraced)
		}
		if seen[first] {
			t.Errorf("seed %d has the trace of another", seed)
		}
		seen[first] = true
	}
}

func expectAtLeast(t *testing.T, least int, stats Stats, occurrences ...Occurrence) {
	for _, occurrence := range occurrences {
		if stats[occurrence] < least {
			t.Errorf("the runs came across only %d %s, not %d", stats[occurrence], occurrence, least)
		}
	}
}

// expectHardCases fails if the seeds have stopped reaching the rare paths.
func expectHardCases(t *testing.T, runs int, stats Stats) {
	expect := func(least int, occurrences ...Occurrence) { expectAtLeast(t, least, stats, occurrences...) }
	expect(runs/4,
		Calls, Resends, UnknownOutcomes, ScansInPages, Elections, Splits, Moves, SystemMoves, Transfers,
		Snapshots, Crashes, CrashesInJobs, LostCommits, FaultsWhileQuiesced, ReplicasCompared,
		Merges, Absorptions, VersionsCollected, SegmentsDropped, PagesPastHistory, Orders, Drains,
		Commits, Conflicts, FailedAdds, Reruns, Twins, Attempts, LocksResolved, LocksSplit, LocksMerged, LocksInSnapshots, ClientDeaths,
		QuietPolls, QuietWakings, QuietCursorsLost, RevisionsLeftOut,
		WatchEvents, WatchesResumed, BacklogWalks, SharedPolls, Expirations, WildJumps, DiskFailures, Evictions, FramesHeldBack,
		DamagedTails, LostSyncs)
	expect(runs/20, Checks, RefusedForSpace, ChunksGarbled, SnapshotsAmbushed)
	expect(runs/20, AbortedMerges, AutomaticSplits, Joins, Deaths, Retirements, ReplicaSettings, UnansweredCommits, DecisionsDelivered, Graces)
	expect(runs/4, LocksTaken, WaitersInLine, ClaimsGranted, ClocksRead)
	expect(runs/20, Leaps, Retimings)
	expect(1, SnapshotsPastMerges, FrozenOrphans, ScansCompacted, AutomaticMerges, ProgressNotices, WatchesCompacted)
}
