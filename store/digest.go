package store

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// Checksum hashes a replica as it was at one moment, while the replica carries on. It takes in records and rows as a
// snapshot carries them, so the hash does not depend on how they are stored. It takes in only what can be read,
// since each replica cleans up in its own time.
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
	// Expired reports whether a retry record counts as gone. It is called from the digest's jobs.
	Expired func(*wire.Session) bool
}

// NewChecksum starts on a table that has just been flushed, with the replicated part of its owner's state.
func (t *ReplicaData) NewChecksum(readable Readable, state *wire.ReplicaState) *Checksum {
	d := &Checksum{hash: xxhash.New(), contents: t.contents(readable.Keys), readable: readable}
	d.addMessage(state)
	return d
}

// Advance goes on for about this many records and versions, or bytes, and reports whether any remain.
func (d *Checksum) Advance(steps, bytes int) (more bool) {
	for ; d.contents.more() && steps > 0 && bytes > 0; steps-- {
		if d.contents.moreRecords {
			bytes -= d.takeRecord()
		} else {
			bytes -= d.takeVersion()
		}
	}
	return d.contents.more()
}

func (d *Checksum) takeRecord() (size int) {
	record := d.contents.takeRecord()
	if record.Session == nil || !d.readable.Expired(record.Session) {
		d.addMessage(record)
	}
	return record.SizeVT()
}

func (d *Checksum) takeVersion() (size int) {
	c := d.contents
	v := c.versions.version()
	recent := v.Revision > d.readable.GCThreshold
	if recent || !v.Deleted {
		d.scratch = appendRowHead(d.scratch[:0], v)
		d.add(d.scratch, v.Value)
	}
	if recent {
		c.moreVersions = c.versions.Next()
	} else {
		c.moreVersions = c.versions.NextKey()
	}
	return len(v.Value)
}

func (d *Checksum) addMessage(message wire.Message) {
	encoded := Encode(message)
	d.scratch = binary.BigEndian.AppendUint64(d.scratch[:0], uint64(len(encoded)))
	d.add(d.scratch, encoded)
}

func (d *Checksum) add(head, body []byte) {
	// Neither write can fail.
	_, _ = d.hash.Write(head)
	_, _ = d.hash.Write(body)
}

// Close lets go of the engine's files, and gives the hash of all that was seen.
func (d *Checksum) Close() meta.Hash {
	d.contents.close()
	return meta.Hash(d.hash.Sum64())
}
