package sim

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// storedReplica is what a disk holds of one replica.
type storedReplica struct {
	*wire.ReplicaState
	owner      store.Address
	descriptor meta.Descriptor
	// readable is the versions that a read at or above the GC threshold can see, and checksum sums them up.
	readable []versionName
	checksum checksum
	// versions is how many there are in all, and counted the size of those that the replica should have counted.
	versions int
	counted  store.Size
	// largestKey is the most bytes that the versions of one key have.
	largestKey int64
	// pending sums up the locks and decisions, and locked has the revision of the lock on each key that one may write.
	pending checksum
	locked  map[string]meta.Revision
}

// storedState returns a replica's applied state, or nil if the disk has none.
func storedState(engine store.Engine, owner store.Address) *wire.ReplicaState {
	value, found := engine.Get(recordSpan(owner, stateTag).Start)
	if !found {
		return nil
	}
	return decode(value, &wire.ReplicaState{})
}

// readStoredReplica reads all that a disk holds of a replica, and fails on a version above the replica's revision.
func readStoredReplica(engine store.Engine, owner store.Address) storedReplica {
	s := storedReplica{ReplicaState: storedState(engine, owner), owner: owner}
	s.descriptor = meta.DescriptorFrom(s.Shard)
	s.readPending(engine)
	var name versionName
	var prefix []byte
	var keyBytes int64
	hidden := false
	for key, value := range stored(engine, versionSpan(s.descriptor)) {
		if !bytes.Equal(prefix, key[:len(key)-revisionBytes]) {
			prefix = append(prefix[:0], key[:len(key)-revisionBytes]...)
			name.key = parseUserKey(key)
			keyBytes, hidden = 0, false
		}
		name.revision = parseRevision(key)
		if int64(name.revision) > s.Revision {
			failf("%v holds %v, above its revision %d", s, name, s.Revision)
		}
		size := store.Size{Bytes: int64(len(name.key) + len(value) - 1), Versions: 1}
		keyBytes += size.Bytes
		s.versions = s.versions + 1
		s.largestKey = max(s.largestKey, keyBytes)
		if int64(name.revision) > s.UncountedRevision || bytes.Compare(key, s.UncountedKey) < 0 {
			s.counted = s.counted.Plus(size)
		}
		old := int64(name.revision) <= s.GcThreshold
		if !old || !hidden && !isDeletion(value) {
			s.readable = append(s.readable, name)
			s.checksum.add(key, value)
		}
		hidden = old
	}
	return s
}

func (s *storedReplica) readPending(engine store.Engine) {
	s.locked = map[string]meta.Revision{}
	for key, value := range stored(engine, store.Span{Start: recordSpan(s.owner, lockTag).Start, End: recordSpan(s.owner, decisionTag).End}) {
		s.pending.add(key[recordTagAt:], value)
		if key[recordTagAt] == lockTag {
			lock := decode(value, &wire.Lock{})
			for _, op := range slices.Concat(lock.Part.Then, lock.Part.Otherwise) {
				if !lock.Reservation {
					s.locked[string(op.Key)] = meta.Revision(lock.Revision)
				}
			}
		}
	}
}

func (s storedReplica) String() string {
	return fmt.Sprintf("shard %d on %v", s.owner.Shard, s.owner.Replica)
}

// checkSize compares the size that the replica has counted with what it holds.
func (s storedReplica) checkSize() {
	if claimed := (store.Size{Bytes: s.Bytes, Versions: s.Versions}); claimed != s.counted {
		failf("%v counts %+v and holds %+v", s, claimed, s.counted)
	}
}

// checkReadable compares the readable versions with the ledger. It finds an MVCC GC that took too much, or that took a
// deletion marker and left the versions under it.
func (s storedReplica) checkReadable(versions ledger) {
	want := versions.readable(s.descriptor.Range, meta.Revision(s.GcThreshold), meta.Revision(s.Revision), s.locked)
	if !slices.Equal(s.readable, want) {
		failf("%v, from its GC threshold %d,\n  reads:     %v\n  should be: %v", s, s.GcThreshold, s.readable, want)
	}
}

// checkCollected is for a shard at rest. A large one may put its GC off until that is worth a walk: until the writes
// that the GC threshold has passed are a 64th of its versions. Each of those makes at most two versions unreadable.
func (s storedReplica) checkCollected() error {
	const smallShard, share = 1024, 64 / 2
	if s.pending.count > 0 {
		return fmt.Errorf("keeps %d locks and decisions in shard %d", s.pending.count, s.owner.Shard)
	}
	if garbage := s.versions - len(s.readable); garbage > 0 && (s.versions <= smallShard || garbage*share >= s.versions) {
		return fmt.Errorf("keeps %d versions of shard %d that nobody can read", garbage, s.owner.Shard)
	}
	return nil
}
