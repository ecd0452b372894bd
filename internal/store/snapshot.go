package store

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Export reads out a replica as it was at one moment, while the replica carries on.
type Export struct {
	records, versions         Iterator
	moreRecords, moreVersions bool
}

// Export starts a snapshot of a table that has just been flushed.
func (t *Table) Export(keys meta.Range) *Export {
	records, versions := t.owner.span(sessionTag, expiryTag), t.space.span(keys)
	e := &Export{records: t.store.engine.NewIterator(records), versions: t.store.engine.NewIterator(versions)}
	e.moreRecords, e.moreVersions = e.records.SeekGE(records.Start), e.versions.SeekGE(versions.Start)
	return e
}

// Fill gives a part its next chunk, of about limit bytes.
func (e *Export) Fill(part *wire.SnapshotPart, limit int) {
	var chunk wire.SnapshotChunk
	arena := make([]byte, 0, min(limit, 4096))
	keep := func(b []byte) []byte {
		limit -= len(b)
		if len(b) > cap(arena)-len(arena) {
			arena = make([]byte, 0, max(len(b), min(limit, 2*cap(arena))))
		}
		arena = append(arena, b...)
		return arena[len(arena)-len(b):]
	}
	for ; e.moreRecords && limit > 0; e.moreRecords = e.records.Next() {
		chunk.RecordKeys = append(chunk.RecordKeys, keep(e.records.Key()[replicaPrefixBytes:]))
		chunk.Records = append(chunk.Records, keep(e.records.Value()))
	}
	for ; e.moreVersions && limit > 0; e.moreVersions = e.versions.Next() {
		chunk.VersionKeys = append(chunk.VersionKeys, keep(e.versions.Key()))
		chunk.Versions = append(chunk.Versions, keep(e.versions.Value()))
	}
	part.Chunk = Encode(&chunk)
	part.Checksum = crc32.Checksum(part.Chunk, castagnoli)
	part.Last = !e.moreRecords && !e.moreVersions
}

// Close lets go of the engine's files.
func (e *Export) Close() {
	e.records.Close()
	e.versions.Close()
}

// Import gathers a snapshot out of sight. It ends with Install or Abort.
type Import struct {
	owner    Address
	versions Span
	loader   Loader
	// last is the highest key so far.
	last []byte
}

// NewImport starts to receive a replica with this state and range.
func (s *Store) NewImport(owner Address, state *wire.ReplicaState, keys meta.Range) *Import {
	// The term and vote lie below the replaced records, and stay.
	loader := s.engine.NewLoader(owner.span(stateTag, logTag))
	loader.Set(owner.key(stateTag), Encode(state))
	return &Import{owner: owner, versions: spaceOf(owner.Shard).span(keys), loader: loader}
}

// Add takes the next part's chunk.
func (im *Import) Add(part *wire.SnapshotPart) error {
	if crc32.Checksum(part.Chunk, castagnoli) != part.Checksum {
		return errors.New("a chunk has a bad checksum")
	}
	var chunk wire.SnapshotChunk
	if err := chunk.UnmarshalVTUnsafe(part.Chunk); err != nil {
		return fmt.Errorf("a chunk is malformed: %w", err)
	}
	if len(chunk.RecordKeys) != len(chunk.Records) || len(chunk.VersionKeys) != len(chunk.Versions) {
		return errors.New("a chunk has keys without values")
	}
	for i, name := range chunk.RecordKeys {
		if !isRecordName(name) {
			return errors.New("a chunk holds a record of no known kind")
		}
		if err := im.set(im.owner.recordKey(name), chunk.Records[i]); err != nil {
			return err
		}
	}
	for i, key := range chunk.VersionKeys {
		if bytes.Compare(key, im.versions.Start) < 0 || bytes.Compare(key, im.versions.End) >= 0 {
			return errors.New("a chunk holds a key of another shard")
		}
		if !isVersion(key, chunk.Versions[i]) {
			return errors.New("a chunk holds a malformed version")
		}
		if err := im.set(key, chunk.Versions[i]); err != nil {
			return err
		}
	}
	return nil
}

func (im *Import) set(key, value []byte) error {
	if bytes.Compare(key, im.last) <= 0 {
		return errors.New("a chunk's keys are out of order")
	}
	im.last = append(im.last[:0], key...)
	im.loader.Set(key, value)
	return nil
}

// Once installed, whatever cannot be parsed would stop the node at every start.

func isRecordName(name []byte) bool {
	if len(name) == 0 {
		return false
	}
	switch rest := len(name) - 1; name[0] {
	case sessionTag:
		return rest == len(meta.SessionID{})
	case expiryTag:
		return rest >= 2*revisionBytes
	default:
		return name[0] == lockTag || name[0] == decisionTag
	}
}

func isVersion(key, value []byte) bool {
	prefix := key[:PrefixLength(key)]
	if len(prefix) == len(key) || len(value) == 0 {
		return false
	}
	escaped := prefix[1 : len(prefix)-len(terminator)]
	return bytes.Count(escaped, []byte{0}) == bytes.Count(escaped, []byte(escapedZero)) &&
		(value[0] == kindValue || value[0] == kindDeleted || value[0] == kindExpiring && len(value) > expiryBytes)
}

// Install replaces the replica's state, log and other records, and all versions in a range that takes in both what it
// had and what it gets. It is atomic, and durable on return.
func (im *Import) Install(replaced meta.Range) {
	im.loader.Commit(spaceOf(im.owner.Shard).span(replaced))
}

// Abort discards what was gathered.
func (im *Import) Abort() { im.loader.Abort() }
