package shard

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// rig stands in for a node that leads every shard. Its commands carry its dedup threshold and GC threshold, and its one
// clock gives revisions, the time of day and the uptime alike.
type rig struct {
	*testing.T
	store *store.Store
	// shards is in key order.
	shards                           []*Machine
	lastID                           meta.ShardID
	now, dedupThreshold, gcThreshold meta.Revision
	sequence                         uint64
	// format1 leaves the stamps out.
	format1 bool
	// counted makes the commands those of an etcd cluster.
	counted bool
}

var replica = meta.NewReplicaID(1, 1)

func newRig(t *testing.T) *rig {
	r := &rig{T: t, store: store.New(memdb.New(), 1), lastID: meta.FirstShard, now: 1000}
	r.shards = []*Machine{Open(r.store, replica, Founding(meta.FirstShard, []meta.NodeID{1}).Proto())}
	t.Cleanup(func() {
		if err := r.store.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

func eachSeed(t *testing.T, test func(*rig, *rand.Rand)) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(newRig(t), rand.New(rand.NewPCG(seed, 0))) })
	}
}

func (r *rig) indexOf(key string) int {
	i := 0
	for !r.shards[i].state.holds([]byte(key)) {
		i++
	}
	return i
}

func (r *rig) shardOf(key string) *Machine { return r.shards[r.indexOf(key)] }

func nextEntry(m *Machine, command *wire.Command) raft.Entry {
	return raft.Entry{Index: m.state.Applied.Index + 1, Term: 1, Data: wire.Encode(command)}
}

func apply(m *Machine, command *wire.Command) Effect {
	defer m.ReleaseFiles()
	return m.Apply(nextEntry(m, command), true)
}

// number makes a write the session's next.
func (r *rig) number(write *api.Write) *api.Write {
	r.sequence++
	write.Sequence, write.FirstSentUptime = r.sequence, int64(r.now)
	return write
}

func (r *rig) put(key, value string) *api.Write {
	return r.number(&api.Write{Key: []byte(key), Value: []byte(value)})
}

func (r *rig) remove(key string) *api.Write {
	return r.number(&api.Write{Kind: api.Write_DELETE, Key: []byte(key)})
}

func (r *rig) add(key string, delta int64) *api.Write {
	return r.number(&api.Write{Kind: api.Write_ADD, Key: []byte(key), Delta: delta})
}

func onlyAt(revision meta.Revision, write *api.Write) *api.Write {
	write.IfRevision = new(int64(revision))
	return write
}

func (r *rig) stamp() *wire.Stamp {
	if r.format1 {
		return nil
	}
	return Stamp{Time: meta.Time(r.now + 1), Uptime: meta.Uptime(r.now + 1), HistoryStart: meta.Time(r.gcThreshold)}.Proto()
}

func (r *rig) sendTo(m *Machine, lowestAwaited uint64, writes ...*api.Write) (results []result) {
	batch := &api.Writes{Session: make([]byte, len(meta.SessionID{})), LowestAwaited: lowestAwaited, Writes: writes}
	command := &wire.Command{Revision: int64(r.now + 1), DedupThreshold: int64(r.dedupThreshold), GcThreshold: int64(r.gcThreshold), Stamp: r.stamp(), Writes: Logged([]*api.Writes{batch})}
	command.Counted = r.counted
	r.now += meta.Revision(len(writes))
	for _, p := range apply(m, command).Results[0] {
		results = append(results, result{outcome: p.Outcome, revision: meta.Revision(p.Revision), count: p.Sum + p.Deletions + p.Progress.GetLoadedBytes(), verdict: p.Verdict})
	}
	return results
}

// send is for a client that still awaits all its writes.
func (r *rig) send(write *api.Write) result {
	return r.sendTo(r.shardOf(string(write.Key)), 1, write)[0]
}

func (r *rig) expect(write *api.Write, outcome api.Outcome) result {
	r.Helper()
	got := r.send(write)
	if got.outcome != outcome {
		r.Fatalf("%v gave %v, want %v", write, got.outcome, outcome)
	}
	return got
}

func (r *rig) get(key string) *api.Result {
	m := r.shardOf(key)
	defer m.ReleaseFiles()
	return m.Get([][]byte{[]byte(key)}, 1)[0]
}

func (r *rig) expectValue(key, want string) {
	r.Helper()
	if got := r.get(key); got.Outcome != api.Outcome_OK || string(got.Value) != want {
		r.Fatalf("%q holds %q (%v), want %q", key, got.Value, got.Outcome, want)
	}
}

// split takes keys that lie in one shard.
func (r *rig) split(keys ...string) {
	command := &wire.SplitCommand{FirstId: uint64(r.lastID + 1)}
	for _, key := range keys {
		command.Keys = append(command.Keys, []byte(key))
	}
	r.lastID += meta.ShardID(len(keys))
	i := r.indexOf(keys[0])
	r.shards = slices.Insert(r.shards, i+1, apply(r.shards[i], &wire.Command{Split: command}).Children...)
}

func redefine(m *Machine, change func(*meta.Descriptor)) {
	next := m.state.Descriptor
	next.Generation++
	change(&next)
	apply(m, &wire.Command{NextDescriptor: next.Proto()})
}

func (r *rig) freeze(i int) {
	left, right := r.shards[i-1], r.shards[i]
	attempt := meta.MergeAttempt{Left: left.state.Descriptor.ID, Generation: left.state.Descriptor.Generation + 1}
	redefine(left, func(d *meta.Descriptor) { d.Absorbing = &meta.Absorbing{MergeAttempt: attempt} })
	redefine(right, func(d *meta.Descriptor) { d.Frozen = &attempt })
}

// merge has the shard before the i-th take it in.
func (r *rig) merge(i int) {
	r.freeze(i)
	left := r.shards[i-1]
	left.Absorb(nextEntry(left, &wire.Command{Absorb: true}), r.shards[i])
	r.shards = slices.Delete(r.shards, i, i+1)
}

// reopen replaces every machine with one read back from the store.
func (r *rig) reopen() {
	for _, m := range r.shards {
		m.Flush(m.state.Applied, true)
	}
	for stored := range r.store.Replicas() {
		r.shards[r.indexOf(string(stored.State.Shard.Start))] = Open(r.store, replica, stored.State)
	}
}

// reshuffle may split at a key, merge there, or reopen.
func (r *rig) reshuffle(random *rand.Rand, key string) {
	switch i := r.indexOf(key); random.IntN(8) {
	case 0:
		r.split(key)
	case 1:
		if i > 0 {
			r.merge(i)
		}
	case 2:
		r.reopen()
	}
}

func someKey(random *rand.Rand) string { return string(rune('a' + random.IntN(12))) }

// scan follows the pages of a request from shard to shard, and gives its rows as key=value.
func (r *rig) scan(request *api.ScanPage, pageBytes int) (rows []string) {
	r.Helper()
	for more := true; more; {
		m := r.shardOf(string(request.Start))
		if request.Reverse {
			m = r.shards[slices.IndexFunc(r.shards, func(m *Machine) bool { return m.state.Descriptor.Range.ContainsBelow(string(request.End)) })]
		}
		page, err := m.Scan(request, &Reading{}, pageBytes)
		if err != nil {
			r.Fatal(err)
		}
		for _, row := range page.Rows {
			rows = append(rows, fmt.Sprintf("%s=%s", row.Key, row.Value))
		}
		if request.Limit > 0 {
			request.Limit -= int64(len(page.Rows))
		}
		more = page.More
		if request.Reverse {
			request.End = page.Resume
		} else {
			request.Start = page.Resume
		}
	}
	return rows
}
