package sim

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// replicaChecker compares each replica, whenever it stores its applied state, with all that ever stood at that index,
// and with the ledger.
type replicaChecker struct {
	*world
	versions ledger
	seen     map[appliedAt]firstSeen
	// shapes has the last descriptor for each range that a shard has been stored with, and again once that was pinned.
	shapes []meta.Descriptor
}

type appliedAt struct {
	shard meta.ShardID
	index raft.Index
}

// firstSeen is the first replica that was seen at some applied index, and its state there.
type firstSeen struct {
	replica meta.ReplicaID
	print   fingerprint
}

// fingerprint is all the state that applying the log decides. It leaves out what each replica does in its own time: the
// size recount, and MVCC GC.
type fingerprint struct {
	descriptor                           string
	term                                 raft.Term
	revision, gcThreshold                meta.Revision
	dedupThreshold                       meta.Uptime
	timeline                             string
	periods, readable, sessions, pending checksum
}

// checksum sums up a sequence of keys and values.
type checksum struct {
	count int
	crc   uint32
}

func (d *checksum) add(key, value []byte) {
	d.count++
	d.crc = crc32.Update(crc32.Update(d.crc, castagnoli, key), castagnoli, value)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (c *replicaChecker) observe(engine store.Engine, owner store.Address) storedReplica {
	replica := readStoredReplica(engine, owner)
	replica.checkSize()
	if c.tampered {
		return replica
	}
	if owner.Shard != meta.SystemShard {
		replica.checkReadable(c.versions)
	}
	at, current := appliedAt{owner.Shard, raft.Index(replica.AppliedIndex)}, firstSeen{owner.Replica, fingerprintOf(engine, replica)}
	earlier, seen := c.seen[at]
	if !seen {
		c.seen[at] = current
		c.noteShape(replica.descriptor)
		return replica
	}
	if earlier.print != current.print {
		failf("shard %d differs at index %d:\n  %v has %+v\n  %v has %+v",
			at.shard, at.index, earlier.replica, earlier.print, current.replica, current.print)
	}
	if earlier.replica != current.replica {
		c.stats[ReplicasCompared]++
	}
	return replica
}

func (c *replicaChecker) noteShape(d meta.Descriptor) {
	i := slices.IndexFunc(c.shapes, func(known meta.Descriptor) bool {
		return known.ID == d.ID && known.Range == d.Range && known.Pinned == d.Pinned
	})
	if i < 0 {
		c.shapes = append(c.shapes, d)
	} else if d.Generation > c.shapes[i].Generation {
		c.shapes[i] = d
	}
}

// merged reports whether another shard has taken over a shard's first key.
func (c *replicaChecker) merged(d meta.Descriptor) bool {
	return d.ID != meta.SystemShard && slices.ContainsFunc(c.shapes, func(later meta.Descriptor) bool {
		return later.ID != meta.SystemShard && later.Generation > d.Generation && later.Range.Start < d.Range.Start && later.Range.Contains(d.Range.Start)
	})
}

func fingerprintOf(engine store.Engine, s storedReplica) fingerprint {
	f := fingerprint{
		descriptor: describeDescriptor(s.descriptor), term: raft.Term(s.AppliedTerm), readable: s.checksum, pending: s.pending,
		revision: meta.Revision(s.Revision), dedupThreshold: meta.Uptime(s.DedupThreshold), gcThreshold: meta.Revision(s.GcThreshold), timeline: string(wire.Encode(s.Timeline)),
	}
	for _, period := range s.Periods {
		f.periods.add(nil, wire.Encode(period))
	}
	for key, value := range stored(engine, recordSpan(s.owner, sessionTag)) {
		if decode(value, &wire.Session{}).LastActive >= s.DedupThreshold {
			f.sessions.add(key[recordTagAt:], value)
		}
	}
	return f
}

func decode[R wire.Message](encoded []byte, record R) R {
	if err := record.UnmarshalVT(encoded); err != nil {
		panic(fmt.Sprintf("decoding a %T: %v", record, err))
	}
	return record
}
