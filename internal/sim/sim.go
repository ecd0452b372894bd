// Package sim runs a whole cluster, its clients and its faults in one goroutine, on a virtual clock, from one seed.
//
//	workload, operator ─► client (router.Dispatcher) ─► link ─► process (node.Node) ◄─► network
//	        │                                                      │
//	        ▼                                                      ▼
//	     history ─────────────► checkers ◄──────────────── machine (memdb, clock) ◄── storm
//
// The nodes, stores and dispatchers are the ones that ship, and frames pass through their real encoding. A run has a
// storm, in which anything may fail, and then a calm, in which the cluster must recover by itself. Each file named
// check_*.go holds one checker; the first that fails ends the run.
package sim

import (
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/shardd/shardd/internal/router"
)

// Stats counts what a run came across, to show that it tests what it means to.
type Stats map[Occurrence]int

// Occurrence is one kind of thing that Stats counts.
type Occurrence string

// The occurrences.
const (
	Calls            Occurrence = "calls"
	Resends          Occurrence = "writes sent again"
	UnknownOutcomes  Occurrence = "unknown outcomes"
	ScansInPages     Occurrence = "later pages of scans"
	Elections        Occurrence = "elections"
	Splits           Occurrence = "splits"
	Moves            Occurrence = "moves"
	SystemMoves      Occurrence = "moves of the system shard"
	Transfers        Occurrence = "transfers"
	Snapshots        Occurrence = "snapshots installed"
	Crashes          Occurrence = "crashes"
	CrashesInJobs    Occurrence = "crashes within a job"
	LostCommits      Occurrence = "unsynced commits lost"
	FaultsWhileQuiet Occurrence = "faults that met a quiet group"
	ReplicasCompared Occurrence = "comparisons of replicas"
)

// Run plays out one seed. It returns the first check that failed, or the first panic.
// A trace, if not nil, is told every step, and changes none.
func Run(seed uint64, trace io.Writer) (stats Stats, err error) {
	w := newWorld(seed, trace)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("at %.6f: %s", w.now.Seconds(), cause)
		default:
			err = fmt.Errorf("at %.6f: panic: %v\n%s", w.now.Seconds(), cause, debug.Stack())
		}
	}()
	r := newRun(w, drawScenario(w))
	defer r.cluster.release()
	stats = w.stats
	r.weatherStorm()
	r.awaitRecovery()
	r.useOnceMore()
	r.awaitRecovery()
	r.checkAfterwards()
	return stats, nil
}

// run is the parts of one simulation, and its phases.
type run struct {
	*world
	scenario scenario
	cluster  *cluster
	history  *history
	schedule *schedule
	workload *workload
	operator *operator
}

func newRun(w *world, s scenario) *run {
	w.logf("%#v", s)
	c, h, calls := newCluster(w, s), &history{}, &schedule{world: w}
	return &run{
		world: w, scenario: s, cluster: c, history: h, schedule: calls,
		workload: &workload{schedule: calls, mix: s.Calls, history: h, revisions: map[string][]int64{}},
		operator: &operator{schedule: calls, cluster: c, history: h},
	}
}

func (r *run) newClient(name string) *client { return newClient(name, r.scenario.Links, r.cluster) }

func (r *run) weatherStorm() {
	s := r.scenario
	r.cluster.startAll()
	storm := &storm{world: r.world, mix: s.Faults, cluster: r.cluster, schedule: r.schedule}
	for i, callers := range s.Callers {
		c := r.newClient(fmt.Sprint("c", i+1))
		storm.clients = append(storm.clients, c)
		// A client that comes late knows no routes, and one that only reads is slow to learn of a new leader.
		start, onlyReads := pick(r.world, 0, 0, r.upTo(s.Storm)), i%2 == 1
		for range callers {
			r.after(start, func() { r.workload.runCaller(c, onlyReads) })
		}
	}
	for i := range s.Operators {
		r.operator.run(r.newClient(fmt.Sprint("operator", i+1)), s.OperatorRest)
	}
	storm.begin()
	r.advance(s.Storm)

	r.logf("faults stop")
	r.stormy = false
	r.cluster.repair()
	// Often no caller is left, so that none can wake a group that should have woken by itself.
	r.advance(pick(r.world, 0, 0, r.upTo(time.Second)))
	r.schedule.stopped = true
}

// useOnceMore has a new client read everything, write, and change the shards. None of it may fail.
func (r *run) useOnceMore() {
	c := r.newClient("last")
	for _, key := range r.scenario.Calls.Keys {
		r.workload.call(c, key, nil, func() {
			r.workload.call(c, key, r.workload.drawChange(key, false), func() {})
		})
	}
	r.workload.scan(c, router.Query{}, func() {})
	r.operator.act(c, func(err error) {
		if err != nil {
			failf("an operator's call failed in a healthy cluster: %v", err)
		}
	})
}

func (r *run) checkAfterwards() {
	checkBoundaries(r.cluster, r.history.boundaries)
	r.cluster.shutDown()
	checkRevisions(r.history)
	checkLinearizable(r.history, checkAppliedOnce(r.history, r.cluster.watch.versions))
	checkScans(r.history, r.cluster.watch.versions)
}
