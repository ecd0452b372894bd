package backup

import (
	"math"

	"github.com/shardd/shardd/internal/meta"
)

// Layout picks the boundaries that keep an import's shards near a size, before their keys are written.
type Layout struct {
	// pieces ascend.
	pieces []piece
	target float64
}

// piece is a shard as the layout expects it: the keys from its start to the next piece's start.
type piece struct {
	start string
	// bytes estimates what has been imported into the piece, and no imported key in it is above highest.
	bytes   float64
	highest string
}

// NewLayout takes the starts of the shards that exist, in order from the empty one.
func NewLayout(starts []string, targetBytes int64) *Layout {
	l := &Layout{target: float64(targetBytes)}
	for _, start := range starts {
		l.pieces = append(l.pieces, piece{start: start})
	}
	return l
}

// Add takes the next batch, and gives the new boundaries to make before it is written, in order.
func (l *Layout) Add(rows meta.Rows) (boundaries []string) {
	next := make([]piece, 0, len(l.pieces))
	for i, p := range l.pieces {
		own := rows
		if i+1 < len(l.pieces) {
			own = before(rows, l.pieces[i+1].start)
		}
		rows = rows[len(own):]
		cut := l.divide(p, own)
		for _, added := range cut[1:] {
			boundaries = append(boundaries, added.start)
		}
		next = append(next, cut...)
	}
	l.pieces = next
	return boundaries
}

// before returns the leading rows whose keys are below key.
func before(rows meta.Rows, key string) meta.Rows {
	taken := 0
	for row, end := range rows.All() {
		if string(row.Key) >= key {
			break
		}
		taken = end
	}
	return rows[:taken]
}

// divide adds rows to a piece, and returns the pieces that it becomes. If the rows follow all that came before, a new piece
// starts each time one is full. Otherwise the rows are taken for a sample of the piece's keys, and it is cut into equal shares.
func (l *Layout) divide(p piece, rows meta.Rows) []piece {
	limit, weight := l.target, 1.0
	if first, size := rows.First(); size > 0 && string(first.Key) <= p.highest {
		total := p.bytes + float64(len(rows))
		limit = total / math.Ceil(total/l.target)
		weight = total / float64(len(rows))
		p.bytes = 0
	}
	var full []piece
	var last []byte
	start, highest := 0, p.highest
	for row, end := range rows.All() {
		if p.bytes >= limit {
			p.highest = max(highest, string(last))
			below := highest
			if last != nil {
				below = string(last)
			}
			full = append(full, p)
			p = piece{start: meta.Separator(below, string(row.Key))}
		}
		p.bytes += weight * float64(end-start)
		start = end
		last = row.Key
	}
	p.highest = max(highest, string(last))
	return append(full, p)
}
