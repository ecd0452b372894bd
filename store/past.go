package store

import (
	"bytes"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// Past is At without a flush, which may not happen in the middle of an entry. It goes through all that is unflushed.
func (t *ReplicaData) Past(key []byte, revision meta.Revision) Version {
	prefix, u := t.space.appendPrefix(nil, key), t.changes()
	// A key's rows ascend, and all are later than what the engine has of it.
	for _, r := range slices.Backward(u.rows) {
		if found, at := parseVersionKey(u.key(r)); at <= revision && bytes.Equal(found, prefix) {
			return parseBody(key, bytes.Clone(u.body(r)))
		}
	}
	if !t.seekStored(prefix, revision) {
		return Version{Key: key, Deleted: true}
	}
	return parseBody(key, t.appendStored(nil))
}

// Later calls visit with each flushed version above a revision. A version lasts until the next call.
// It returns the stored key to go on from, or nil at the end.
func (t *ReplicaData) Later(s Stretch, after meta.Revision, visit func(Version)) (next []byte) {
	span := t.space.span(s.Keys)
	c := cursor{Iterator: t.store.engine.NewRecentIterator(span, after)}
	defer c.Close()
	if len(s.From) == 0 {
		s.From = span.Start
	}
	for valid := c.SeekGE(s.From); valid; s.Steps-- {
		if s.Steps <= 0 {
			return bytes.Clone(c.Key())
		}
		if _, revision := parseVersionKey(c.Key()); revision <= after {
			valid = c.NextKey()
			continue
		}
		visit(c.version())
		valid = c.Next()
	}
	return nil
}

// LaterUnflushed calls visit with each version above a revision that Later would miss.
func (t *ReplicaData) LaterUnflushed(after meta.Revision, visit func(Version)) {
	u := t.changes()
	for _, r := range u.rows {
		if prefix, revision := parseVersionKey(u.key(r)); revision > after {
			visit(parseBody(appendUserKey(nil, prefix), u.body(r)))
		}
	}
}

// Scratch is a second table over a flushed one's data, whose flushes do nothing, so that nobody else sees its changes.
func (t *ReplicaData) Scratch() *ReplicaData {
	return &ReplicaData{store: t.store, owner: t.owner, space: t.space, cache: t.store.newCache(), cut: t.cut, rehearses: true}
}
