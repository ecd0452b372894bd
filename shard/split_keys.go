package shard

import (
	"bytes"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// Division is a search for the keys that cut a shard into pieces of about one size.
type Division struct {
	// Keys is complete once Done. It is empty if the shard holds a single key.
	Keys [][]byte
	Done bool

	pieceBytes int64
	maxKeys    int
	from       store.Cursor
	// key is the one that the walk is in, with keyBytes so far. It follows previous, and the piece has earlierBytes before it.
	previous, key          []byte
	keyBytes, earlierBytes int64
}

// NewDivision prepares to cut a shard of this size into pieces, at least two, that are each below a limit.
func NewDivision(size, limit int64) *Division {
	pieces := min(max(size/max(limit, 1)+1, 2), meta.MaxBatchCalls/16)
	return &Division{pieceBytes: max(size/pieces, 1), maxKeys: int(pieces) - 1}
}

// Divide carries a division on over about this many versions.
func (m *Machine) Divide(d *Division, steps int) {
	stretch := store.Stretch{Keys: m.state.Descriptor.Range, From: d.from, Steps: steps}
	d.from = m.data.Sizes(stretch, func(key []byte, size store.Size) {
		if !bytes.Equal(key, d.key) {
			d.finishKey()
			d.previous, d.key = d.key, append(d.previous[:0], key...)
		}
		d.keyBytes += size.Bytes
	})
	if d.from == nil {
		d.finishKey()
	}
	d.Done = d.from == nil || len(d.Keys) == d.maxKeys
}

// finishKey starts a new piece with the key if most of it lies beyond the present one's share.
func (d *Division) finishKey() {
	if d.earlierBytes > 0 && d.earlierBytes+d.keyBytes/2 >= d.pieceBytes && len(d.Keys) < d.maxKeys {
		d.Keys = append(d.Keys, []byte(meta.Separator(string(d.previous), string(d.key))))
		d.earlierBytes = 0
	}
	d.earlierBytes += d.keyBytes
	d.keyBytes = 0
}
