package sim

import (
	"bytes"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node"
	"github.com/shardd/shardd/internal/test/short"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// A story brings about one dangerous state on purpose, shows that it got there, and says what must hold. It runs in the
// simulator with no faults but its own, so every checker watches it, and it ends as a seed does: all is healed, the
// cluster must come to rest, and the history must be linearizable. The seed only varies the timing.

var plays = flag.Uint64("plays", 2, "with how many seeds each story is played")

const (
	anyNode meta.NodeID = iota
	n1
	n2
	n3
	n4
	n5
	n6
)

const (
	first = meta.FirstShard
	// failureTimeout is the simulated cluster's, and inquiryTime long enough for a replica without a leader to ask if it was removed.
	failureTimeout = 400 * ms
	inquiryTime    = 6 * failureTimeout
	longestWait    = 30 * time.Second
)

// script is what a story is told with.
type script struct {
	*run
	user  *client
	gates []*gate
	// deliver passes the gates by.
	deliver func(parcel)
	// cleanups end what would keep the cluster from coming to rest.
	cleanups []func()
	// unhealable marks a story that loses writes on purpose, and so judges its own end.
	unhealable bool
}

// play starts a story with one shard of users' keys, on n1, n2 and n3, led by n1.
func play(t *testing.T, nodes int, story func(*script), changes ...func(*scenario)) {
	t.Helper()
	calm := scenario{
		Nodes: nodes, Replicas: 3, Zones: 1, Limits: node.LimitsFor(1 << 30),
		Settings: settings{History: never, RepairAfter: never, ShardBytes: 1 << 20},
		Network:  networkFaults{Latency: ms}, Links: linkFaults{Latency: ms},
		Machines: machineFaults{Sync: ms, Job: 200 * us, Downtime: never},
	}
	for _, change := range changes {
		change(&calm)
	}
	if *seed != 0 {
		playOnce(t, *seed, os.Stdout, calm, story)
		return
	}
	for i := uint64(1); i <= short.AtMost(*plays, 1) && !t.Failed(); i++ {
		playOnce(t, i, nil, calm, story)
	}
}

// shortLogs makes a follower that misses a write need a snapshot.
func shortLogs(s *scenario) { s.Limits.LogBytes, s.Limits.FlushBytes = 1, 1 }

func playOnce(t *testing.T, seed uint64, trace io.Writer, calm scenario, story func(*script)) {
	t.Helper()
	s := &script{run: newRun(newWorld(seed, trace), calm)}
	defer s.cluster.release()
	defer func() { s.report(t, seed, recover()) }()
	s.open()
	story(s)
	if !s.unhealable {
		s.close()
	}
}

// report fails the test if the story has panicked.
func (s *script) report(t *testing.T, seed uint64, cause any) {
	if cause == nil {
		return
	}
	state := describeCluster(s.cluster)
	if _, checked := cause.(violation); !checked {
		state = string(debug.Stack())
	}
	t.Errorf("at %.6f: %v\n%sreplay: go test ./internal/test/sim -run '^%s$' -seed=%d", s.now.Seconds(), cause, state, t.Name(), seed)
}

func (s *script) open() {
	s.installGates()
	for _, m := range s.cluster.machines {
		m.disk = memdb.New()
		m.crashed = func(meta.NodeID) {}
		m.admit(s.cluster.record, []meta.NodeID{n1, n2, n3})
		m.start()
	}
	s.user = s.newClient("user")
	s.until("the first shards have leaders", func() bool { return s.leader(first) != 0 && s.leader(meta.SystemShard) != 0 })
	s.transfer(first, n1)
}

func (s *script) close() {
	s.logf("the story ends")
	for _, cleanup := range s.cleanups {
		cleanup()
	}
	s.heal()
	for _, m := range s.cluster.machines {
		m.syncsHeld, m.jobsHeld = false, false
	}
	s.stormy = false
	s.cluster.repair()
	s.awaitRest(shortRest)
	s.await(s.beginScan(s.newClient("last")))
	s.awaitRest(shortRest)
	s.checkAfterwards()
}

func (s *script) expect(holds bool, format string, args ...any) {
	if !holds {
		failf("expected: "+format, args...)
	}
}

// runUntil looks after every event, and reports whether the condition came true in time.
func (s *script) runUntil(limit time.Duration, condition func() bool) bool {
	for end := s.now + limit; !condition(); s.advance(s.events[0].at - s.now) {
		if s.events[0].at > end {
			s.advance(end - s.now)
			return false
		}
	}
	return true
}

func (s *script) within(limit time.Duration, what string, condition func() bool) {
	s.expect(s.runUntil(limit, condition), "within %v, %s", limit, what)
	s.logf("story: %s", what)
}

func (s *script) until(what string, condition func() bool) { s.within(longestWait, what, condition) }

func (s *script) throughout(length time.Duration, what string, condition func() bool) {
	s.expect(!s.runUntil(length, func() bool { return !condition() }), "for %v, %s", length, what)
}

func (s *script) node(id meta.NodeID) *machine { return s.cluster.machine(id) }

// crash cuts the power. All that was not synced is lost, nobody is told, and the node stays down.
func (s *script) crash(nodes ...meta.NodeID) {
	for _, id := range nodes {
		m := s.node(id)
		m.disk.Crash(rand.New(lowestDraws{}))
		m.crash()
	}
}

// lowestDraws makes every small IntN give 0.
type lowestDraws struct{}

func (lowestDraws) Uint64() uint64 { return 1 << 32 }

func (s *script) start(nodes ...meta.NodeID) {
	for _, id := range nodes {
		s.node(id).start()
	}
	s.until("the nodes are up", func() bool {
		return !slices.ContainsFunc(nodes, func(id meta.NodeID) bool { return s.node(id).process == nil })
	})
}

func (s *script) restart(nodes ...meta.NodeID) {
	s.crash(nodes...)
	s.start(nodes...)
}

// replica is the zero view if the node is down or has none.
func (s *script) replica(on meta.NodeID, id meta.ShardID) node.ReplicaView {
	for view := range s.node(on).views() {
		if view.Address.Shard == id {
			return view
		}
	}
	return node.ReplicaView{}
}

func (s *script) exists(on meta.NodeID, id meta.ShardID) bool {
	return s.replica(on, id).Address.Shard != 0
}

func (s *script) hasData(on meta.NodeID, id meta.ShardID) bool {
	return s.replica(on, id).Descriptor.ID != 0
}

func (s *script) frozen(on meta.NodeID, id meta.ShardID) bool {
	return s.replica(on, id).Descriptor.Frozen != nil
}

// leads reports whether a node believes so.
func (s *script) leads(on meta.NodeID, id meta.ShardID) bool {
	return s.replica(on, id).Raft.Role == raft.Leader
}

// leader is that of the latest term, or 0.
func (s *script) leader(id meta.ShardID) (leader meta.NodeID) {
	var term raft.Term
	for view := range s.cluster.views() {
		if view.Address.Shard == id && view.Raft.Role == raft.Leader && view.Raft.Term > term {
			leader, term = view.Address.Replica.Node(), view.Raft.Term
		}
	}
	return leader
}

// newest is the latest descriptor that any running node has applied, of those that match.
func (s *script) newest(matches func(meta.Descriptor) bool) (newest meta.Descriptor) {
	for _, d := range s.cluster.descriptors() {
		if matches(d) && d.Generation > newest.Generation {
			newest = d
		}
	}
	return newest
}

func (s *script) descriptor(id meta.ShardID) meta.Descriptor {
	return s.newest(func(d meta.Descriptor) bool { return d.ID == id })
}

func (s *script) shardOf(key string) meta.ShardID {
	return s.newest(func(d meta.Descriptor) bool { return d.ID != meta.SystemShard && d.Range.Contains(key) }).ID
}

// stores reports whether a node's disk has any version of a key, in a slot or in a replica's history.
func (s *script) stores(on meta.NodeID, key string) bool {
	disk, span := s.node(on).disk, versionSpan(meta.Descriptor{Range: meta.Only(key)})
	for range stored(disk, span) {
		return true
	}
	for name, record := range stored(disk, store.Records()) {
		if _, tag, _ := parseRecordKey(name); tag != segmentTag {
			continue
		}
		for name, block := range stored(disk, segmentSpan(decode(record, &wire.Segment{}).Id)) {
			versions, _ := parseBlock(name, block)
			if slices.ContainsFunc(versions, func(v storedVersion) bool { return bytes.HasPrefix(v.key, span.Start) }) {
				return true
			}
		}
	}
	return false
}

// onDisk reads a disk as a start would, whether or not the node runs.
func (s *script) onDisk(on meta.NodeID, read func(*store.Store)) {
	st := store.New(s.node(on).disk.Clone(), 0)
	read(st)
	s.expect(st.Close() == nil, "the disk of %v closes", on)
}

// saved has no state if the disk has no data of the shard.
func (s *script) saved(on meta.NodeID, id meta.ShardID) (saved store.Replica) {
	s.onDisk(on, func(st *store.Store) {
		for replica := range st.Replicas() {
			if replica.Address.Shard == id {
				saved = replica
			}
		}
	})
	return saved
}

func (s *script) untilQuiesced(id meta.ShardID, nodes ...meta.NodeID) {
	s.until("the group is quiesced", func() bool {
		return !slices.ContainsFunc(nodes, func(on meta.NodeID) bool { return !s.replica(on, id).Quiesced })
	})
}

// elect tells the other nodes that a shard's leader is gone, and lets only one of them stand.
func (s *script) elect(id meta.ShardID, winner meta.NodeID) {
	rivals := s.hold(anyNode, anyNode, messages(id, func(m raft.Message) bool {
		return (m.Kind == raft.PreVote || m.Kind == raft.Vote) && meta.ReplicaID(m.From).Node() != winner
	}))
	if old := s.leader(id); old != 0 {
		for _, m := range s.cluster.machines {
			m.reportRefusal(old)
		}
	}
	s.until(winner.String()+" is elected", func() bool { return s.leader(id) == winner })
	rivals.discard()
}
