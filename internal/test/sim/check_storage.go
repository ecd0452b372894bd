package sim

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/shardd/shardd/api"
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
	// slots is how many it has, of which garbage hold no readable version. counted is the size of those that the replica should
	// have counted.
	slots, garbage int
	counted        store.Size
	// segments is the ids of those that it has a part of, and listed the changes in those above the GC threshold. staleEntries
	// counts those at or below it, in segments of which that is most of the time.
	segments     []uint64
	listed       map[versionName]bool
	staleEntries int
	// largestKey is the most bytes that the slots of one key have.
	largestKey int64
	// pending sums up the locks and decisions, and locks has those that are no mere reservations.
	pending checksum
	locks   []*wire.Lock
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
	versions := append(s.readSlots(engine), s.readSegments(engine)...)
	slices.SortFunc(versions, func(a, b storedVersion) int { return bytes.Compare(a.key, b.key) })
	for _, v := range versions {
		name := versionName{key: parseUserKey(v.key), revision: parseRevision(v.key)}
		if int64(name.revision) > s.Revision {
			failf("%v holds %v, above its revision %d", s, name, s.Revision)
		}
		s.readable = append(s.readable, name)
		s.checksum.add(v.key, v.value)
	}
	return s
}

// readSlots gives the readable values in the slots. A marker's deletion is left to the segment that lists it.
func (s *storedReplica) readSlots(engine store.Engine) (readable []storedVersion) {
	var prefix []byte
	var keyBytes int64
	var until meta.Revision
	for slot, value := range stored(engine, versionSpan(s.descriptor)) {
		if !bytes.Equal(prefix, slot[:len(slot)-revisionBytes]) {
			prefix = append(prefix[:0], slot[:len(slot)-revisionBytes]...)
			keyBytes, until = 0, meta.Newest
		}
		key, value := plain(slot, value)
		size := store.Size{Bytes: int64(len(parseUserKey(key)) + len(value) - 1), Versions: 1}
		keyBytes += size.Bytes
		s.slots++
		s.largestKey = max(s.largestKey, keyBytes)
		if !s.Counting || bytes.Compare(prefix, s.SettlingKey) < 0 {
			s.counted = s.counted.Plus(size)
		}
		if int64(until) > s.GcThreshold && !isDeletion(value) {
			readable = append(readable, storedVersion{key: slices.Clone(key), value: slices.Clone(value)})
		} else {
			s.garbage++
		}
		until = parseRevision(slot)
	}
	return readable
}

// readSegments gives the readable versions in the replica's history.
func (s *storedReplica) readSegments(engine store.Engine) (readable []storedVersion) {
	s.listed = map[versionName]bool{}
	for _, record := range stored(engine, recordSpan(s.owner, segmentTag)) {
		segment := decode(record, &wire.Segment{})
		owns := func(key []byte) bool {
			return bytes.Compare(segment.Start, key) <= 0 && bytes.Compare(key, segment.End) < 0
		}
		s.segments = append(s.segments, segment.Id)
		for key, block := range stored(engine, segmentSpan(segment.Id)) {
			versions, listed := parseBlock(key, block)
			for _, v := range versions {
				if owns(v.key) && int64(v.until) > s.GcThreshold {
					readable = append(readable, v)
				}
			}
			for _, name := range listed {
				switch revision := parseRevision(name); {
				case !owns(name):
				case int64(revision) > s.GcThreshold && segment.Kind == changeEntries:
					s.listed[versionName{key: parseUserKey(name), revision: revision}] = true
				case int64(revision) <= s.GcThreshold && s.GcThreshold-segment.Oldest > segment.Newest-s.GcThreshold:
					s.staleEntries++
				}
			}
		}
	}
	return readable
}

func (s *storedReplica) readPending(engine store.Engine) {
	for key, value := range stored(engine, store.Span{Start: recordSpan(s.owner, lockTag).Start, End: recordSpan(s.owner, decisionTag).End}) {
		s.pending.add(key[recordTagAt:], value)
		if key[recordTagAt] == lockTag {
			lock := decode(value, &wire.Lock{})
			if !lock.Reservation {
				s.locks = append(s.locks, lock)
			}
		}
	}
}

// completeThrough is the revision through which the replica has a key's versions. That is the lock's, if one may write the key.
func (s storedReplica) completeThrough(key string) meta.Revision {
	writes := func(op *wire.Write) bool { return string(op.Key) == key }
	deletes := func(d *api.RangeDeletion) bool { return meta.RangeFrom(d.Span).Contains(key) }
	for _, lock := range s.locks {
		if part := lock.Part; slices.ContainsFunc(part.Then, writes) || slices.ContainsFunc(part.Otherwise, writes) ||
			slices.ContainsFunc(part.RangeDeletions, deletes) {
			return meta.Revision(lock.Revision)
		}
	}
	return meta.Revision(s.Revision)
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

// checkReadable compares the readable versions with the ledger, and wants those above the GC threshold listed as changes.
// It finds upkeep that took too much, or that took a deletion marker and left the versions under it.
func (s storedReplica) checkReadable(versions ledger) {
	want := versions.readable(s.descriptor.Range, meta.Revision(s.GcThreshold), s.completeThrough)
	if !slices.Equal(s.readable, want) {
		failf("%v, from its GC threshold %d,\n  reads:     %v\n  should be: %v", s, s.GcThreshold, s.readable, want)
	}
	changes := slices.DeleteFunc(want, func(name versionName) bool { return int64(name.revision) <= s.GcThreshold })
	if len(changes) != len(s.listed) || slices.ContainsFunc(changes, func(name versionName) bool { return !s.listed[name] }) {
		failf("%v, from its GC threshold %d,\n  lists:     %v\n  should be: %v", s, s.GcThreshold, s.listed, changes)
	}
}

// checkCollected is for a shard at rest. A large one may put settling off until that is worth a walk: until its blind
// writes are a 64th of its slots. Each of those makes at most two slots unreadable.
func (s storedReplica) checkCollected() error {
	const smallShard, share = 1024, 64 / 2
	if s.pending.count > 0 {
		return fmt.Errorf("keeps %d locks and decisions in shard %d", s.pending.count, s.owner.Shard)
	}
	if s.garbage > 0 && (s.slots <= smallShard || s.garbage*share >= s.slots) {
		return fmt.Errorf("keeps %d slots of shard %d that nobody can read", s.garbage, s.owner.Shard)
	}
	if s.staleEntries > 0 {
		return fmt.Errorf("keeps %d entries of shard %d's history below its GC threshold", s.staleEntries, s.owner.Shard)
	}
	return nil
}
