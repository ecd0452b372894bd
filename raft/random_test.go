package raft_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/raft"
)

var (
	seeds      = flag.Uint64("seeds", 250, "how many seeds TestRandom runs")
	replaySeed = flag.Uint64("seed", 0, "run only this seed of TestRandom, and print its story")
)

const (
	stepsPerSeed  = 3000
	stepsPerSpell = 300
	maxReplicas   = 6
	// recoveryTicks allows a few campaigns at the longest wait between them.
	recoveryTicks = 500
)

func TestRandom(t *testing.T) {
	if *replaySeed != 0 {
		runSeed(t, *replaySeed)
		return
	}
	var terms, commits, reads int
	runs := short.AtMost(*seeds, 25)
	for seed := range runs {
		s := runSeed(t, seed+1).safety
		terms, commits, reads = terms+len(s.reigns), commits+len(s.committed), reads+s.reads
	}
	t.Logf("%d terms with a leader, %d entries committed, %d reads confirmed", terms, commits, reads)
	if least := int(runs); terms < 3*least || commits < 20*least || reads < 5*least {
		t.Error("the faults leave the groups too little to do for the checks to mean much")
	}
}

func TestSeedReplays(t *testing.T) {
	if !slices.Equal(runSeed(t, 1).story, runSeed(t, 1).story) {
		t.Error("one seed told two stories")
	}
}

func runSeed(t *testing.T, seed uint64) *chaos {
	c := newChaos(seed)
	defer func() {
		if *replaySeed != 0 {
			t.Log("\n" + strings.Join(c.story, "\n"))
		}
		if failure := recover(); failure != nil {
			t.Fatalf("%v\nreplay: go test ./raft -run TestRandom -seed=%d\n%s", failure, seed, debug.Stack())
		}
	}()
	for range stepsPerSeed / stepsPerSpell {
		c.runSpell()
	}
	c.stopFaults()
	c.checkRecovery()
	return c
}

// chaos is a cluster in which a seed picks the settings and every event.
type chaos struct {
	*cluster
	rand *rand.Rand
	// severed holds the routes that lose everything.
	severed      map[route]bool
	hadSoleVoter bool
}

type route struct{ from, to raft.ID }

func newChaos(seed uint64) *chaos {
	c := &chaos{cluster: newCluster(seed), rand: rand.New(rand.NewPCG(seed, 1)), severed: map[route]bool{}}
	c.traced = *replaySeed != 0
	bound := func() int { return entrySize << c.rand.IntN(5) }
	c.config.MessageBytes, c.config.WindowBytes = bound(), bound()
	c.config.UncommittedBytes, c.config.UnappliedBytes = bound(), bound()
	c.config.QuietTicks = c.rand.IntN(4)
	c.found(raft.Membership{Voters: []raft.ID{1, 2, 3, 4, 5}[:1+c.rand.IntN(5)]})
	c.hadSoleVoter = len(c.replicas) == 1
	for len(c.replicas) < maxReplicas {
		c.add(raft.Membership{})
	}
	return c
}

type event struct {
	weight int
	happen func(r *replica)
}

// events is a new mix each time. Leaving some out altogether reaches states that an even mix would never stay in.
func (c *chaos) events() []event {
	sometimes := func(weight int) int { return weight * c.rand.IntN(3) }
	return []event{
		{300, c.receive},
		{80, (*replica).Tick},
		{60, c.syncOnce},
		{20, c.apply},
		{sometimes(20), c.onLeader(c.propose)},
		{sometimes(8), c.onLeader(c.read)},
		{sometimes(5), c.onLeader(c.changeMembers)},
		{sometimes(1), c.onLeader(func(r *replica) { _ = r.Transfer(c.pick().id) })},
		{sometimes(2), (*replica).Heartbeat},
		{sometimes(8), func(r *replica) { r.compact(c.rand.IntN(4)) }},
		{sometimes(8), (*replica).Release},
		{sometimes(1), (*replica).Campaign},
		{sometimes(1), (*replica).CampaignNow},
		{sometimes(2), c.crash},
		{sometimes(1), c.damage},
		{sometimes(4), c.stall},
		{sometimes(2), c.sever},
		{sometimes(3), c.coup},
		{sometimes(2), c.suspect},
		{sometimes(10), c.mishandle},
	}
}

