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
		var g gatherer
		for row, err := range rows {
			if err != nil {
				if yield(g.take(), nil) {
					yield(Batch{}, err)
				}
				return
			}
			if g.add(row); (len(g.rows) >= size || len(g.index) == maxBatchRows) && !yield(g.take(), nil) {
				return
			}
		}
		yield(g.take(), nil)
	}
}

// gatherer holds rows in the order of their arrival.
type gatherer struct {
	rows     meta.Rows
	index    []extent
	unsorted bool
}

// extent is where a row and its key lie.
type extent struct{ start, key, value, end int32 }

func (g *gatherer) key(e extent) []byte { return g.rows[e.key:e.value] }

func (g *gatherer) add(row meta.Row) {
	if n := len(g.index); n > 0 && bytes.Compare(g.key(g.index[n-1]), row.Key) >= 0 {
		g.unsorted = true
	}
	start := len(g.rows)
	g.rows = g.rows.Append(row)
	value := len(g.rows) - len(row.Value)
	g.index = append(g.index, extent{int32(start), int32(value - len(row.Key)), int32(value), int32(len(g.rows))})
}

func (g *gatherer) take() (batch Batch) {
	if g.unsorted {
		slices.SortFunc(g.index, func(a, b extent) int { return cmp.Or(bytes.Compare(g.key(a), g.key(b)), cmp.Compare(a.start, b.start)) })
	}
	batch.Rows = make(meta.Rows, 0, len(g.rows))
	for i, e := range g.index {
		if i+1 < len(g.index) && bytes.Equal(g.key(e), g.key(g.index[i+1])) {
			batch.Replaced++
		} else {
			batch.Rows = append(batch.Rows, g.rows[e.start:e.end]...)
		}
	}
	*g = gatherer{rows: g.rows[:0], index: g.index[:0]}
	return batch
}
