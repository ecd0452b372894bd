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
	contents *contents
	// rows is the buffer that held the last chunk's rows.
	rows []byte
}

// Export starts a snapshot of the replica's records, and of its versions in a range. Call it between entries.
func (d *ReplicaData) Export(keys meta.Range) *Export { return &Export{contents: d.contents(keys)} }

// Fill gives a part its next chunk, of about limit bytes.
func (e *Export) Fill(part *wire.SnapshotPart, limit int) {
	c, chunk := e.contents, wire.SnapshotChunk{Rows: e.rows[:0]}
	for c.moreRecords && limit > 0 {
		record := c.takeRecord()
		chunk.Records = append(chunk.Records, record)
		limit -= record.SizeVT()
	}
	for ; c.moreVersions && len(chunk.Rows) < limit; c.moreVersions = c.versions.Next() {
		v := c.versions.version()
		chunk.Rows = append(appendRowHead(chunk.Rows, v), v.Value...)
	}
	e.rows = chunk.Rows
	part.Chunk = wire.Encode(&chunk)
	part.Checksum = crc32.Checksum(part.Chunk, castagnoli)
	part.Last = !c.more()
}

// Close lets go of the engine's files.
func (e *Export) Close() { e.contents.close() }

// Import gathers a received snapshot where no read can see it. It ends with Install or Abort.
type Import struct {
	owner    Address
	versions Span
	loader   Loader
	// last is the highest stored key so far.
	last    []byte
	scratch []byte
}

// NewImport starts to receive a replica with this state and range.
func (s *Store) NewImport(owner Address, state *wire.ReplicaState, keys meta.Range) *Import {
	// The term and vote lie below the replaced records, and stay.
	loader := s.engine.NewLoader(owner.span(stateTag, logTag))
	loader.Set(owner.key(stateTag), wire.Encode(state))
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
	for _, record := range chunk.Records {
		key, value, err := im.owner.storedRecord(record)
		if err != nil {
			return err
		}
		if err := im.set(key, value); err != nil {
			return err
		}
	}
	return im.addRows(chunk.Rows)
}

// addRows stores rows as versions, and refuses any that lie outside the replica's range.
func (im *Import) addRows(rows []byte) error {
	space := spaceOf(im.owner.Shard)
	for len(rows) > 0 {
		v, rest, err := cutRow(rows)
		if err != nil {
			return err
		}
		stored, keyBytes := space.appendVersion(im.scratch[:0], v)
		key, value := stored[:keyBytes], stored[keyBytes:]
		if bytes.Compare(key, im.versions.Start) < 0 || bytes.Compare(key, im.versions.End) >= 0 {
			return errors.New("a chunk holds a key of another shard")
		}
		if err := im.set(key, value); err != nil {
			return err
		}
		rows = rest
		im.scratch = stored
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

// Install replaces the replica's state, log and other records, and all versions in a range that takes in both what it
// had and what it gets. It is atomic, and durable on return.
func (im *Import) Install(replaced meta.Range) {
	im.loader.Commit(spaceOf(im.owner.Shard).span(replaced))
}

// Abort discards what was gathered.
func (im *Import) Abort() { im.loader.Abort() }
