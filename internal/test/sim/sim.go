// Package sim runs a whole cluster, its clients and its faults in one goroutine, on a virtual clock, from one seed.
//
//	workload, operator ─► client (router.Dispatcher) ─► link ─► process (node.Node) ◄─► network
//	        │                                                      │
//	        ▼                                                      ▼
//	     history ─────────────► checkers ◄──────────────── machine (memdb, clock) ◄── nemesis
//
// The nodes, stores and dispatchers are the ones that ship, and frames pass through their real encoding. A run has a
// storm, in which anything may fail and nodes may join, leave and die, and then a calm, in which the cluster must come
// to rest by itself. The first check that fails ends the run.
//
//   - sim.go has the phases of a run, scenario.go what a seed draws, and world.go the clock, the events and the trace.
//   - cluster.go, machine.go, process.go, disk.go and engine.go host the nodes. network.go and link.go carry frames.
//   - faults.go is the nemesis, and damage.go its damage to logs.
//   - workload*.go and operator*.go make calls through client.go, and history*.go record what they were told.
//   - observer.go passes each step of each node to the checkers, of which each file named check_*.go holds one.
//     ledger.go holds every version that any disk was given, and layout.go reads disks for the checkers.
//   - The files named *_etcd*.go add what only an etcd cluster has. Package serial checks those calls.
//   - script*_test.go hold the stories, which bring about one rare state each.
//   - recording.go lets package chaos hold a real cluster's history to the same checkers.
package sim

import (
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"github.com/shardd/shardd/internal/test/serial"
	"github.com/shardd/shardd/router"
)

// runSeed plays out one seed, with the scenario that it draws. It returns the first check that failed, or the first panic.
// A trace, if not nil, is told every step, and changes none.
func runSeed(seed uint64, trace io.Writer, draw func(*world) scenario) (stats Stats, err error) {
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
	r := newRun(w, draw(w))
	defer r.cluster.release()
	stats = w.stats
	r.runStorm()
	r.awaitRecovery()
	r.useOnceMore()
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
	// etcd is nil unless the callers make the calls of etcd's API.
	etcd     *etcdWorkload
	operator *operator
	clients  []*client
}

func newRun(w *world, s scenario) *run {
	w.logf("%#v", s)
	c, h, calls := newCluster(w, s), &history{}, &schedule{world: w}
	r := &run{
		world: w, scenario: s, cluster: c, history: h, schedule: calls,
		workload: &workload{
			schedule: calls, mix: s.Calls, history: h, pins: c.observer.pins, versions: c.observer.versions,
			retention: s.Limits.Retention, revisions: map[string][]int64{},
		},
		operator: &operator{schedule: calls, cluster: c, history: h},
	}
	if len(s.EtcdCalls.Keys) > 0 {
		h.etcd = serial.NewHistory(func() time.Duration { return w.now })
		r.etcd = &etcdWorkload{workload: r.workload, etcd: s.EtcdCalls, rows: map[string]serial.Row{}}
	}
	return r
}

func (r *run) newClient(name string) *client {
	r.clients = append(r.clients, newClient(name, r.scenario.Links, r.cluster))
	return r.clients[len(r.clients)-1]
}

func (r *run) beginStorm() {
	s := r.scenario
	r.cluster.startAll()
	faults := &nemesis{world: r.world, mix: s.Faults, cluster: r.cluster, schedule: r.schedule, operator: r.operator}
	for i, callers := range s.Callers {
		c := r.newClient(fmt.Sprint("c", i+1))
		faults.clients = append(faults.clients, c)
		// A client that comes late knows no routes, and one that only reads is slow to learn of a new leader.
		start, onlyReads := pick(r.world, 0, 0, r.upTo(s.Storm)), i%2 == 1
		for range callers {
			r.after(start, func() { r.runCaller(c, onlyReads) })
		}
	}
	r.workload.clients = faults.clients
	for range s.Calls.Watchers {
		r.after(r.upTo(s.Storm), func() { r.workload.runWatcher(pick(r.world, faults.clients[0], pick(r.world, faults.clients...))) })
	}
	for i := range s.Operators {
		r.operator.run(r.newClient(fmt.Sprint("operator", i+1)), s.OperatorRest)
	}
	if s.Calls.LockWaiters > 0 {
		r.workload.queueForLock(s.Calls.LockWaiters, r.newClient("waiter1"), r.newClient("waiter2"))
	}
	if s.Calls.Flood {
		r.workload.flood(r.newClient("flood"))
	}
	if len(s.ClusterChanges) > 0 {
		r.operator.changeCluster(r.newClient("administrator"), s.ClusterChanges)
	}
	faults.begin()
}

