package placement

import (
	"github.com/tidwall/btree"

	"github.com/shardd/shardd/internal/meta"
)

// directory is the newest that is known of each key. No two of its users' shards overlap, and there may be gaps.
type directory struct {
	byID map[meta.ShardID]*record
	// byStart lacks the system shard, whose keys are not the users'.
	byStart btree.Map[string, *record]
}

func (d *directory) learn(report Shard) {
	if known := d.byID[report.ID]; known != nil && (known.Range == report.Range || report.ID == meta.SystemShard) {
		known.update(report)
		return
	}
	if report.ID == meta.SystemShard {
		d.byID[report.ID] = newRecord(report)
		return
	}
	overlapping := d.overlapping(report.Range)
	for _, r := range overlapping {
		if r.Generation >= report.Generation {
			return
		}
	}
	for _, r := range overlapping {
		d.byStart.Delete(r.Range.Start)
		delete(d.byID, r.ID)
	}
	r := newRecord(report)
	d.byID[r.ID] = r
	d.byStart.Set(r.Range.Start, r)
}

func (d *directory) overlapping(keys meta.Range) (found []*record) {
	from := keys.Start
	d.byStart.Descend(from, func(start string, r *record) bool {
		if r.Range.Contains(from) {
			from = start
		}
		return false
	})
	d.byStart.Ascend(from, func(_ string, r *record) bool {
		overlaps := r.Range.Overlaps(keys)
		if overlaps {
			found = append(found, r)
		}
		return overlaps
	})
	return found
}

// complete reports whether every key is accounted for, the system shard's included.
func (d *directory) complete() bool {
	next, joined := "", d.byStart.Len() > 0
	d.byStart.Scan(func(start string, r *record) bool {
		next, joined = r.Range.End, start == next
		return joined
	})
	return joined && next == "" && d.byID[meta.SystemShard] != nil
}
