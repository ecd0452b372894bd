package sim

import (
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/placement/recovery"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/router"
)

var disasters = flag.Uint64("disasters", 20, "how many storms end in a disaster and a recovery")

// lose ends nodes for good. From then on the past may be undone.
func (s *script) lose(nodes ...meta.NodeID) {
	for _, id := range nodes {
		s.node(id).stopForGood()
	}
	s.tampered = true
}

func (s *script) edit(c *client, change func(*wire.Cluster)) (record *wire.Cluster) {
	s.operator.editUntilDone(c, change, func(changed *wire.Cluster) { record = changed })
	s.until("the record is changed", func() bool { return record != nil })
	return record
}

// replenish adds nodes until every shard can have its replicas, and wants them all whole, alike, and alone on their disks.
func (s *script) replenish() {
	c := s.newClient("afterwards")
	for len(s.cluster.staying()) < s.cluster.replicas {
		m := s.cluster.addMachine()
		m.capacity = largeDisk
		m.admit(s.edit(c, func(record *wire.Cluster) { record.Members = append(record.Members[:m.id-1], m.member()) }), nil)
		m.start()
	}
	s.cluster.repair()
	var unrest error
	for deadline := s.now + balancingLimit; s.now < deadline; s.advance(500 * ms) {
		unrest = checkShards(s.cluster)
		for _, m := range s.cluster.staying() {
			if unrest == nil {
				unrest = checkDisk(m)
			}
		}
		if unrest == nil {
			break
		}
	}
	s.expect(unrest == nil, "a whole cluster, but %v", unrest)
	for view := range s.node(s.cluster.staying()[0].id).views() {
		defer func() {
			check := &router.CheckOp{Key: view.Descriptor.Range.Start, System: view.Descriptor.ID == meta.SystemShard}
			s.await(s.beginOrder(c, &router.Call{Op: check}, "CHECK"))
			s.expect(agree(check.Result, len(check.Result.Hashes)), "replicas that agree, not %v", check.Result)
		}()
	}
}

// read is a get that no checker of histories sees.
func (s *script) read(c *client, key string) *api.Result {
	call := &router.Call{Op: &router.GetOp{Key: key}}
	s.await(s.beginOrder(c, call, "GET %q", key))
	return call.Answer()
}

// playDisaster is play for a story whose history is not meant to hold.
func playDisaster(t *testing.T, nodes int, story func(*script), changes ...func(*scenario)) {
	t.Helper()
	play(t, nodes, func(s *script) {
		s.unhealable = true
		story(s)
		s.replenish()
	}, changes...)
}

func (s *script) expectLosses(got []*api.Loss, want ...string) {
	var names []string
	recovery.SortLosses(got)
	for _, loss := range got {
		names = append(names, fmt.Sprintf("shard %d %v from n%d", loss.Shard, meta.RangeFrom(loss.Keys), loss.Survivor))
	}
	s.expect(slices.Equal(names, want), "the losses %q, not %q", want, names)
}

func (s *script) expectSurvivor(key, value string) {
	s.expect(string(s.read(s.user, key).Value) == value, "%q under %q", value, key)
}

func TestStoryARecoveryKeepsAWriteThatTheSurvivorNeverKnewToBeCommitted(t *testing.T) {
	playDisaster(t, 3, func(s *script) {
		before := s.put("k", "old")
		s.untilQuiesced(first, n1, n2, n3)
		s.crash(n2)
		known := s.replica(n3, first).Raft.Commit
		s.hold(n1, n3, messages(first, func(m raft.Message) bool { return m.Commit > known }))
		s.put("k", "acknowledged")
		s.lose(n1, n2)
		s.heal()
		s.expect(s.replica(n3, first).Raft.Commit == known, "n3 has not heard of the commit")
		s.expect(slices.Equal(s.look().Plan().WriteOff, []meta.NodeID{n1, n2}), "a plan to write off n1 and n2")
		s.expectLosses(s.recover(), `shard 1 ["", "") from n3`, `shard 2 ["", "") from n3`)
		s.expectSurvivor("k", "acknowledged")
		past := &router.Call{Op: &router.PageOp{Request: &api.ScanPage{Revision: int64(before)}}}
		s.expectRefusal(s.beginOrder(s.user, past, "SCAN of the past"), router.ErrCompacted, "")
	})
}

func TestStoryARecoveryTakesFromAnOldReplicaOnlyTheKeysThatNoLivingShardHolds(t *testing.T) {
	playDisaster(t, 6, func(s *script) {
		for _, key := range []string{"a", "m", "x"} {
			s.put(key, "old")
		}
		s.untilQuiesced(first, n1, n2, n3)
		s.crash(n3)
		s.split("t")
		middle := s.split("g")
		s.move(middle, n3, n4)
		s.move(middle, n2, n5)
		s.put("m", "new")
		s.put("x", "lost")
		s.lose(n1, n2)
		s.start(n3)
		s.expectLosses(s.recover(), `shard 1 ["", "") from n3`, `shard 2 ["", "g") from n3`, `shard 2 ["t", "") from n3`)
		s.expectSurvivor("a", "old")
		s.expectSurvivor("m", "new")
		s.expectSurvivor("x", "old")
	})
}