func (c *chaos) runSpell() {
	if c.oneIn(2) {
		c.stopFaults()
	}
	var mix []func(*replica)
	for _, e := range c.events() {
		mix = append(mix, slices.Repeat([]func(*replica){e.happen}, e.weight)...)
	}
	for range stepsPerSpell {
		r := c.pick()
		if r.Raft == nil {
			if c.oneIn(10) {
				c.restart(r)
			}
			continue
		}
		mix[c.rand.IntN(len(mix))](r)
		c.endTurn(r)
	}
}

func (c *chaos) oneIn(n int) bool { return c.rand.IntN(n) == 0 }

func (c *chaos) pick() *replica { return c.replicas[c.rand.IntN(len(c.replicas))] }

// onLeader gives an event to every replica that believes it leads, since the deposed ones matter most.
func (c *chaos) onLeader(happen func(*replica)) func(*replica) {
	return func(*replica) {
		for _, r := range c.running() {
			if r.Leader() == r.id {
				happen(r)
				c.endTurn(r)
			}
		}
	}
}

// receive takes several packets in one turn: mostly the newest, so that some grow very late.
func (c *chaos) receive(r *replica) {
	for range 1 + c.rand.IntN(4) {
		for i, p := range slices.Backward(c.inFlight) {
			if p.to != r.id || c.oneIn(4) {
				continue
			}
			if c.take(i); c.severed[route{p.from, p.to}] && !p.local() {
				c.lose(p)
			} else {
				c.deliver(p)
			}
			break
		}
	}
}

// mishandle loses or doubles a packet.
func (c *chaos) mishandle(*replica) {
	if len(c.inFlight) == 0 {
		return
	}
	i := c.rand.IntN(len(c.inFlight))
	if p := c.inFlight[i]; p.local() || c.oneIn(2) {
		c.inFlight = slices.Insert(c.inFlight, 0, p)
	} else {
		c.lose(c.take(i))
	}
}

func (c *chaos) syncOnce(r *replica) {
	if len(r.unsynced) > 0 {
		r.sync()
	}
}

func (c *chaos) propose(r *replica) {
	for range 1 + c.rand.IntN(3) {
		_, _ = r.Propose(fmt.Appendf(nil, "v%d", c.rand.IntN(1000)))
	}
}

// changeMembers gives one or a few replicas, the leader as likely as any, a new part. The package must refuse what is unsafe.
func (c *chaos) changeMembers(r *replica) {
	now := r.Members()
	next := raft.Membership{Voters: slices.Clone(now.Voters), Learners: slices.Clone(now.Learners)}
	for range 1 + c.rand.IntN(3) {
		id := c.pick().id
		is := func(other raft.ID) bool { return other == id }
		next.Voters, next.Learners = slices.DeleteFunc(next.Voters, is), slices.DeleteFunc(next.Learners, is)
		switch c.rand.IntN(4) {
		case 0, 1:
			next.Voters = append(next.Voters, id)
		case 2:
			next.Learners = append(next.Learners, id)
		}
	}
	if c.oneIn(2) {
		next.Outgoing = now.Voters
	}
	if _, err := r.ProposeMembers(next, nil); err == nil && len(next.Voters) == 1 {
		c.hadSoleVoter = true
	}
}

// crash keeps some of the oldest unsynced writes, as a disk may.
func (c *chaos) crash(r *replica) {
	for _, ready := range r.unsynced[:c.rand.IntN(len(r.unsynced)+1)] {
		r.durable.write(ready)
	}
	c.tell(r, "crashes")
	r.crash()
}

// damage is a crash that leaves the replica in doubt. It also takes synced writes, if others are sure to have them:
// no other disk is missing any, and the group has never had a sole voter.
func (c *chaos) damage(r *replica) {
	c.crash(r)
	lost := 0
	if !c.hadSoleVoter && !slices.ContainsFunc(c.replicas, func(other *replica) bool { return other != r && other.damaged }) {
		lost = c.rand.IntN(min(len(r.past), 1<<c.rand.IntN(6)) + 1)
	}
	c.tell(r, "loses %d synced writes", lost)
	r.lose(lost)
}

