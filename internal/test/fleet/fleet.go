// Package fleet runs hundreds of nodes with a hundred thousand shards in one goroutine, on a virtual clock, from one seed.
//
//	start ─► rest ─► idle ─► add a tenth more nodes ─► rest ─► lose a tenth of a zone ─► rest ─► idle
//
// The nodes and stores are the ones that ship. Where package sim looks for rare interleavings, this looks at cost,
// so it has no other faults and no callers: every frame, sync and job takes one millisecond, and frames are passed on
// without being encoded. The tests run a small fleet, and this runs the full one and prints its figures:
//
//	go test ./internal/test/fleet -v -run TestFleet -nodes 300 -shards 100000 -failure-timeout 2s
//
// That takes a little over two minutes of one core, and 7 GB. Messages a second are in inverse proportion to the timeout.
package fleet

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardd/shardd/internal/meta"
)

const (
	zones       = 3
	repairAfter = 5 * time.Second
	// history is short, so that the old cluster record is cleaned up before the cluster is taken for idle.
	history = time.Second
	// restTimeout is how long a cluster may take to come to rest.
	restTimeout = 5 * time.Minute
)

// Config describes a cluster at its start.
type Config struct {
	// Nodes is a multiple of three, the number of zones.
	Nodes, Shards  int
	FailureTimeout time.Duration
	Seed           uint64
}

// calm is longer than placement waits before it repairs, trusts a new leader, or repeats an order.
func (c Config) calm() time.Duration { return repairAfter + 2*c.FailureTimeout }

// idleWindow holds exactly one of each node's reports about its disk.
func (c Config) idleWindow() time.Duration { return 12 * c.FailureTimeout }

// Fleet is a running cluster. Each of its methods leaves it at rest and checked, or says what is wrong.
type Fleet struct {
	cfg     Config
	cluster *cluster
	layout  layout
	random  *rand.Rand
}

// Change is what it took for the cluster to come to rest.
type Change struct {
	// Created counts the replicas that came into being, whether or not they lasted.
	Created int
	// Least is how many had to: one for each that was lost, and for each new node an even share of its zone's.
	Least int
	// Offers counts the snapshots offered, taken or not.
	Offers    int
	Elections int
	// Unevenness is how far the furthest node ends from its share of replicas or of leaderships, as a part of that share.
	Unevenness float64
	// Took is virtual time, until the last message.
	Took time.Duration
	// LongestPass is the longest job on the system shard's leader, so no planning pass took longer.
	LongestPass RealTime
}

// Start writes the shards onto the nodes' disks, and starts all the nodes at once.
func Start(cfg Config) (*Fleet, Change, error) {
	if cfg.Nodes <= 0 || cfg.Nodes%zones != 0 || cfg.Shards < cfg.Nodes || cfg.FailureTimeout < 100*stepTime {
		return nil, Change{}, fmt.Errorf("%+v: give a multiple of %d nodes, at least as many shards, and a timeout of %v or more",
			cfg, zones, 100*stepTime)
	}
	random := rand.New(rand.NewPCG(cfg.Seed, 0))
	f := &Fleet{cfg: cfg, cluster: newCluster(cfg.FailureTimeout, random), layout: drawLayout(cfg, random), random: random}
	machines := f.cluster.found(cfg.Nodes)
	f.layout.write(machines)
	f.cluster.start(machines)
	change, err := f.awaitRest()
	return f, change, err
}

// Grow adds nodes to the zones in turn.
func (f *Fleet) Grow(nodes int) (Change, error) {
	joiners, err := f.cluster.join(nodes)
	if err != nil {
		return Change{}, err
	}
	f.cluster.start(joiners)
	return f.awaitRest()
}

// Lose cuts the power to nodes of one zone. One is the system shard's leader, so placement has to start afresh.
func (f *Fleet) Lose(nodes int) (Change, error) {
	leader := f.cluster.placer
	others := slices.DeleteFunc(f.cluster.live(), func(m *machine) bool { return m == leader || zoneOf(m.id) != zoneOf(leader.id) })
	if nodes < 1 || nodes > len(others) {
		return Change{}, fmt.Errorf("a zone of %d nodes cannot lose %d and be repaired", len(others)+1, nodes)
	}
	leader.stop()
	for _, i := range f.random.Perm(len(others))[:nodes-1] {
		others[i].stop()
	}
	return f.awaitRest()
}

func (f *Fleet) awaitRest() (Change, error) {
	c := f.cluster
	began, least := c.now, distributionOf(c.live()).lacking(len(f.layout))
	c.meter = newMeter(began)
	for c.now < c.meter.lastWork+f.cfg.calm() {
		c.step()
		if c.now > began+restTimeout {
			return Change{}, fmt.Errorf("the cluster is still at work after %v; last, %s", restTimeout, c.meter.describeLast())
		}
	}
	m, after := c.meter, distributionOf(c.live())
	return Change{
		Created: len(m.created), Least: least, Offers: m.offers, Elections: m.elections,
		Unevenness: after.unevenness(len(f.layout)), Took: m.lastWork - began, LongestPass: m.longestPass,
	}, check(c.live(), f.layout)
}

// Traffic is the messages that the nodes of an idle cluster send.
type Traffic struct {
	Nodes         int
	Mean, Busiest Rate
}

// Rate is one node's messages a second.
type Rate struct{ Heartbeats, Others float64 }

// Idle measures the traffic, and fails if any node does more than exchange heartbeats and report on its disk.
func (f *Fleet) Idle() (Traffic, error) {
	c := f.cluster
	began := c.now
	c.meter = newMeter(began)
	for c.now < began+f.cfg.idleWindow() {
		c.step()
	}
	if c.meter.lastWork > began || c.meter.jobs > 0 {
		return Traffic{}, fmt.Errorf("an idle cluster ran %d jobs; last, %s", c.meter.jobs, c.meter.describeLast())
	}
	return c.meter.traffic(c.live(), f.cfg.idleWindow()), nil
}

func zoneOf(id meta.NodeID) int { return int(id-1) % zones }
