package store

import (
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
)

// ReplicaData is one replica's applied data: what the engine holds, and in front of that a write buffer. The buffer is
// there because inserting in large sorted batches costs the engine a fraction of what inserting in order of arrival does.
//
// A read sees all that has been put, unless its comment says otherwise. Most look into the buffer. Those that need the
// engine's order flush the buffer themselves, and say "between entries": a flush stores the applied state too, so they
// may be called only while that state describes the data, and never in the middle of applying an entry.
//
// One job at a time may use a ReplicaData, and calls Quiesce when it is done.
type ReplicaData struct {
	store *Store
	owner Address
	// state goes into every flush. It is nil in a Scratch, which is never flushed.
	state AppliedState
	space keySpace
	cache cache
	// truncated is the entry before the stored log.
	truncated raft.Index
	// buffer is nil in an idle replica, which keeps that replica small.
	buffer *writeBuffer
	// reader serves the reads of single keys until the next flush or Quiesce, and prefix is their buffer for a key.
	reader Iterator
	prefix []byte
}

// AppliedState is the state that describes a replica's data: a live shard.State, or a wire.ReplicaState as it was stored.
// It is encoded only when a flush needs it.
type AppliedState interface{ Proto() *wire.ReplicaState }

// writeBuffer is what has changed since the last flush.
type writeBuffer struct {
	versionBuffer
	// sessions holds the sessions that changed; nil is a deletion.
	sessions map[meta.SessionID]*wire.Session
	// records holds the other records that changed, by name: the part of their key from its tag on.
	records map[string]recordChange
	// due says that a walk wants what it has left here flushed by EndStretch.
	due bool
}

// OpenReplicaData gives access to a replica's stored data. The caller keeps the state up to date as it changes the data.
func (s *Store) OpenReplicaData(owner Address, state AppliedState) *ReplicaData {
	truncated := raft.Index(state.Proto().TruncatedIndex)
	return &ReplicaData{store: s, owner: owner, state: state, space: spaceOf(owner.Shard), cache: s.newCache(), truncated: truncated}
}

// Owner is the replica whose data this is.
func (d *ReplicaData) Owner() Address { return d.owner }

// Scratch gives a second view of the data that is never flushed, so that nobody else sees what is put into it.
// Call it between entries.
func (d *ReplicaData) Scratch() *ReplicaData {
	d.Flush()
	return &ReplicaData{store: d.store, owner: d.owner, space: d.space, cache: d.store.newCache(), truncated: d.truncated}
}

// buffered gives the write buffer, and makes one if the replica was idle.
func (d *ReplicaData) buffered() *writeBuffer {
	if d.buffer == nil {
		d.buffer = &writeBuffer{sessions: make(map[meta.SessionID]*wire.Session)}
	}
	return d.buffer
}

// ReleaseFiles lets go of the engine's files, which reads hold open.
func (d *ReplicaData) ReleaseFiles() {
	if d.reader != nil {
		d.reader.Close()
		d.reader = nil
	}
}

// Shrink gives up the memory of a replica that has been flushed and is going idle.
func (d *ReplicaData) Shrink() { d.buffer, d.prefix, d.cache.key = nil, nil, nil }

// Flush writes the buffer and the applied state, and truncates the log as that state says, in one unsynced batch.
func (d *ReplicaData) Flush() { d.flush(false) }

// FlushDurably is Flush with a sync.
func (d *ReplicaData) FlushDurably() { d.flush(true) }

func (d *ReplicaData) flush(sync bool) {
	if d.state != nil {
		d.takeBatch().Commit(sync)
	}
}

// flushForIterators lets the engine's iterators see all the versions.
func (d *ReplicaData) flushForIterators() {
	if d.buffer != nil && len(d.buffer.versions) > 0 {
		d.Flush()
	}
}

// EndStretch follows Measure or CollectGarbage, once the applied state has taken in their results.
// It flushes what the walk has left in the buffer, if that is due.
func (d *ReplicaData) EndStretch() {
	if d.buffer != nil && d.buffer.due {
		d.Flush()
	}
}

// takeBatch empties the write buffer into a new batch, with the applied state and the truncation of the log.
func (d *ReplicaData) takeBatch() Batch {
	d.ReleaseFiles()
	b, state := d.buffered(), d.state.Proto()
	b.due = false
	const perRecord = 8
	batch := d.store.engine.NewBatch(len(b.arena) + perRecord*(len(b.versions)+len(b.garbage)))
	batch.Set(d.owner.key(stateTag), wire.Encode(state))
	d.takeSessions(batch)
	d.takeRecords(batch)
	for ; d.truncated < raft.Index(state.TruncatedIndex); d.truncated++ {
		batch.Delete(d.owner.logKey(d.truncated + 1))
	}
	d.takeVersions(batch)
	return batch
}
