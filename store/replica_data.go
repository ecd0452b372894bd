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
	// usage is part of that state.
	usage   *Usage
	space   keySpace
	cache   cache
	history history
	gaps    gapList
	// threshold is the GC threshold of the stored state.
	threshold meta.Revision
	// truncated is the entry before the stored log.
	truncated raft.Index
	// buffer is nil in an idle replica, which keeps that replica small.
	buffer *writeBuffer
	// reader is nil in an idle replica too.
	reader *keyReader
	// settledFrom is the stored key from which settling has removed the slots of a key that it has yet to finish.
	settledFrom []byte
	// noExpiries is the part of the index of expiries in which the last reader found nothing.
	noExpiries struct{ from, to string }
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
}

// OpenReplicaData gives access to a replica's stored data. The caller keeps the state up to date as it changes the data,
// except for the usage within it.
func (s *Store) OpenReplicaData(owner Address, state AppliedState, usage *Usage) *ReplicaData {
	d := s.newReplicaData(owner, state, usage)
	d.history.segments = s.storedSegments(owner)
	d.summarize()
	return d
}

func (s *Store) newReplicaData(owner Address, state AppliedState, usage *Usage) *ReplicaData {
	stored := state.Proto()
	return &ReplicaData{
		store: s, owner: owner, state: state, usage: usage, space: spaceOf(owner.Shard), cache: s.newCache(),
		history:   history{store: s, owner: owner},
		threshold: meta.Revision(stored.GcThreshold), truncated: raft.Index(stored.TruncatedIndex),
	}
}

// Owner is the replica whose data this is.
func (d *ReplicaData) Owner() Address { return d.owner }

// Scratch gives a second view of the data that is never flushed, so that nobody else sees what is put into it.
// Call it between entries.
func (d *ReplicaData) Scratch() *ReplicaData {
	d.Flush()
	scratch := d.store.newReplicaData(d.owner, d.state, &Usage{walk: settling{indexes: d.usage.Indexing()}, backdated: d.usage.backdated})
	scratch.state = nil
	scratch.history.segments = d.history.segments
	return scratch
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
		d.reader.close()
	}
	if d.history.searched && !d.usage.history.crowded {
		d.summarize()
	}
}

// Shrink gives up the memory of a replica that has been flushed and is going idle.
func (d *ReplicaData) Shrink() {
	d.ReleaseFiles()
	d.buffer, d.reader, d.cache.key = nil, nil, nil
}

// Flush writes the buffer and the applied state, and truncates the log as that state says, in one unsynced batch.
func (d *ReplicaData) Flush() { d.flush(false) }

// FlushDurably is Flush with a sync.
func (d *ReplicaData) FlushDurably() { d.flush(true) }

func (d *ReplicaData) flush(sync bool) {
	if d.state == nil {
		return
	}
	batch := d.newBatch()
	deleted, deletions := d.takeVersions(batch)
	d.takeState(batch)
	d.commit(batch, sync)
	if deletions >= gapSteps {
		d.probe(deleted, 2*deletions)
	}
}

// flushForIterators lets the engine's iterators see all the versions.
func (d *ReplicaData) flushForIterators() {
	if d.buffer != nil && len(d.buffer.versions) > 0 {
		d.Flush()
	}
}

// newBatch starts a batch with room for the write buffer.
func (d *ReplicaData) newBatch() Batch {
	const perVersion = 64
	b := d.buffered()
	return d.store.engine.NewBatch(len(b.arena) + perVersion*len(b.versions))
}

// takeState adds to a batch the applied state, the buffered records and the truncation of the log.
func (d *ReplicaData) takeState(batch Batch) {
	state := d.state.Proto()
	batch.Set(d.owner.key(stateTag), wire.Encode(state))
	d.threshold = meta.Revision(state.GcThreshold)
	d.takeSessions(batch)
	d.takeRecords(batch)
	for ; d.truncated < raft.Index(state.TruncatedIndex); d.truncated++ {
		batch.Delete(d.owner.logKey(d.truncated + 1))
	}
}

// commit commits one of the replica's batches, and then deletes the segments that it has left without an owner.
func (d *ReplicaData) commit(batch Batch, sync bool) {
	if d.reader != nil {
		d.reader.close()
	}
	batch.Commit(sync)
	d.history.release()
	d.summarize()
}
