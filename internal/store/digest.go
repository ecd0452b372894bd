package store

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/shardd/shardd/internal/meta"
)

// Digest hashes a replica as it was at one moment, while the replica carries on. It takes in only what can be read,
// since each replica cleans up in its own time.
type Digest struct {
	hash     *xxhash.Digest
	horizon  meta.Revision
	versions Iterator
	more     bool
}

// Digest starts on a table that has just been flushed, with what its owner wants hashed besides.
func (t *Table) Digest(keys meta.Range, horizon meta.Revision, state Record) *Digest {
	span := t.space.span(keys)
	d := &Digest{hash: xxhash.New(), horizon: horizon, versions: t.store.engine.NewIterator(span)}
	d.more = d.versions.SeekGE(span.Start)
	d.add(nil, Encode(state))
	for _, tag := range []byte{lockTag, decisionTag} {
		for name, record := range t.flushedRecords(string(tag)) {
			d.add(name, record)
		}
	}
	return d
}

func (d *Digest) add(key, value []byte) {
	var lengths [8]byte
	binary.BigEndian.PutUint64(lengths[:], uint64(len(key))<<32|uint64(len(value)))
	for _, part := range [...][]byte{lengths[:], key, value} {
		_, _ = d.hash.Write(part) // It never fails.
	}
}

// Advance goes on for about this many versions or bytes, and reports whether any remain.
func (d *Digest) Advance(steps, bytes int) (more bool) {
	for it := d.versions; d.more && steps > 0 && bytes > 0; steps-- {
		_, revision := parseVersionKey(it.Key())
		value := it.Value()
		if bytes -= len(value); revision > d.horizon || len(value) == 0 || value[0] != kindDeleted {
			d.add(it.Key(), value)
		}
		if revision > d.horizon {
			d.more = it.Next()
		} else {
			d.more = it.NextKey()
		}
	}
	return d.more
}

// Close lets go of the engine's files, and gives the hash of all that was seen.
func (d *Digest) Close() meta.Hash {
	d.versions.Close()
	return meta.Hash(d.hash.Sum64())
}
