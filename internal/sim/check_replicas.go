package sim

import (
	"fmt"
	"hash/crc32"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/shard"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// replicaChecker compares each replica, whenever it stores its applied state, with all that ever stood at that index.
type replicaChecker struct {
	*world
	seen map[appliedAt]sighting
}

type appliedAt struct {
	shard meta.ShardID
	index raft.Index
}

type sighting struct {
	replica meta.ReplicaID
	print   fingerprint
}

// fingerprint is all that applying decides. It leaves out what each replica does in its own time.
type fingerprint struct {
	descriptor         string
	term               raft.Term
	revision, floor    meta.Revision
	versions, sessions digest
}

type digest struct {
	count int
	crc   uint32
}

func (d *digest) add(key, value []byte) {
	d.count++
	d.crc = crc32.Update(crc32.Update(d.crc, castagnoli, key), castagnoli, value)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (c *replicaChecker) observe(engine store.Engine, owner store.Address) {
	state := storedState(engine, owner)
	at, current := appliedAt{owner.Shard, state.Applied.Index}, sighting{owner.Replica, fingerprintOf(engine, owner, state)}
	earlier, seen := c.seen[at]
	if !seen {
		c.seen[at] = current
		return
	}
	if earlier.print != current.print {
		failf("shard %d differs at index %d:\n  %v has %+v\n  %v has %+v",
			at.shard, at.index, earlier.replica, earlier.print, current.replica, current.print)
	}
	if earlier.replica != current.replica {
		c.stats[ReplicasCompared]++
	}
}

// storedState is zero for a replica that has none.
func storedState(engine store.Engine, owner store.Address) shard.State {
	value, _ := engine.Get(recordSpan(owner, stateTag).Start)
	return shard.StateFrom(decode(value, &wire.ReplicaState{}))
}

func fingerprintOf(engine store.Engine, owner store.Address, state shard.State) fingerprint {
	f := fingerprint{descriptor: describeDescriptor(state.Descriptor), term: state.Applied.Term, revision: state.Revision, floor: state.Floor}
	var size int64
	for key, value := range stored(engine, versionSpan(state.Descriptor)) {
		f.versions.add(key, value)
		v := parseVersion(key, value)
		size += int64(len(v.key) + len(v.value))
		if v.revision > state.Revision {
			failf("shard %d on %v holds %v, above its revision %d", owner.Shard, owner.Replica, v, state.Revision)
		}
	}
	if size != state.Bytes && !state.NeedsRecount() {
		failf("shard %d on %v counts %d bytes and holds %d", owner.Shard, owner.Replica, state.Bytes, size)
	}
	for key, value := range stored(engine, recordSpan(owner, sessionTag)) {
		if meta.Revision(decode(value, &wire.Session{}).Born) >= state.Floor {
			f.sessions.add(key[recordTagAt:], value)
		}
	}
	return f
}

func decode[R store.Record](encoded []byte, record R) R {
	if err := record.UnmarshalVT(encoded); err != nil {
		panic(fmt.Sprintf("decoding a %T: %v", record, err))
	}
	return record
}
