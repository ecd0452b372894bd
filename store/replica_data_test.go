package store_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

func TestACrashKeepsJustTheVersionsThatTheStateDescribes(t *testing.T) {
	eachSeed(t, func(r *rig) {
		for range 5 {
			r.write(5)
			r.flush()
		}
		r.write(5)
		r.model = r.model[:r.crash().GetRevision()]
		r.checkNewest(r.data)
		r.checkSize(r.model)
	})
}

func TestAMergeForgetsWhatWasCachedBeforeTheSplit(t *testing.T) {
	eachSeed(t, func(r *rig) {
		r.write(20)
		left, right := r.data, store.Address{Shard: owner.Shard + 1, Replica: owner.Replica}
		children := left.Split(meta.Range{End: "\x00"}, []store.Child{{Address: right, State: r, Usage: &store.Usage{}}})
		r.checkNewest(children[0])
		// As after a snapshot, the right replica caches under an epoch of its own.
		r.data = r.openData(right)
		r.write(20)
		r.flush()
		r.data = left
		left.Absorb(right)
		r.checkNewest(left)
		r.crash()
		if replicas := slices.Collect(r.store.Replicas()); len(replicas) != 1 || r.store.Tombstones()[right.Shard] != store.Dissolved {
			r.Fatalf("after the merge the store holds %+v and the tombstones %v", replicas, r.store.Tombstones())
		}
	})
}

// journal stores term 3 and the entries through an index.
func (r *rig) journal(through raft.Index) {
	ready := raft.Ready{State: &raft.HardState{Term: 3}}
	for i := range through {
		ready.Entries = append(ready.Entries, raft.Entry{Index: i + 1, Term: 3, Data: []byte{byte(i + 1)}})
	}
	journal := r.store.NewJournal()
	journal.PutReady(owner, ready)
	journal.Take().Commit(true)
}

func TestAFlushTruncatesTheLog(t *testing.T) {
	r := newRig(t, nil)
	r.journal(5)
	r.data.PutSession(meta.SessionID{1}, &wire.Session{LowestAwaited: 1})
	r.state = &wire.ReplicaState{TruncatedIndex: 3}
	r.flush()
	if got := slices.Collect(r.store.Replicas())[0]; len(got.Entries) != 2 || got.Entries[0].Index != 4 || got.HardState.Term != 3 {
		t.Errorf("truncated through entry 3 of 5, the replica is %+v", got)
	}
	kept := []raft.Entry{{Index: 4}, {Index: 5}}
	if !r.store.FillEntries(owner, kept) || kept[1].Data[0] != 5 || r.store.FillEntries(owner, []raft.Entry{{Index: 3}, {Index: 4}}) {
		t.Errorf("only entries 4 and 5 should load, and they are %+v", kept)
	}
}

func TestAShorterLogLeavesNoOverwrittenTail(t *testing.T) {
	r := newRig(t, nil)
	r.journal(5)
	journal := r.store.NewJournal()
	journal.PutReady(owner, raft.Ready{Entries: []raft.Entry{{Index: 3, Term: 4}}, DeleteThrough: 5})
	journal.Take().Commit(true)
	if log := slices.Collect(r.store.Replicas())[0].Entries; len(log) != 3 || log[2].Term != 4 {
		t.Errorf("overwritten from entry 3 of 5, the log is %+v", log)
	}
}

func TestASnapshotReplacesItsRangeAndRecordsButNotTheTerm(t *testing.T) {
	eachSeed(t, func(sender *rig) {
		receiver, within := newRig(sender.T, sender.random), sender.someRange()
		receiver.journal(5)
		receiver.data.PutSession(meta.SessionID{2}, &wire.Session{LowestAwaited: 2})
		sender.data.PutSession(meta.SessionID{1}, &wire.Session{LowestAwaited: 1})
		for _, r := range []*rig{sender, receiver} {
			r.write(30)
			r.flush()
		}
		untouched := receiver.model.where(func(v store.Version) bool { return !within.Contains(string(v.Key)) })
		receiver.model = slices.Concat(untouched, sender.model.in(within))

		export, arriving := sender.data.Export(within, 0), receiver.store.NewImport(owner, &wire.ReplicaState{AppliedIndex: 9}, within)
		defer export.Close()
		for part := (&wire.SnapshotPart{}); !part.Last; {
			sender.write(1)
			sender.flush()
			export.Fill(part, 1+sender.random.IntN(100))
			if err := arriving.Add(part); err != nil {
				sender.Fatal(err)
			}
		}
		arriving.Install(within)

		receiver.crash()
		receiver.checkNewest(receiver.data)
		receiver.checkScans(within, receiver.someRevision())
		replica, sessions := slices.Collect(receiver.store.Replicas())[0], slices.Collect(receiver.data.FlushedSessions(meta.SessionID{}))
		if replica.State.AppliedIndex != 9 || replica.HardState.Term != 3 || len(replica.Entries) > 0 || len(sessions) != 1 || sessions[0].Session.LowestAwaited != 1 {
			receiver.Fatalf("the snapshot left %+v with the dedup records %+v", replica, sessions)
		}
	})
}

func TestAnImportRefusesDamagedAndForeignChunks(t *testing.T) {
	r := newRig(t, rand.New(rand.NewPCG(1, 0)))
	r.write(30)
	r.flush()
	part, export := &wire.SnapshotPart{}, r.data.Export(meta.Range{}, 0)
	defer export.Close()
	export.Fill(part, meta.BatchBytes)
	if r.store.NewImport(owner, &wire.ReplicaState{}, meta.Range{End: "b"}).Add(part) == nil {
		t.Error("a chunk with keys outside the range was taken")
	}
	part.Chunk[len(part.Chunk)-1]++
	if r.store.NewImport(owner, &wire.ReplicaState{}, meta.Range{}).Add(part) == nil {
		t.Error("a damaged chunk was taken")
	}
}

func TestDestroyLeavesOtherKeys(t *testing.T) {
	eachSeed(t, func(r *rig) {
		r.journal(raft.Index(1 + r.random.IntN(2000)))
		r.write(30)
		r.flush()
		within := r.someRange()
		r.store.Destroy(owner, &within)
		if blocks := countKeys(r.engine, 'x'); blocks > 0 {
			r.Fatalf("%d blocks of history are left", blocks)
		}
		r.crash()
		r.model = r.model.where(func(v store.Version) bool { return !within.Contains(string(v.Key)) })
		r.checkNewest(r.data)
		for replica := range r.store.Replicas() {
			r.Fatalf("records are left: %+v", replica)
		}
	})
}

func TestReadsSeeWhatIsStillBuffered(t *testing.T) {
	eachSeed(t, func(r *rig) {
		for range 20 {
			r.write(1 + r.random.IntN(5))
			key, within, revision := r.key(), r.someRange(), r.someRevision()
			later := r.model.in(within).where(func(v store.Version) bool { return v.Revision > revision })
			if changed := r.data.ChangedAfter([]meta.Range{within}, revision); changed != (len(later) > 0) {
				r.Fatalf("%v has %d versions after %d, and ChangedAfter says %v", within, len(later), revision, changed)
			}
			read := []func([]byte, meta.Revision) store.Version{r.data.Past, r.data.At}[r.random.IntN(2)]
			if got, want := describe(read([]byte(key), revision)), describe(r.model.at(key, revision)); got != want {
				r.Fatalf("at %d it read %s, want %s", revision, got, want)
			}
			if r.random.IntN(3) == 0 {
				r.checkScans(within, revision)
			}
		}
	})
}
