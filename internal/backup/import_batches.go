package backup

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/shardd/shardd/internal/meta"
)

// maxBatchRows bounds the index of a batch of tiny rows.
const maxBatchRows = 64 << 10

// Batch is a stretch of the input, sorted.
type Batch struct {
	// Rows is the caller's to keep.
	Rows meta.Rows
	// Replaced counts the rows that were left out for a later one with the same key.
	Replaced int64
}

// Batches copies rows into batches of about size bytes. An error comes last, after all the rows before it.
func Batches(rows iter.Seq2[meta.Row, error], size int) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		var b batchBuilder
		for row, err := range rows {
			if err != nil {
				if yield(b.take(), nil) {
					yield(Batch{}, err)
				}
				return
			}
			b.add(row)
			if (len(b.rows) >= size || len(b.index) == maxBatchRows) && !yield(b.take(), nil) {
				return
			}
		}
		yield(b.take(), nil)
	}
}

// batchBuilder holds rows in the order of their arrival, with an index that can be sorted in their place.
type batchBuilder struct {
	rows     meta.Rows
	index    []extent
	unsorted bool
}

// extent has the offsets in batchBuilder.rows of a row's start, key, value and end.
type extent struct{ start, key, value, end int32 }

func (b *batchBuilder) key(e extent) []byte { return b.rows[e.key:e.value] }

func (b *batchBuilder) add(row meta.Row) {
	if n := len(b.index); n > 0 && bytes.Compare(b.key(b.index[n-1]), row.Key) >= 0 {
		b.unsorted = true
	}
	start := len(b.rows)
	b.rows = b.rows.Append(row)
	value := len(b.rows) - len(row.Value)
	b.index = append(b.index, extent{int32(start), int32(value - len(row.Key)), int32(value), int32(len(b.rows))})
}

// take returns the rows in key order, with only the last row of each key, and empties the builder.
func (b *batchBuilder) take() (batch Batch) {
	if b.unsorted {
		slices.SortFunc(b.index, func(x, y extent) int {
			return cmp.Or(bytes.Compare(b.key(x), b.key(y)), cmp.Compare(x.start, y.start))
		})
	}
	batch.Rows = make(meta.Rows, 0, len(b.rows))
	for i, e := range b.index {
		if i+1 < len(b.index) && bytes.Equal(b.key(e), b.key(b.index[i+1])) {
			batch.Replaced++
		} else {
			batch.Rows = append(batch.Rows, b.rows[e.start:e.end]...)
		}
	}
	*b = batchBuilder{rows: b.rows[:0], index: b.index[:0]}
	return batch
}
