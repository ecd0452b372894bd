package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/shardd/shardd/compat/internal/rig"
	"github.com/shardd/shardd/internal/test/expect"
)

const (
	deployments = "/apis/apps/v1/namespaces/default/deployments"
	// deployment's pods go at once when they are deleted, since no kubelet is there to stop them.
	deployment = `{"metadata": {"name": "load"}, "spec": {"replicas": 0, "selector": {"matchLabels": {"app": "load"}}, "template": {
		"metadata": {"labels": {"app": "load"}},
		"spec": {"terminationGracePeriodSeconds": 0, "containers": [{"name": "idle", "image": "none"}]}}}}`

	writers = 3
	// outage is how long a node is away. It is longer than an election, and shorter than the history.
	outage = 2 * time.Second
)

// TestADeploymentScalesThroughFaults scales up on three nodes, where shards split, merge and change leaders.
// A fourth then joins, so that replicas move too on the way down. Each step of the scaling meets one fault.
func TestADeploymentScalesThroughFaults(t *testing.T) {
	peak, steps := 1000, 8
	if testing.Short() {
		peak, steps = 100, 2
	}
	store := rig.For(t, rig.Options{Apart: true, Cuts: []string{configMaps.prefix + "m", "/registry/events/", pods.prefix}})
	r := &run{t: t, store: store, api: startPlane(t, store, peak/podsPerMachine+1), direct: store.Client(t)}
	r.call(http.MethodPost, deployments, deployment)
	r.call(http.MethodPatch, deployments+"/load", `{"spec": {"replicas": 1}}`)
	r.awaitPods(1)
	first, cuts := r.cutPods()

	ledger := &ledger{api: r.api, latest: state{}}
	podMirror, ledgerMirror := &mirror{kind: pods, api: r.api, store: r.direct}, &mirror{kind: configMaps, api: r.api, store: r.direct}
	watchers, callers := newCrew(t), newCrew(t)
	for _, m := range []*mirror{podMirror, ledgerMirror} {
		watchers.run(func(ctx context.Context) { m.follow(ctx, t) })
		watchers.run(m.sample)
	}
	for writer := range writers {
		callers.run(func(ctx context.Context) { ledger.write(ctx, writer) })
	}
	callers.run(func(ctx context.Context) { ledger.read(ctx, t) })
	stopReshaping := store.Reshaper(uint64(time.Now().UnixNano()), cuts).Run(t, 200*time.Millisecond)

	for step := 1; step <= steps; step++ {
		r.scale(peak * step / steps)
	}
	expect.NoError(t, store.Grow(r.deadline()))
	for step := steps - 1; step >= 0; step-- {
		r.scale(peak * step / steps)
	}
	stopReshaping()
	callers.stop()
	rig.Await(t, func() error {
		return errors.Join(podMirror.caughtUp(r.deadline()), ledgerMirror.caughtUp(r.deadline()))
	})
	watchers.stop()

	if ledger.reads == 0 || len(ledger.writes) == 0 {
		t.Error("no read or no write succeeded")
	}
	final, err := configMaps.stored(r.deadline(), r.direct)
	expect.NoError(t, err)
	ledger.judge(t, "the store in the end", ledger.latest, final.state)
	podMirror.check(t, nil)
	ledgerMirror.check(t, ledger.writes)
	_, err = r.direct.Get(r.deadline(), pods.prefix, clientv3.WithRev(first))
	expect.Error(t, err, rpctypes.ErrCompacted)
	t.Logf("%d faults; %d writes were acknowledged and %d failed; %d reads were fresh", r.faults, len(ledger.writes), ledger.failed, ledger.reads)
}

// run is the test's hold on the control plane and on its store.
type run struct {
	t      *testing.T
	store  *rig.Store
	api    *api
	direct *clientv3.Client
	faults int
}

func (r *run) deadline() context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), rig.Generous)
	r.t.Cleanup(cancel)
	return ctx
}

// call must succeed, so it is made only while all nodes are up.
func (r *run) call(method, path, body string) {
	r.t.Helper()
	expect.NoError(r.t, r.api.do(r.deadline(), method, path, body, nil))
}

// cutPods spreads the pods over shards, now that the first shows how their names begin. It returns the store's
// revision, and keys at which to cut later.
func (r *run) cutPods() (revision int64, cuts []string) {
	const randomEnd = 5
	stored, err := pods.stored(r.deadline(), r.direct)
	expect.NoError(r.t, err)
	for name := range stored.state {
		for _, letter := range "5chmrw" {
			cuts = append(cuts, pods.prefix+name[:len(name)-randomEnd]+string(letter))
		}
	}
	if r.store.Admin != nil {
		expect.NoError(r.t, r.store.Admin.Split(r.deadline(), cuts...))
	}
	return stored.revision, append(cuts, configMaps.prefix+"g", configMaps.prefix+"m", configMaps.prefix+"t", "/registry/events/default/load-")
}

// scale takes a node away just as the controllers set to work, and returns when they are done.
func (r *run) scale(count int) {
	// Of every four faults, a kill and a freeze hit the node that hands out revisions.
	victim := r.store.Member(r.faults / 2)
	if r.faults%4 == 0 || r.faults%4 == 3 {
		var err error
		victim, err = r.store.Counter(r.deadline())
		expect.NoError(r.t, err)
	}
	r.call(http.MethodPatch, deployments+"/load", fmt.Sprintf(`{"spec": {"replicas": %d}}`, count))
	time.Sleep(100 * time.Millisecond)
	if victim.Exited() {
		r.t.Fatal("a node has stopped by itself")
	}
	if r.faults%2 == 0 {
		victim.Kill()
		time.Sleep(outage)
		expect.NoError(r.t, victim.Start())
	} else {
		victim.Freeze()
		time.Sleep(outage)
		victim.Thaw()
	}
	r.faults++
	expect.NoError(r.t, r.store.AwaitHealthy(r.deadline()))
	r.awaitPods(count)
}

// awaitPods waits until there are just so many, and each has a machine.
func (r *run) awaitPods(count int) {
	ctx := r.deadline()
	rig.Await(r.t, func() error {
		var list object
		if err := r.api.do(ctx, http.MethodGet, pods.path, "", &list); err != nil {
			return err
		}
		for _, pod := range list.Items {
			// A deletion is two writes. If a fault comes between them, it is the kubelet that finishes it.
			if pod.Metadata.Deleted != "" {
				_ = r.api.do(ctx, http.MethodDelete, pods.path+"/"+pod.Metadata.Name, "", nil) // If it stays, it is listed again.
			}
		}
		if waiting := slices.ContainsFunc(list.Items, func(pod object) bool { return pod.Spec.NodeName == "" }); waiting || len(list.Items) != count {
			return fmt.Errorf("there are %d pods, want %d (some wait for a machine: %t)", len(list.Items), count, waiting)
		}
		return nil
	})
}

// crew is goroutines that stop together, at the latest when the test ends.
type crew struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newCrew(t *testing.T) *crew {
	c := &crew{}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	t.Cleanup(c.stop)
	return c
}

func (c *crew) run(work func(context.Context)) { c.running.Go(func() { work(c.ctx) }) }

func (c *crew) stop() {
	c.cancel()
	c.running.Wait()
}
