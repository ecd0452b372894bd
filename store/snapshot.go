package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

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

// Export starts a snapshot of the replica's records, and of its versions in a range that can be read at or above a GC
// threshold. Call it between entries.
func (d *ReplicaData) Export(keys meta.Range, threshold meta.Revision) *Export {
	return &Export{contents: d.contents(keys, threshold)}
}

// Fill gives a part its next chunk, of about limit bytes.
func (e *Export) Fill(part *wire.SnapshotPart, limit int) {
	c, chunk := e.contents, wire.SnapshotChunk{Rows: e.rows[:0]}
	for c.moreRecords && limit > 0 {
		record := c.takeRecord()
		chunk.Records = append(chunk.Records, record)
		limit -= record.SizeVT()
	}
	add := func(v Version) { chunk.Rows = append(appendRowHead(chunk.Rows, v), v.Value...) }
	// Each step counts as a byte, so that a stretch with nothing readable ends the chunk too.
	for ; c.versions.more() && len(chunk.Rows) < limit; limit-- {
		c.versions.step(add)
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
	store    *Store
	owner    Address
	versions Span
	loader   Loader
	history  *historyBuilder
	// threshold is the replica's GC threshold. A snapshot does not say which keys were renewed since then, so all that expire
	// count as renewed at renewed, unless that is 0.
	threshold, renewed meta.Revision
	// last is the highest stored key so far.
	last []byte
	// unlisted is the entry for the last row, if that needs one. It waits for the next row, which it may have replaced.
	unlisted entry
	scratch  []byte
}

// NewImport starts to receive a replica with this state and range.
func (s *Store) NewImport(owner Address, state *wire.ReplicaState, keys meta.Range) *Import {
	// The term and vote lie below the replaced records, and stay.
	loader := s.engine.NewLoader(owner.span(stateTag, lastTag))
	loader.Set(owner.key(stateTag), wire.Encode(state))
	im := &Import{
		store: s, owner: owner, versions: spaceOf(owner.Shard).span(keys), loader: loader,
		history: s.newHistoryBuilder(meta.Revision(state.Revision)), threshold: meta.Revision(max(state.GcThreshold, 0)),
	}
	for _, period := range state.Periods {
		im.renewed = max(im.renewed, meta.Revision(period.Last))
	}
	return im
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
		if err := im.advanceTo(key); err != nil {
			return err
		}
		im.loader.Set(key, value)
	}
	defer im.history.commit()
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
		key := stored[:keyBytes]
		if !im.versions.contains(key) {
			return errors.New("a chunk holds a key of another shard")
		}
		newest := !bytes.HasPrefix(im.last, key[:keyBytes-revisionBytes])
		if err := im.advanceTo(key); err != nil {
			return err
		}
		im.addVersion(v, stored, keyBytes, newest)
		rows = rest
		im.scratch = stored
	}
	return nil
}

// addVersion gives a key's newest version a slot, and puts any other into the history. It takes the stored key and value too.
func (im *Import) addVersion(v Version, stored []byte, keyBytes int, newest bool) {
	prefixBytes := keyBytes - revisionBytes
	if !newest && !v.Deleted {
		im.unlisted.replaced = stored[prefixBytes:]
	}
	im.listLast()
	if v.Revision > im.threshold {
		change := changeEntry(append(im.unlisted.name, stored[:keyBytes]...), v)
		change.link = bytes.Clone(change.link)
		im.unlisted = change
	}
	if newest && !v.Deleted {
		im.loader.Set(stored[:keyBytes], stored[keyBytes:])
	}
	// A replaced version counts too, since a diff may end before it was replaced.
	switch {
	case v.Expires == 0:
	case v.counted():
		im.history.addRenewal(stored[:prefixBytes], im.history.newest+1) // See Renew.
	case im.renewed > im.threshold:
		im.history.addRenewal(stored[:prefixBytes], im.renewed)
	}
}

func (im *Import) listLast() {
	if len(im.unlisted.name) > 0 {
		im.history.addChange(im.unlisted)
	}
	im.unlisted = entry{name: im.unlisted.name[:0]}
}

func (im *Import) advanceTo(key []byte) error {
	if bytes.Compare(key, im.last) <= 0 {
		return errors.New("a chunk's keys are out of order")
	}
	im.last = append(im.last[:0], key...)
	return nil
}

// Install replaces the replica's state, log, history and other records, and all slots in a range that takes in both what it
// had and what it gets. It is atomic, and durable on return.
func (im *Import) Install(replaced meta.Range) {
	im.listLast()
	segments := im.history.finish()
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.id, b.id) })
	for _, s := range segments {
		im.loader.Set(im.owner.segmentKey(s), wire.Encode(s.proto()))
	}
	old := im.store.segmentsToRelease(im.owner)
	im.loader.Commit(spaceOf(im.owner.Shard).span(replaced))
	im.store.release(old)
}

// Abort discards what was gathered.
func (im *Import) Abort() {
	im.loader.Abort()
	im.store.release(im.history.finish())
}

// contents reads what a replica held at one moment, for a snapshot or a checksum: first its records, then its versions. It
// leaves out the indexes of expiries and leases, which are derived from the versions.
type contents struct {
	records     Iterator
	moreRecords bool
	versions    *versionStream
}

// contents opens a view of the replica's records, and of the versions in a range that can be read at or above a threshold.
// Call it between entries.
func (d *ReplicaData) contents(keys meta.Range, threshold meta.Revision) *contents {
	d.Flush()
	records := d.owner.span(sessionTag, decisionTag)
	c := &contents{records: d.store.engine.NewIterator(records), versions: d.versions(d.space.span(keys), threshold)}
	c.moreRecords = c.records.SeekGE(records.Start)
	return c
}

func (c *contents) more() bool { return c.moreRecords || c.versions.more() }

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
	c.versions.close()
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
