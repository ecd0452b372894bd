package store

import (
	"bytes"
	"errors"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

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
