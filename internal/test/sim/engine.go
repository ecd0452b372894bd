package sim

import (
	"slices"

	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// observedEngine is a process's way to its disk. It shows the checkers what is stored, and can cut the power at any
// write of a job.
type observedEngine struct {
	*memdb.Engine
	world      *world
	observer   *observer
	crashInJob float64
	inJob      bool
	// asked is the requests that the process has yet to answer.
	asked answerChecker
	// fuse, if set, counts down the moments before and after jobs' synced writes, and the power fails at the last.
	fuse int
}

type powerCut struct{}

// survives runs a job, and reports whether the power stayed on.
func (e *observedEngine) survives(job func()) (survived bool) {
	defer func() {
		e.inJob = false
		if cause := recover(); cause != nil && cause != (powerCut{}) {
			panic(cause)
		}
	}()
	e.inJob = true
	job()
	return true
}

// commit may cut the power just before or just after a write.
func (e *observedEngine) commit(written *written, sync bool, commit func()) {
	risk := e.crashInJob / 2
	if !sync {
		risk /= 10
	}
	e.cutPowerBy(risk, sync)
	e.count(written)
	var before storedCopies
	if (written.snapshot || len(written.ended) > 0) && !e.world.tampered {
		before = copiesOn(e.Engine)
	}
	commit()
	for _, v := range written.versions {
		e.observer.versions.record(v)
	}
	for _, l := range written.leases {
		e.observer.expiry.stored(l)
	}
	for _, owner := range written.states {
		e.observer.replicas.observe(e.Engine, owner)
	}
	if len(written.states) == 0 && len(written.ended) == 0 {
		for _, owner := range slices.Compact(written.reshaped) {
			e.world.stats[SegmentsDropped]++
			e.observer.replicas.observe(e.Engine, owner)
		}
	}
	if len(before) > 0 {
		e.observer.copies.dropped(before, copiesOn(e.Engine))
	}
	e.cutPowerBy(risk, sync)
}

// count tells from a commit what became of locks, and if it ends a frozen replica how that came about.
func (e *observedEngine) count(w *written) {
	stats := e.world.stats
	if len(w.states) > 0 {
		stats[VersionsCollected] += w.deletedVersions
	}
	if len(w.states) > 1 && slices.ContainsFunc(w.locks, func(owner store.Address) bool { return owner != w.states[0] }) {
		stats[LocksSplit]++
	}
	for _, owner := range w.ended {
		switch {
		case storedState(e.Engine, owner).GetShard().GetFrozen() == nil:
		case len(w.states) > 0:
			stats[Absorptions]++
			stats[LocksMerged] += len(w.locks)
		case w.tombstone:
			stats[SnapshotsPastMerges]++
		default:
			stats[FrozenOrphans]++
		}
	}
}

func (e *observedEngine) cutPowerBy(chance float64, sync bool) {
	if !e.inJob {
		return
	}
	if sync {
		e.fuse--
	}
	if sync && e.fuse == 0 || e.world.faultChance(chance) {
		panic(powerCut{})
	}
}

func (e *observedEngine) NewBatch(size int) store.Batch {
	return &observedBatch{Batch: e.Engine.NewBatch(size), engine: e}
}

func (e *observedEngine) NewLoader(records store.Span) store.Loader {
	return &observedLoader{Loader: e.Engine.NewLoader(records), engine: e, written: written{snapshot: true}}
}

func (e *observedEngine) NewIterator(span store.Span) store.Iterator {
	for _, request := range e.asked {
		if request.GetPoll() != nil && string(span.Start) == string(segmentsTag) {
			e.world.stats[BacklogWalks]++
			break
		}
	}
	return e.Engine.NewIterator(span)
}

// written is what the checkers need to know of one commit.
type written struct {
	versions []version
	leases   []lease
	// locks is the replicas that it stores one for.
	locks []store.Address
	// states is the replicas whose state it stores, and ended those whose state it deletes.
	states, ended []store.Address
	// reshaped is the replicas that it takes a segment from.
	reshaped            []store.Address
	tombstone, snapshot bool
	deletedVersions     int
}

func (w *written) add(key, value []byte) {
	if owner, tag, ok := parseRecordKey(key); ok && tag == stateTag {
		w.states = append(w.states, owner)
	} else if ok && tag == lockTag {
		w.locks = append(w.locks, owner)
	} else if key[0] == userTag {
		w.addVersion(plain(key, value))
	} else if key[0] == segmentsTag {
		versions, _ := parseBlock(key, value)
		for _, v := range versions {
			w.addVersion(v.key, v.value)
		}
	}
	w.tombstone = w.tombstone || key[0] == tombstoneTag
}

func (w *written) addVersion(key, value []byte) {
	if key[0] != userTag {
		return
	}
	v := parseVersion(key, value)
	w.versions = append(w.versions, v)
	if v.expiring {
		w.leases = append(w.leases, parseLease(v.name(), value))
	}
}

func (w *written) delete(key []byte) {
	if owner, tag, ok := parseRecordKey(key); ok && tag == stateTag {
		w.ended = append(w.ended, owner)
	} else if ok && tag == segmentTag {
		w.reshaped = append(w.reshaped, owner)
	} else if key[0] == userTag {
		w.deletedVersions++
	}
}

type observedBatch struct {
	store.Batch
	engine  *observedEngine
	written written
}

func (b *observedBatch) Set(key, value []byte) {
	b.written.add(key, value)
	b.Batch.Set(key, value)
}

func (b *observedBatch) Delete(key []byte) {
	b.written.delete(key)
	b.Batch.Delete(key)
}

func (b *observedBatch) Commit(sync bool) {
	b.engine.commit(&b.written, sync, func() { b.Batch.Commit(sync) })
}

type observedLoader struct {
	store.Loader
	engine  *observedEngine
	written written
}

func (l *observedLoader) Set(key, value []byte) {
	l.written.add(key, value)
	l.Loader.Set(key, value)
}

func (l *observedLoader) Commit(data store.Span) {
	l.engine.world.stats[Snapshots]++
	l.engine.world.stats[LocksInSnapshots] += len(l.written.locks)
	l.engine.commit(&l.written, true, func() { l.Loader.Commit(data) })
}
