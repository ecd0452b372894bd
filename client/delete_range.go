package client

import (
	"context"

	"github.com/shardd/shardd/internal/meta"
)

// Deletion is how far the deletion of a range has got.
type Deletion struct {
	Deleted int64
	// Revision is that of the last piece, or the one at which the range was found empty.
	Revision int64
}

// DeleteRange deletes the keys that a range holds when the call begins, and counts them. The range may be of any size:
// it goes in atomic pieces of a few thousand keys, in order, so a failure can leave it deleted in part.
// An empty End is refused; to go to the end of the key space, say [KeyMax].
func (c *Client) DeleteRange(ctx context.Context, r Range) (deleted int64, err error) {
	err = c.DeleteRangeWithProgress(ctx, r, func(d Deletion) { deleted = d.Deleted })
	return deleted, err
}

// DeleteRangeWithProgress is [Client.DeleteRange] for a long job. It reports at each sign of progress, and at the end.
func (c *Client) DeleteRangeWithProgress(ctx context.Context, r Range, report func(Deletion)) error {
	if err := r.checkBounded(); err != nil {
		return err
	}
	_, err := c.conn.DeleteRange(ctx, meta.Range(r), func(deleted int64, revision meta.Revision) {
		report(Deletion{Deleted: deleted, Revision: int64(revision)})
	})
	return err
}
