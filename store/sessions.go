package store

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// StoredSession is a client's dedup records, with the id of its session.
type StoredSession struct {
	ID      meta.SessionID
	Session *wire.Session
}

// Session finds a client's dedup records, or gives nil. Only the sessions in use since the last flush take memory.
func (d *ReplicaData) Session(id meta.SessionID) *wire.Session {
	if session, changed := d.buffered().sessions[id]; changed {
		return session
	}
	return lookUp[wire.Session](d.store.engine, d.owner.sessionKey(id))
}

// PutSession has the next flush store a session as it is then, or delete it if it is nil.
func (d *ReplicaData) PutSession(id meta.SessionID, session *wire.Session) {
	d.buffered().sessions[id] = session
}

// Sessions yields all the sessions as they are at the call, which must be between entries.
// The result may be used later, as long as nothing has been flushed since.
func (d *ReplicaData) Sessions() iter.Seq[StoredSession] {
	d.Flush()
	return d.FlushedSessions(meta.SessionID{})
}

// FlushedSessions yields the sessions from an id on, as the last flush left them.
func (d *ReplicaData) FlushedSessions(from meta.SessionID) iter.Seq[StoredSession] {
	return func(yield func(StoredSession) bool) {
		for id, value := range d.flushedRecords(string(sessionTag) + string(from[:])) {
			if !yield(StoredSession{ID: meta.SessionID(id), Session: decode[wire.Session](value)}) {
				return
			}
		}
	}
}

// UnflushedSessions counts the sessions that the next flush will write.
func (d *ReplicaData) UnflushedSessions() int { return len(d.buffered().sessions) }

// takeSessions moves the buffered sessions into a batch.
func (d *ReplicaData) takeSessions(batch Batch) {
	sessions := d.buffered().sessions
	for _, id := range slices.SortedFunc(maps.Keys(sessions), func(a, b meta.SessionID) int { return bytes.Compare(a[:], b[:]) }) {
		if session := sessions[id]; session != nil {
			batch.Set(d.owner.sessionKey(id), wire.Encode(session))
		} else {
			batch.Delete(d.owner.sessionKey(id))
		}
	}
	clear(sessions)
}
