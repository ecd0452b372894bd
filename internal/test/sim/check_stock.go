package sim

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// stock is what a disk holds of one replica.
type stock struct {
	*wire.ReplicaState
	owner      store.Address
	descriptor meta.Descriptor
	// readable is the versions that a read at or above the horizon can see, and digest sums them up.
	readable []versionName
	digest   digest
	// versions is how many there are in all, and counted the size of those that the replica should have counted.
	versions int
	counted  store.Size
	// largestKey is the most bytes that the versions of one key have.
	largestKey int64
	// pending sums up the locks and decisions, and locked has the revision of the lock on each key that one may write.
	pending digest
	locked  map[string]meta.Revision
}

// storedState is nil if the disk has none.
func storedState(engine store.Engine, owner store.Address) *wire.ReplicaState {
	value, found := engine.Get(recordSpan(owner, stateTag).Start)
	if !found {
		return nil
	}
	return decode(value, &wire.ReplicaState{})
}

func takeStock(engine store.Engine, owner store.Address) stock {
	s := stock{ReplicaState: storedState(engine, owner), owner: owner}
	s.descriptor = meta.DescriptorFrom(s.Shard)
	s.takePending(engine)
	var name versionName
	var prefix []byte
	var keyBytes int64
	hidden := false
	for key, value := range stored(engine, versionSpan(s.descriptor)) {
		if !bytes.Equal(prefix, key[:len(key)-revisionBytes]) {
			prefix, name.key = append(prefix[:0], key[:len(key)-revisionBytes]...), parseUserKey(key)
			keyBytes, hidden = 0, false
		}
		if name.revision = parseRevision(key); int64(name.revision) > s.Revision {
			failf("%v holds %v, above its revision %d", s, name, s.Revision)
		}
		size := store.Size{Bytes: int64(len(name.key) + len(value) - 1), Versions: 1}
		keyBytes += size.Bytes
		s.versions, s.largestKey = s.versions+1, max(s.largestKey, keyBytes)
		if int64(name.revision) > s.UncountedRevision || bytes.Compare(key, s.UncountedKey) < 0 {
			s.counted = s.counted.Plus(size)
		}
		old := int64(name.revision) <= s.GcThreshold
		if !old || !hidden && !isDeletion(value) {
			s.readable = append(s.readable, name)
			s.digest.add(key, value)
		}
		hidden = old
	}
	return s
}

func (s *stock) takePending(engine store.Engine) {
	s.locked = map[string]meta.Revision{}
	for key, value := range stored(engine, store.Span{Start: recordSpan(s.owner, lockTag).Start, End: recordSpan(s.owner, decisionTag).End}) {
		if s.pending.add(key[recordTagAt:], value); key[recordTagAt] == lockTag {
			lock := decode(value, &wire.Lock{})
			for _, op := range slices.Concat(lock.Part.Then, lock.Part.Otherwise) {
				if !lock.Reservation {
					s.locked[string(op.Key)] = meta.Revision(lock.Revision)
				}
			}
		}
	}
}

func (s stock) String() string { return fmt.Sprintf("shard %d on %v", s.owner.Shard, s.owner.Replica) }

func (s stock) checkSize() {
	if claimed := (store.Size{Bytes: s.Bytes, Versions: s.Versions}); claimed != s.counted {
		failf("%v counts %+v and holds %+v", s, claimed, s.counted)
	}
}

// checkReadable finds a clean-up that took too much, or took a deletion and left what that hid.
func (s stock) checkReadable(versions ledger) {
	want := versions.readable(s.descriptor.Range, meta.Revision(s.GcThreshold), meta.Revision(s.Revision), s.locked)
	if !slices.Equal(s.readable, want) {
		failf("%v, from its horizon %d,\n  reads:     %v\n  should be: %v", s, s.GcThreshold, s.readable, want)
	}
}

// checkTidy is for a shard at rest. A large one may put its clean-up off until that is worth a walk: until the writes
// that the horizon has passed are a 64th of its versions. Each of those makes at most two versions unreadable.
func (s stock) checkTidy() error {
	const smallShard, share = 1024, 64 / 2
	if s.pending.count > 0 {
		return fmt.Errorf("keeps %d locks and decisions in shard %d", s.pending.count, s.owner.Shard)
	}
	if garbage := s.versions - len(s.readable); garbage > 0 && (s.versions <= smallShard || garbage*share >= s.versions) {
		return fmt.Errorf("keeps %d versions of shard %d that nobody can read", garbage, s.owner.Shard)
	}
	return nil
}
