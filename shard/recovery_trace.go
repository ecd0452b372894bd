package shard

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/store"
)

// A recovery looks for the traces that transactions have left: locks, decisions, and the links of versions.
// Tracing changes nothing that a replica holds.

// TraceEnd gives the locks and decisions, and the wanted versions that some entries would add, as if those were applied.
func (m *Machine) TraceEnd(filter *wire.VersionFilter, keys meta.Range, entries []raft.Entry) *wire.Traces {
	scratch := &Machine{state: m.state}
	scratch.attach(m.data.Scratch())
	defer scratch.ReleaseFiles()
	for _, entry := range entries {
		if Absorbs(entry) {
			break
		}
		scratch.rehearse(entry)
	}
	found := &wire.Traces{GcThreshold: int64(scratch.state.GCThreshold), Linked: int64(scratch.state.Linked)}
	scratch.data.BufferedAfter(meta.Revision(filter.After), collector(filter, keys, found))
	locks, decisions := scratch.locks.within(keys)
	found.Decisions = decisions
	for _, lock := range locks {
		if !lock.Reservation {
			found.Locks = append(found.Locks, withoutValues(lock))
		}
	}
	return found
}

// rehearse is Apply for a machine on scratch data. After a split it keeps the versions and locks of all the keys.
func (m *Machine) rehearse(entry raft.Entry) {
	command := peek(entry)
	if command.Split == nil && command.Check == nil {
		m.Apply(entry, false)
		return
	}
	m.state.advanceTo(entry)
	d, keys := &m.state.Descriptor, command.Split.GetKeys()
	if len(keys) > 0 {
		d.Generation++
	}
	if i := slices.IndexFunc(keys, func(key []byte) bool { return string(key) > d.Range.Start }); i >= 0 {
		d.Range.End = string(keys[i])
	}
}

// TraceVersions adds the wanted versions in a stretch to found, and says where to go on.
func (m *Machine) TraceVersions(filter *wire.VersionFilter, s store.Stretch, found *wire.Traces) store.Cursor {
	if !filter.Everything && m.state.Linked <= meta.Revision(filter.After) {
		return nil
	}
	return m.data.VersionsAfter(s, meta.Revision(filter.After), collector(filter, s.Keys, found))
}

// collector gives a function that adds a version to found, if it is in the range and the filter wants it.
func collector(filter *wire.VersionFilter, keys meta.Range, found *wire.Traces) func(store.Version) {
	return func(v store.Version) {
		if keys.Contains(string(v.Key)) && filter.Wants(v.Key, v.Revision, v.Link) {
			trace := &wire.Trace{Key: bytes.Clone(v.Key), Revision: int64(v.Revision), Link: bytes.Clone(v.Link)}
			found.Versions = append(found.Versions, trace)
		}
	}
}

// withoutValues gives what a recovery needs of a lock: its keys, its links and its reach.
func withoutValues(lock *wire.Lock) *wire.Lock {
	keysOf := func(ops []*wire.Write) (bare []*wire.Write) {
		for _, op := range ops {
			bare = append(bare, &wire.Write{Kind: op.Kind, Key: op.Key})
		}
		return bare
	}
	part := &wire.Transaction{
		Then: keysOf(lock.Part.Then), ThenLinks: lock.Part.ThenLinks,
		Otherwise: keysOf(lock.Part.Otherwise), OtherwiseLinks: lock.Part.OtherwiseLinks,
		Scanned: []*api.Span{meta.Reach(lock.Part).Proto()}, // So that its reach stays the same.
	}
	return &wire.Lock{Attempt: lock.Attempt, Revision: lock.Revision, Part: part}
}

// NoteForcedCommit remembers how far the replica had got before it applies entries that may never have been committed.
func (m *Machine) NoteForcedCommit() {
	m.state.ForceCommittedAfter = cmp.Or(m.state.ForceCommittedAfter, m.state.Revision)
}

// NoteCommits writes into the locks of some attempts that those have committed, so that Recreate makes their writes. It is
// durable on return.
func (m *Machine) NoteCommits(commits []*api.Attempt) {
	for _, commit := range commits {
		for _, lock := range m.unlock(commit.Id, func(lock *wire.Lock) bool { return !lock.Reservation }) {
			m.lock(&wire.Lock{Attempt: commit, Revision: lock.Revision, Part: lock.Part})
		}
	}
	m.data.FlushDurably()
}

// finishCommitted ends the locks that NoteCommits has marked, and makes their writes to the keys that are kept.
func (m *Machine) finishCommitted(kept []meta.Range) {
	locks, _ := m.locks.all()
	for _, lock := range locks {
		commit := lock.Attempt
		if commit.Commit == 0 {
			continue
		}
		m.unlock(commit.Id, anyLock)
		for _, keys := range kept {
			if part := lock.Part.Within(keys); part != nil {
				m.runBranch(part, commit, commit.Otherwise, momentFrom(commit.Commit, commit.CommitTime))
			}
		}
	}
}
