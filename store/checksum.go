package store

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Checksum hashes a replica as it was at one moment, while the replica carries on. It takes in records and rows as a
// snapshot carries them, so the hash does not depend on how they are stored. It takes in only what can be read,
// since each replica runs MVCC GC in its own time.
type Checksum struct {
	hash     *xxhash.Digest
	contents *contents
	readable Readable
	scratch  []byte
}

// Readable is the part of what a replica stores that still counts.
type Readable struct {
	Keys meta.Range
	// GCThreshold is the oldest revision that can be read.
	GCThreshold meta.Revision
	// Expired reports whether a session counts as gone. It is called from the checksum's jobs.
	Expired func(*wire.Session) bool
}

// NewChecksum starts to hash the replica, beginning with the replicated part of its state. Call it between entries.
func (d *ReplicaData) NewChecksum(readable Readable, state *wire.ReplicaState) *Checksum {
	sum := &Checksum{hash: xxhash.New(), contents: d.contents(readable.Keys, readable.GCThreshold), readable: readable}
	sum.addMessage(state)
	return sum
}

// Advance goes on for about this many records and versions, or bytes, and reports whether any remain.
func (sum *Checksum) Advance(steps, bytes int) (more bool) {
	for ; sum.contents.more() && steps > 0 && bytes > 0; steps-- {
		if sum.contents.moreRecords {
			bytes -= sum.takeRecord()
		} else {
			sum.contents.versions.step(func(v Version) { bytes -= sum.addVersion(v) })
		}
	}
	return sum.contents.more()
}

func (sum *Checksum) takeRecord() (size int) {
	record := sum.contents.takeRecord()
	if record.Session == nil || !sum.readable.Expired(record.Session) {
		sum.addMessage(record)
	}
	return record.SizeVT()
}

func (sum *Checksum) addVersion(v Version) (size int) {
	sum.scratch = appendRowHead(sum.scratch[:0], v)
	sum.add(sum.scratch, v.Value)
	return len(v.Value)
}

func (sum *Checksum) addMessage(message wire.Message) {
	encoded := wire.Encode(message)
	sum.scratch = binary.BigEndian.AppendUint64(sum.scratch[:0], uint64(len(encoded)))
	sum.add(sum.scratch, encoded)
}

func (sum *Checksum) add(head, body []byte) {
	// Neither write can fail.
	_, _ = sum.hash.Write(head)
	_, _ = sum.hash.Write(body)
}

// Close lets go of the engine's files, and gives the hash of all that was seen.
func (sum *Checksum) Close() meta.Hash {
	sum.contents.close()
	return meta.Hash(sum.hash.Sum64())
}
