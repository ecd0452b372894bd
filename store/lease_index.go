package store

import (
	"encoding/binary"
	"maps"

	"github.com/shardd/shardd/internal/meta"
)

// A replica's index of leases has an entry for each key whose newest version has a lease, unless the replica is Indexing.
// An entry is only a hint: a blind write leaves that of the version which it replaced, until settling.

// leasedName is the name of an entry's record.
func leasedName(lease meta.LeaseID, key []byte) []byte {
	name := append(make([]byte, 0, 1+leaseBytes+len(key)), leaseTag)
	return append(binary.BigEndian.AppendUint64(name, uint64(lease)), key...)
}

func (d *ReplicaData) putLeased(lease meta.LeaseID, key []byte) {
	d.putRecord(string(leasedName(lease, key)), recordChange{})
	d.usage.leased = true
}

func (d *ReplicaData) dropLeased(lease meta.LeaseID, key []byte) {
	d.putRecord(string(leasedName(lease, key)), recordChange{deleted: true})
}

// moveLease follows a buffered version that takes its key from one lease to another. Either may be 0, and they may be the same.
func (d *ReplicaData) moveLease(key []byte, from, to meta.LeaseID, version extent) {
	if from != 0 && from != to {
		d.dropLeased(from, key)
	}
	if to == 0 {
		return
	}
	if from != to {
		d.putLeased(to, key)
	}
	b := d.buffer
	if b.leased == nil {
		b.leased = make(map[meta.LeaseID][]extent)
	}
	b.leased[to] = append(b.leased[to], version)
}

// dropLeaseIndex empties the index as of a batch, and leaves it to settling to build it again. A replica that splits does so,
// since nothing else would remove the entries of the keys that it gives away.
func (d *ReplicaData) dropLeaseIndex(batch Batch) {
	maps.DeleteFunc(d.buffered().records, func(name string, _ recordChange) bool { return name[0] == leaseTag })
	Clear(d.store.engine, batch, d.owner.span(leaseTag, leaseTag))
	if d.usage.leased {
		d.usage.Recount(true)
	}
}

// flushedLeased calls visit with the keys of a range that the flushed index has for a lease, in order. It reports whether
// visit wanted them all.
func (d *ReplicaData) flushedLeased(keys meta.Range, lease meta.LeaseID, visit func(key []byte) bool) bool {
	// The engine passes deleted entries one by one, so the span takes in no other lease's.
	span := Span{Start: d.owner.recordKey(leasedName(lease, []byte(keys.Start)))}
	switch {
	case keys.End != "":
		span.End = d.owner.recordKey(leasedName(lease, []byte(keys.End)))
	case lease == -1: // Its bytes are the highest.
		span.End = d.owner.key(leaseTag + 1)
	default:
		span.End = d.owner.recordKey(leasedName(lease+1, nil))
	}
	it := d.store.engine.NewIterator(span)
	defer it.Close()
	for ok := it.SeekGE(span.Start); ok; ok = it.Next() {
		if _, _, rest := parseReplicaKey(it.Key()); !visit(rest[leaseBytes:]) {
			return false
		}
	}
	return true
}
