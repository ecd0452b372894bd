package store

import (
	"iter"

	"github.com/shardd/shardd/internal/meta"
)

// Diff yields, in key order, each key of a range that was written, deleted or renewed after since, as it was at through.
// It may yield other keys too, so that the caller can bound its work. A version lasts until the next is yielded.
// Call it between entries.
func (d *ReplicaData) Diff(keys meta.Range, _, through meta.Revision) iter.Seq[Version] {
	return d.Scan(&keys, through, false)
}
