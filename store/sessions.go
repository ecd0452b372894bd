package store

import (
	"bytes"
	"iter"
	"maps"
	"slices"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// StoredSession is a retry record with its key.
type StoredSession struct {
	ID      meta.SessionID
	Session *wire.Session
}

// Session finds a retry record, or gives nil. Only those in use since the last flush take memory.
func (t *ReplicaData) Session(id meta.SessionID) *wire.Session {
	if session, changed := t.changes().sessions[id]; changed {
		return session
	}
	return lookUp[wire.Session](t.store.engine, t.owner.sessionKey(id))
}

// PutSession has the next flush store a retry record as it is then, or delete it if it is nil.
func (t *ReplicaData) PutSession(id meta.SessionID, session *wire.Session) {
	t.changes().sessions[id] = session
}

// Sessions yields the flushed retry records from an id on.
func (t *ReplicaData) Sessions(from meta.SessionID) iter.Seq[StoredSession] {
	return func(yield func(StoredSession) bool) {
		it := t.store.engine.NewIterator(t.owner.span(sessionTag, sessionTag))
		defer it.Close()
		for ok := it.SeekGE(t.owner.sessionKey(from)); ok; ok = it.Next() {
			_, _, id := parseReplicaKey(it.Key())
			if !yield(StoredSession{ID: meta.SessionID(id), Session: decode[wire.Session](it.Value())}) {
				return
			}
		}
	}
}

// UnflushedSessions counts the retry records that the next flush will write.
func (t *ReplicaData) UnflushedSessions() int { return len(t.changes().sessions) }

func (t *ReplicaData) flushSessions(batch Batch) {
	sessions := t.changes().sessions
	for _, id := range slices.SortedFunc(maps.Keys(sessions), func(a, b meta.SessionID) int { return bytes.Compare(a[:], b[:]) }) {
		if session := sessions[id]; session != nil {
			batch.Set(t.owner.sessionKey(id), Encode(session))
		} else {
			batch.Delete(t.owner.sessionKey(id))
		}
	}
	clear(sessions)
}