// restart is noticed by the other hosts, as Raft.Quiet requires.
func (c *chaos) restart(r *replica) {
	for _, peer := range c.running() {
		peer.suspect(r.id, true)
		peer.suspect(r.id, false)
		c.endTurn(peer)
	}
	c.tell(r, "restarts")
	r.start(c.config)
}

func (c *chaos) stall(r *replica) {
	w := []work{syncing, syncing, applying, leaving}[c.rand.IntN(4)]
	r.stalled[w] = !r.stalled[w]
}

// sever cuts one route, or all of a replica's.
func (c *chaos) sever(r *replica) {
	if c.oneIn(2) {
		c.severed[route{r.id, c.pick().id}] = true
		return
	}
	for _, peer := range c.replicas {
		c.severed[route{r.id, peer.id}], c.severed[route{peer.id, r.id}] = true, true
	}
}

// coup splits the replicas in two afresh, and lets one side elect and commit before the other can notice.
func (c *chaos) coup(r *replica) {
	side := c.rand.Uint64()
	for _, a := range c.replicas {
		for _, b := range c.replicas {
			c.severed[route{a.id, b.id}] = side>>a.id&1 != side>>b.id&1
		}
	}
	r.CampaignNow()
	patience := c.rand.IntN(100)
	c.settle(func(p packet) bool { return patience == 0 || c.severed[route{p.from, p.to}] }, func(p packet) {
		patience--
		c.deliver(p)
	})
	if c.oneIn(2) {
		clear(c.severed)
		c.onLeader(c.read)(r)
	}
}

// suspect changes a host's opinion of a peer, rightly or not.
func (c *chaos) suspect(r *replica) {
	if peer := c.pick(); peer != r {
		r.suspect(peer.id, !r.suspects[peer.id])
	}
}

func (c *chaos) stopFaults() {
	clear(c.severed)
	for _, r := range c.replicas {
		clear(r.stalled)
		if r.Raft == nil {
			c.restart(r)
		}
		for _, peer := range c.replicas {
			if r.suspects[peer.id] {
				r.suspect(peer.id, false)
			}
		}
		c.endTurn(r)
	}
}

// checkRecovery gives the group nothing but ticks until it is whole, so that no proposal wakes it by luck.
func (c *chaos) checkRecovery() {
	c.await("agree on a leader and a log", func() bool { return c.agreedLeader() != nil })
	c.await("apply a new entry", func() bool {
		leader := c.agreedLeader()
		if leader == nil {
			return false
		}
		if string(c.safety.written[leader.applied].entry.Data) == "last" {
			return true
		}
		_, _ = leader.Propose([]byte("last"))
		return false
	})
	// A removed replica asks for votes until its host deletes it.
	members := c.agreedLeader().Members().All()
	for _, r := range c.replicas {
		if !slices.Contains(members, r.id) {
			r.crash()
		}
	}
	if c.config.QuietTicks > 0 {
		c.await("go quiet", func() bool {
			return !slices.ContainsFunc(c.running(), func(r *replica) bool { return !r.Quiet() })
		})
	}
}

func (c *chaos) await(goal string, reached func() bool) {
	for range recoveryTicks {
		c.settle(func(packet) bool { return false }, c.deliver)
		if reached() {
			return
		}
		for _, r := range c.running() {
			r.Tick()
		}
	}
	panic(fmt.Sprintf("the group does not %s within %d ticks of the last fault", goal, recoveryTicks))
}

// agreedLeader is the leader, if it has left any joint membership and every member follows it and has applied its log.
func (c *chaos) agreedLeader() *replica {
	for _, leader := range c.running() {
		differs := func(id raft.ID) bool {
			r := c.replica(id)
			return r.Leader() != leader.id || r.applied != leader.Status().Last || r.InDoubt()
		}
		current := leader.Settled() && int(leader.applied.Index) == len(c.safety.committed)
		if current && !leader.Members().Joint() && !slices.ContainsFunc(leader.Members().All(), differs) {
			return leader
		}
	}
	return nil
}
