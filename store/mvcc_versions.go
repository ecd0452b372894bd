package store

import (
	"bytes"

	"github.com/shardd/shardd/internal/meta"
)

// versionStream reads all the versions of a span that can be seen at or above a threshold, wherever they lie: by key, and
// each key's newest first. It sees the replica as it was when the stream was opened.
type versionStream struct {
	threshold meta.Revision
	slots     versionIterator
	past      historyReader
	entries   *merger
	// slot is the next version of the slots, if hasSlot, and slotName has its prefix and its own revision.
	slot     Version
	slotName []byte
	hasSlot  bool
	key      []byte
}

// versions opens a stream of flushed versions.
func (d *ReplicaData) versions(span Span, threshold meta.Revision) *versionStream {
	s := &versionStream{threshold: threshold, past: historyReader{history: &d.history}}
	s.slots.Iterator = d.store.engine.NewIterator(span)
	s.entries = s.past.merge(d.history.after(threshold), versionEntries, span, false)
	s.land(s.slots.SeekGE(span.Start))
	return s
}

func (s *versionStream) land(found bool) {
	s.hasSlot = found
	if found {
		s.slots.notePrefix()
		s.slot = s.slots.version()
		s.slotName = appendRevision(append(s.slotName[:0], s.slots.prefix...), s.slot.Revision)
	}
}

func (s *versionStream) more() bool { return s.hasSlot || s.entries.more() }

func (s *versionStream) slotIsNext() bool {
	return s.hasSlot && (!s.entries.more() || bytes.Compare(s.slotName, s.entries.top().name) <= 0)
}

// prefix is that of the key of the next step.
func (s *versionStream) prefix() []byte {
	if s.slotIsNext() {
		return s.slots.prefix
	}
	return s.entries.top().prefix()
}

// step passes a slot or an entry, and calls visit with the versions that it holds. Each lasts only for that call.
func (s *versionStream) step(visit func(Version)) {
	if s.slotIsNext() {
		s.stepSlot(visit)
		return
	}
	c := s.entries.top()
	if c.revision() > s.threshold {
		s.key = appendUserKey(s.key[:0], c.prefix())
		if c.deleted {
			visit(Version{Key: s.key, Revision: c.revision(), Deleted: true, Link: c.link, Place: c.position})
		}
		if len(c.replaced) > 0 {
			visit(parseBody(s.key, c.replacedBody()))
		}
	}
	s.entries.next()
}

func (s *versionStream) stepSlot(visit func(Version)) {
	// A deletion above the threshold has an entry, which outlasts its slot.
	if !s.slot.Deleted {
		visit(s.slot)
	}
	if _, slot := parseVersionKey(s.slots.Key()); slot > s.threshold {
		s.land(s.slots.Next())
	} else {
		s.land(s.slots.NextKey())
	}
}

func (s *versionStream) close() {
	s.slots.Close()
	s.past.close()
}
