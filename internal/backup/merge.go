package backup

import (
	"bytes"
	"iter"
	"slices"
	"sort"

	"github.com/shardd/shardd/internal/meta"
)

// A restore merges its chain as it reads it, and stores only each key's last state. So the cluster never holds a value that
// was replaced or a key that was deleted, and each key is written once however long the chain is.

// overlapping returns the blocks that may have keys in a range.
func (l *link) overlapping(keys meta.Range) []indexed {
	rest := l.index[sort.Search(len(l.index), func(i int) bool { return l.index[i].last >= keys.Start }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return keys.End != "" && rest[i].first >= keys.End })]
}

// measure adds up the blocks that may have keys in a range.
func (c *chain) measure(keys meta.Range) (sum volume) {
	for _, l := range c.links {
		for _, b := range l.overlapping(keys) {
			sum.bytes += b.bytes
			sum.permanent = sum.permanent || b.permanent
			sum.expiring = sum.expiring || b.expiring
		}
	}
	return sum
}

// rows yields the keys of a range as the newest backup has them, in order. An error comes last. It calls nextBlock before
// it reads each block, and stops if that fails. Several ranges may be read at once.
func (c *chain) rows(keys meta.Range, nextBlock func() error) iter.Seq2[meta.Row, error] {
	return func(yield func(meta.Row, error) bool) {
		// The cursors are kept in order. At first they are all before the lowest key, at a row that is never yielded.
		var cursors []*cursor
		for position, l := range slices.Backward(c.links) {
			cursors = append(cursors, &cursor{link: l, position: position, blocks: l.overlapping(keys)})
		}
		var last []byte
		for len(cursors) > 0 {
			top := cursors[0]
			if keys.End != "" && string(top.row.Key) >= keys.End {
				return
			}
			replaced := bytes.Equal(top.row.Key, last)
			if !replaced && !top.deleted() && string(top.row.Key) >= keys.Start && !yield(top.row, nil) {
				return
			}
			last = top.row.Key
			more, err := top.advance(nextBlock)
			if err != nil {
				yield(meta.Row{}, err)
				return
			}
			if more {
				sinkFirst(cursors)
			} else {
				cursors = cursors[1:]
			}
		}
	}
}

// cursor is at one row of one backup.
type cursor struct {
	link *link
	// position is that of the backup in the chain.
	position int
	row      meta.Row
	// rest follows the row in its block, and blocks follow that.
	rest   meta.Rows
	blocks []indexed
}

func (c *cursor) deleted() bool { return c.link.Previous != "" && isDeletion(c.row) }

// advance moves to the next row, and reports whether there is one.
func (c *cursor) advance(nextBlock func() error) (more bool, err error) {
	if len(c.rest) == 0 {
		if len(c.blocks) == 0 {
			return false, nil
		}
		if err := nextBlock(); err != nil {
			return false, err
		}
		c.rest, err = c.blocks[0].reread()
		if err != nil {
			return false, errDamaged(c.link.name, c.blocks[0].offset, err)
		}
		c.blocks = c.blocks[1:]
	}
	row, size := c.rest.First()
	c.row, c.rest = row, c.rest[size:]
	return true, nil
}

// precedes orders cursors by key, and for one key from the newest backup to the oldest.
func (c *cursor) precedes(other *cursor) bool {
	order := bytes.Compare(c.row.Key, other.row.Key)
	return order < 0 || order == 0 && c.position > other.position
}

// sinkFirst moves the first cursor to its place among the others, which are in order.
func sinkFirst(cursors []*cursor) {
	for i := 1; i < len(cursors) && cursors[i].precedes(cursors[i-1]); i++ {
		cursors[i-1], cursors[i] = cursors[i], cursors[i-1]
	}
}
