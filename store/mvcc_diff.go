package store

import (
	"iter"

	"github.com/shardd/shardd/internal/meta"
)

// Diff yields, in key order, each key of a range that was written, deleted or renewed after since, as it was at through.
// It may yield other keys too, as absent ever since revision 0, so that the caller can bound its work. A version lasts
// until the next is yielded. Call it between entries.
func (d *ReplicaData) Diff(keys meta.Range, since, through meta.Revision) iter.Seq[Version] {
	d.flushForIterators()
	return func(yield func(Version) bool) {
		span := d.space.span(keys)
		r := d.newRecentReader(span, since)
		defer r.close()
		entries := r.past.merge(d.history.after(since), changeEntries|renewalEntries, span, false)
		var name, key []byte
		for entries.more() {
			name = appendRevision(append(name[:0], entries.top().prefix()...), through)
			changed, renewed := passChanges(entries, name, since)
			key = appendUserKey(key[:0], entry{name: name}.prefix())
			v := Version{Key: key, Deleted: true}
			switch {
			case changed.Deleted:
				v.Revision = changed.Revision
			case changed.Revision != 0 || renewed:
				v = r.at(key, name)
			}
			if !yield(v) {
				return
			}
		}
	}
}

// passChanges passes the entries of a key, and takes the name of that key and a revision. It gives the last change above
// since and through that revision, if there is one, and reports whether the key was renewed after since.
func passChanges(entries *merger, name []byte, since meta.Revision) (last Change, renewed bool) {
	prefix, through := parseVersionKey(name)
	entries.passKey(prefix, func(c *mergedCursor) {
		if c.kind == renewalEntries {
			renewed = renewed || c.revision() > since
			return
		}
		found := c.revision() <= through || c.seekGE(name) && c.of(prefix)
		if found && c.revision() > max(since, last.Revision) {
			last = Change{Revision: c.revision(), Deleted: c.deleted}
		}
	})
	return last, renewed
}
