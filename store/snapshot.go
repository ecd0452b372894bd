package store

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/shardd/shardd/api"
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

// contents reads what a replica held at one moment, for a snapshot or a checksum: first its records, then its versions. It
// leaves out the index of expiries, which is derived from the versions.
type contents struct {
	records                   Iterator
	versions                  versionIterator
	moreRecords, moreVersions bool
}

// contents opens a view of the replica's records, and of its versions in a range. Call it between entries.
func (d *ReplicaData) contents(keys meta.Range) *contents {
	d.Flush()
	records, versions := d.owner.span(sessionTag, decisionTag), d.space.span(keys)
	c := &contents{records: d.store.engine.NewIterator(records)}
	c.versions.Iterator = d.store.engine.NewIterator(versions)
	c.moreRecords = c.records.SeekGE(records.Start)
	c.moreVersions = c.versions.SeekGE(versions.Start)
	return c
}

func (c *contents) more() bool { return c.moreRecords || c.moreVersions }

// takeRecord gives the next record, and moves on.
func (c *contents) takeRecord() *wire.ReplicaRecord {
	record := &wire.ReplicaRecord{}
	switch _, tag, name := parseReplicaKey(c.records.Key()); tag {
	case sessionTag:
		record.SessionId, record.Session = bytes.Clone(name), decode[wire.Session](c.records.Value())
	case lockTag:
		record.Lock = decode[wire.Lock](c.records.Value())
	case decisionTag:
		record.Decision = decode[api.Attempt](c.records.Value())
	}
	c.moreRecords = c.records.Next()
	return record
}

func (c *contents) close() {
	c.records.Close()
	c.versions.Close()
}

// storedRecord is the reverse of takeRecord. It refuses a record that, once installed, would stop the node at every start.
func (a Address) storedRecord(record *wire.ReplicaRecord) (key, value []byte, err error) {
	switch lock := record.Lock; {
	case record.Session != nil && len(record.SessionId) == len(meta.SessionID{}):
		return a.sessionKey(meta.SessionID(record.SessionId)), wire.Encode(record.Session), nil
	case lock.GetAttempt() != nil && meta.Operations(lock.Part) > 0:
		return a.recordKey([]byte(lockName(lock))), wire.Encode(lock), nil
	case record.Decision != nil:
		return a.recordKey([]byte(decisionName(record.Decision))), wire.Encode(record.Decision), nil
	default:
		return nil, nil, errors.New("a chunk holds a record that is incomplete, or of a kind that this release does not know")
	}
}
