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
	sessions, versions         Iterator
	moreSessions, moreVersions bool
}

// Export starts a snapshot of a table that has just been flushed.
func (t *Table) Export(keys meta.Range) *Export {
	sessions, versions := t.owner.span(sessionTag, sessionTag), t.space.span(keys)
	e := &Export{sessions: t.store.engine.NewIterator(sessions), versions: t.store.engine.NewIterator(versions)}
	e.moreSessions, e.moreVersions = e.sessions.SeekGE(sessions.Start), e.versions.SeekGE(versions.Start)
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
	for ; e.moreSessions && limit > 0; e.moreSessions = e.sessions.Next() {
		_, _, id := parseReplicaKey(e.sessions.Key())
		chunk.SessionIds, chunk.Sessions = append(chunk.SessionIds, keep(id)), append(chunk.Sessions, keep(e.sessions.Value()))
	}
	for ; e.moreVersions && limit > 0; e.moreVersions = e.versions.Next() {
		chunk.VersionKeys = append(chunk.VersionKeys, keep(e.versions.Key()))
		chunk.Versions = append(chunk.Versions, keep(e.versions.Value()))
	}
	part.Chunk = Encode(&chunk)
	part.Checksum = crc32.Checksum(part.Chunk, castagnoli)
	part.Last = !e.moreSessions && !e.moreVersions
}

// Close lets go of the engine's files.
func (e *Export) Close() {
	e.sessions.Close()
	e.versions.Close()
}

// Import gathers a snapshot out of sight. It ends with Install or Abort.
type Import struct {
	owner    Address
	versions Span
	loader   Loader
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
	for i, id := range chunk.SessionIds {
		im.loader.Set(im.owner.sessionKey(meta.SessionID(id)), chunk.Sessions[i])
	}
	for i, key := range chunk.VersionKeys {
		if bytes.Compare(key, im.versions.Start) < 0 || bytes.Compare(key, im.versions.End) >= 0 {
			return errors.New("a chunk holds a key of another shard")
		}
		im.loader.Set(key, chunk.Versions[i])
	}
	return nil
}

// Install replaces the replica's state, log and retry records, and all versions in a range that takes in both what it
// had and what it gets. It is atomic, and durable on return.
func (im *Import) Install(replaced meta.Range) {
	im.loader.Commit(spaceOf(im.owner.Shard).span(replaced))
}

// Abort discards what was gathered.
func (im *Import) Abort() { im.loader.Abort() }