func TestStoryARecoveryStartsEmptyWhatNoNodeHasAndKeepsTheSettings(t *testing.T) {
	playDisaster(t, 4, func(s *script) {
		s.put("k", "lost")
		s.edit(s.user, func(record *wire.Cluster) { record.Settings.ShardBytes = 12345678 })
		s.until("n4 has the record", func() bool { return s.node(n4).process.record.Settings.ShardBytes == 12345678 })
		s.lose(n1, n2, n3)
		s.expectLosses(s.recover(), `shard 1 ["", "") from n0`, `shard 0 ["", "") from n0`)
		s.expect(s.read(s.user, "k").Outcome == api.Outcome_NOT_FOUND, "no key")
		s.expect(s.edit(s.user, func(*wire.Cluster) {}).Settings.ShardBytes == 12345678, "the setting")
	})
}

func TestStoryARecoveryChangesNothingWhileEveryShardHasAMajority(t *testing.T) {
	play(t, 4, func(s *script) {
		s.split("m")
		s.crash(n1)
		s.node(n1).gone = true
		look := s.look()
		s.node(n1).gone = false
		s.expect(len(look.Plan().WriteOff) == 0 && look.Next().Done(), "nothing to do, not %v", look.Next())
	})
}

// A seed's storm is cut short by the death of some nodes, whatever the shards are in the middle of.
func TestARecoveryInAnyStateGivesAWholeClusterAndNamesAllThatIsLostOrTorn(t *testing.T) {
	playDisasters(t, *disasters, false)
}

func TestARecoveryOfAnEtcdClusterDoesTheSame(t *testing.T) { playDisasters(t, *disasters/4, true) }

func playDisasters(t *testing.T, count uint64, etcd bool) {
	if *seed != 0 {
		playStormAndDisaster(t, *seed, etcd, os.Stdout)
		return
	}
	for i := range short.AtMost(count, 2) {
		playStormAndDisaster(t, *from+i, etcd, nil)
	}
}

// favourTears has many transactions get through, over shards that are spread out.
func (s *scenario) favourTears(w *world) {
	s.Nodes = max(s.Nodes, 5)
	s.Replicas = 3
	s.Operators = 2
	s.OperatorRest = 100 * ms
	s.Calls.Transactions = 0.8
	s.Calls.Rest = 40 * ms
	s.Calls.Keys = drawKeys(w, 12)
	s.Calls.Watchers = 0
	s.Network.Lose = min(s.Network.Lose, 0.01)
	s.Machines.CrashInJob = 0
	s.Machines.Downtime = 4 * time.Second
}

func playStormAndDisaster(t *testing.T, seed uint64, etcd bool, trace io.Writer) {
	w := newWorld(seed, trace)
	drawn := drawScenario(w)
	drawn.Etcd = etcd
	// No key expires, so that one which is missing was lost.
	drawn.ClusterChanges = nil
	drawn.Calls.Flood = false
	drawn.Calls.LockWaiters = 0
	drawn.Calls.Expiring = 0
	drawn.SmallDisks = 0
	if w.chance(0.7) {
		drawn.favourTears(w)
	}
	s := &script{run: newRun(w, drawn)}
	defer s.cluster.release()
	defer func() { s.report(t, seed, recover()) }()
	s.beginStorm()
	s.advance(s.between(time.Second, max(drawn.Storm, 2*time.Second)))
	absent := pick(s.world, s.cluster.staying()...)
	if s.chance(0.6) {
		// What this node misses is lost if it turns out to be a shard's only survivor.
		absent.crash()
		s.advance(s.upTo(2 * time.Second))
	}
	s.stormy = false
	s.schedule.stopped = true
	for _, c := range s.clients {
		c.die()
	}
	applied := map[string]meta.Revision{}
	for _, key := range drawn.Calls.Keys {
		applied[key] = s.cluster.observer.versions.newest(meta.Only(key))
	}
	for _, call := range s.history.calls {
		if call.wrote() && call.change.Kind != api.Write_DELETE {
			applied[call.key] = max(applied[call.key], call.revision())
		}
	}
	running := s.cluster.staying()
	for _, i := range s.random.Perm(len(running))[:1+s.random.IntN(len(running)-1)] {
		s.lose(running[i].id)
	}
	s.cluster.repair()

	after := s.recoverStubbornly()
	c := s.newClient("reader")
	s.edit(c, func(record *wire.Cluster) {
		for _, member := range record.Members {
			if s.node(meta.NodeID(member.Id)).gone && member.State == wire.Member_ACTIVE {
				member.State = wire.Member_LEAVING
			}
		}
	})
	s.advance(5 * pastDeadline) // The keys are read one by one, so no transaction may still be under way.
	after.found = map[string]*api.Result{}
	for _, key := range drawn.Calls.Keys {
		after.found[key] = s.read(c, key)
	}
	s.replenish()
	for _, key := range drawn.Calls.Keys {
		after.checkKey(key, applied[key])
	}
	for _, transaction := range s.history.transactions {
		after.checkTransaction(transaction)
	}
	after.checkAlarms()
}
