package store

import (
	"encoding/binary"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store/internal/bytecache"
	"github.com/shardd/shardd/store/internal/refcount"
)

// Store is one node's data. It is safe for concurrent use.
type Store struct {
	engine Engine
	// newest caches each key's newest version, under the epoch of the ReplicaData that owns the key; see mvcc_get.go.
	newest *bytecache.Cache
	epochs atomic.Uint64
	// segments counts the records of each segment of history, and orphans is those that had none when the store was opened.
	segments refcount.Table[segmentID, Address]
	orphans  []segment
	// copyBudget is the bytes that may yet be copied to the history; see copy_budget.go.
	copyBudget atomic.Int64
}

// New takes over an engine.
func New(engine Engine, cacheBytes int) *Store {
	s := &Store{engine: engine, newest: bytecache.New(cacheBytes)}
	s.AllowCopies(math.MaxInt64)
	s.loadSegments()
	return s
}

// Sync makes every commit so far durable.
func (s *Store) Sync() { s.engine.Sync() }

// Evict empties the cache, and frees its memory.
func (s *Store) Evict() { s.newest.Reset() }

// Close closes the engine.
func (s *Store) Close() error {
	s.Evict()
	return s.engine.Close()
}

// Identity says whose data the store holds. It is nil in a new store.
func (s *Store) Identity() *wire.Identity {
	return lookUp[wire.Identity](s.engine, []byte{identityTag})
}

// SaveIdentity stores the identity, and returns once it is durable.
func (s *Store) SaveIdentity(identity *wire.Identity) { s.save(identityTag, identity) }

// save stores one of the node's own records, durably.
func (s *Store) save(tag byte, record wire.Message) {
	batch := s.engine.NewBatch(0)
	batch.Set([]byte{tag}, wire.Encode(record))
	batch.Commit(true)
}

// Cluster is the node's copy of the cluster record, or nil before it is a member.
func (s *Store) Cluster() *wire.Cluster { return lookUp[wire.Cluster](s.engine, []byte{clusterTag}) }

// HLCUpperBound is above every revision that the node has stored or promised to stay above.
func (s *Store) HLCUpperBound() meta.Revision { return meta.Revision(s.number(hlcBoundTag)) }

// HLCUpperBoundDue is when the HLC reaches its upper bound, by the machine's own clock, which may be wrong.
func (s *Store) HLCUpperBoundDue() meta.Time { return meta.Time(s.number(hlcBoundDueTag)) }

// Clocks is the cluster's time of day and uptime as PutClocks last stored them. Format 1 kept neither and used revisions
// for both, so in a store of that format both carry on from the HLC's upper bound.
func (s *Store) Clocks() *wire.Clocks {
	if clocks := lookUp[wire.Clocks](s.engine, []byte{clocksTag}); clocks != nil {
		return clocks
	}
	return &wire.Clocks{Time: int64(s.HLCUpperBound()), Uptime: int64(s.HLCUpperBound())}
}

// LivePeaks is what PutLivePeaks last stored, or nil.
func (s *Store) LivePeaks() *wire.LivePeaks {
	return lookUp[wire.LivePeaks](s.engine, []byte{livePeaksTag})
}

// CounterMarks is what PutCounterMarks last stored, or nil.
func (s *Store) CounterMarks() *wire.CounterMarks {
	return lookUp[wire.CounterMarks](s.engine, []byte{counterMarksTag})
}

// MayHaveLostWrites reports whether the store may lack writes that it had synced, until LossRecorded.
func (s *Store) MayHaveLostWrites() bool { return s.engine.MayHaveLostWrites() }

// LossRecorded says that the replicas have durably stored their doubt.
func (s *Store) LossRecorded() { s.engine.LossRecorded() }

// RollCall is what PutRollCall last stored.
func (s *Store) RollCall() (open bool) { return s.number(rollCallTag) != 0 }

// Syncs is the last count that PutSyncs stored. An old copy of a store has a lower one.
func (s *Store) Syncs() uint64 { return s.number(syncsTag) }

// PutSyncs adds to a batch the count of the log's syncs, its own included.
func PutSyncs(batch Batch, syncs uint64) { batch.Set([]byte{syncsTag}, encodeNumber(syncs)) }

func (s *Store) number(tag byte) uint64 {
	value, found := s.engine.Get([]byte{tag})
	if !found {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

// PeerProgress is what the node remembers of the other nodes' stores, or nil until some have been saved.
func (s *Store) PeerProgress() *wire.PeerProgress {
	return lookUp[wire.PeerProgress](s.engine, []byte{peerProgressTag})
}

// SavePeerProgress stores what the node has seen of the other nodes' stores, and returns once that is durable.
func (s *Store) SavePeerProgress(seen *wire.PeerProgress) { s.save(peerProgressTag, seen) }

// Destroy deletes a replica's records and the versions in its range, which is nil if the replica has only voted. It is
// durable on return.
func (s *Store) Destroy(owner Address, keys *meta.Range) {
	batch := s.engine.NewBatch(0)
	var segments []segment
	if keys == nil {
		// A split may be giving the replica data at this moment, and those versions must not lose their record.
		batch.Delete(owner.key(hardStateTag))
	} else {
		segments = s.segmentsToRelease(owner)
		Clear(s.engine, batch, owner.span(hardStateTag, lastTag))
		Clear(s.engine, batch, spaceOf(owner.Shard).span(*keys))
	}
	batch.Commit(true)
	s.release(segments)
}

// Dissolved is the tombstone of a shard that a merge has ended.
const Dissolved = meta.ReplicaID(math.MaxUint64)

// Dissolve ends a replica whose keys another has taken over. It is durable on return.
func (s *Store) Dissolve(owner Address) {
	batch, segments := s.engine.NewBatch(0), s.segmentsToRelease(owner)
	s.endReplica(batch, owner, Dissolved)
	batch.Commit(true)
	s.release(segments)
}

// endReplica adds to a batch the deletion of a replica's records, and a tombstone for the ids below the given one.
func (s *Store) endReplica(batch Batch, owner Address, below meta.ReplicaID) {
	Clear(s.engine, batch, owner.span(hardStateTag, lastTag))
	batch.Set(tombstoneKey(owner.Shard), encodeNumber(below))
}

// maxPointDeletes is the size of span from which one range deletion costs the engine less than deleting each key.
const maxPointDeletes = 1000

// Clear adds to a batch the deletion of all that a span holds now.
func Clear(engine Engine, batch Batch, span Span) {
	it := engine.NewIterator(span)
	defer it.Close()
	for ok, count := it.SeekGE(span.Start), 0; ok; ok, count = it.Next(), count+1 {
		if count == maxPointDeletes {
			batch.DeleteSpan(span)
			return
		}
		batch.Delete(it.Key())
	}
}

type recordPointer[T any] interface {
	*T
	wire.Message
}

// decode reads a stored record. It panics on a bad one: the checksum was good, so a bug wrote it, and carrying on would
// spread the damage.
func decode[T any, P recordPointer[T]](value []byte) P {
	record := P(new(T))
	if err := record.UnmarshalVT(value); err != nil {
		panic(fmt.Sprintf("store: a stored %T is damaged: %v", record, err))
	}
	return record
}

func lookUp[T any, P recordPointer[T]](engine Engine, key []byte) P {
	value, found := engine.Get(key)
	if !found {
		return nil
	}
	return decode[T, P](value)
}
