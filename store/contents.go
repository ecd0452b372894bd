package store

import (
	"bytes"
	"errors"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// contents reads what a replica held at one moment, for a snapshot or a digest: first its records, then its versions.
// It leaves out the index of expiries, which is derived from the versions.
type contents struct {
	records                   Iterator
	versions                  cursor
	moreRecords, moreVersions bool
}

// contents is for a table that has just been flushed.
func (t *ReplicaData) contents(keys meta.Range) *contents {
	records, versions := t.owner.span(sessionTag, decisionTag), t.space.span(keys)
	c := &contents{records: t.store.engine.NewIterator(records), versions: cursor{Iterator: t.store.engine.NewIterator(versions)}}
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

// storedRecord is the reverse of takeRecord. It refuses what, once installed, would stop the node at every start.
func (a Address) storedRecord(record *wire.ReplicaRecord) (key, value []byte, err error) {
	switch lock := record.Lock; {
	case record.Session != nil && len(record.SessionId) == len(meta.SessionID{}):
		return a.sessionKey(meta.SessionID(record.SessionId)), Encode(record.Session), nil
	case lock.GetAttempt() != nil && meta.Operations(lock.Part) > 0:
		return a.recordKey([]byte(lockName(lock))), Encode(lock), nil
	case record.Decision != nil:
		return a.recordKey([]byte(decisionName(record.Decision))), Encode(record.Decision), nil
	default:
		return nil, nil, errors.New("a chunk holds a record that is incomplete, or of a kind that this release does not know")
	}
}