func (r *run) runCaller(c *client, onlyReads bool) {
	callAtRandom := r.workload.callAtRandom
	if r.etcd != nil {
		callAtRandom = r.etcd.callAtRandom
	}
	call := func(done func()) { callAtRandom(c, onlyReads, done) }
	if r.scenario.EtcdCalls.Lone {
		r.schedule.repeat(func() time.Duration { return r.upTo(r.scenario.Calls.Rest) }, call)
	} else {
		r.workload.runCaller(call)
	}
}

// runStorm runs the workload under faults, and then repairs every machine.
func (r *run) runStorm() {
	r.beginStorm()
	r.advance(r.scenario.Storm)
	r.logf("faults stop")
	r.stormy = false
	r.cluster.repair()
	// Often no caller is left, so that none can wake a group that should have woken by itself.
	r.advance(pick(r.world, 0, 0, r.upTo(time.Second)))
	r.schedule.stopped = true
}

// awaitRecovery wants the cluster to come to rest by itself, and to be balanced if balancing is on.
func (r *run) awaitRecovery() {
	if !r.scenario.Settings.Balance {
		r.awaitRest(shortRest)
		return
	}
	r.awaitRest(longRest)
	checkPlacement(r.cluster, r.history)
}

// useOnceMore has a new client change the shards, read everything and write, and may restart a node. None of it may fail.
func (r *run) useOnceMore() {
	c := r.newClient("last")
	r.operator.act(c, func(err error) {
		if err != nil {
			failf("an operator's call failed in a healthy cluster: %v", err)
		}
	})
	if r.scenario.Settings.Balance {
		r.awaitRest(shortRest) // Writes would bring orders that may get in the operator's way.
	}
	r.scanSlowly(c)
	if r.etcd != nil {
		r.etcd.useOnceMore(c)
	} else {
		r.workload.useOnceMore(c)
	}
	r.awaitRest(shortRest)
	if r.chance(0.15) {
		r.restartOne()
		r.awaitRest(shortRest)
	}
}

// scanSlowly makes a scan that outlasts the history, if the history is long enough for a GC pin and short enough to wait
// for.
func (r *run) scanSlowly(c *client) {
	history, wait := r.scenario.Settings.History, time.Duration(0)
	if history == pinnableHistory {
		wait = history + time.Second
	}
	delayOnce := func() (first time.Duration) {
		first, wait = wait, 0
		return first
	}
	r.workload.scan(c, router.Query{}, delayOnce, func(err error) {
		// Clocks that disagree may still leap, when nodes come into touch. Whether that excuses the loss, the pins say.
		if err != nil && history >= pinnableHistory && r.cluster.observer.clocks.sound {
			failf("a scan failed in a healthy cluster: %v", err)
		}
	})
}

// restartOne drains and restarts a node, which must hand over all its leaderships.
func (r *run) restartOne() {
	const timeout = 5 * time.Second
	m, end := pick(r.world, r.cluster.staying()...), r.schedule.begin(&task{"the last restart"})
	m.drain(timeout, func(handedOver bool) {
		end()
		if !handedOver {
			failf("%v did not hand its shards over within %v in a healthy cluster", m.id, timeout)
		}
	})
}

func (r *run) checkAfterwards() {
	checkBoundaries(r.cluster, r.history)
	r.cluster.shutDown()
	if r.etcd != nil {
		checkEtcdHistory(r.history, r.cluster.observer, r.scenario.EtcdCalls.Lone, r.stats)
		return
	}
	if r.scenario.Etcd {
		checkOneOrder(r.history)
	}
	checkHistory(r.history, r.cluster.observer, r.stats)
}

// checkHistory holds what callers were told to what was stored.
func checkHistory(h *history, seen *observer, stats Stats) {
	checkRevisions(h)
	checkTransactions(h, seen.versions, seen.pins, stats)
	seen.expiry.addRemovals(h, seen.versions, stats)
	made := checkAppliedOnce(h, seen.versions)
	checkLinearizable(h, made)
	checkLocks(h.locks, stats)
	checkScans(h, seen.versions)
	checkViews(h, seen.versions)
	checkWatches(h, seen.versions, seen.etcd, stats)
	seen.expiry.check(h, seen.versions, made, seen.clocks, stats)
}
