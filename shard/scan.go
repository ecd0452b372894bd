package shard

import (
	"cmp"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// rowCost is charged for each key that a page passes, so that a stretch of deleted keys cannot make it take long.
const rowCost = 64

// Scan reads one page of about limit bytes. If the request names no revision it reads at the shard's newest.
func (m *Machine) Scan(request *api.ScanPage, r *Reading, limit int) (*api.Page, error) {
	wanted, own := meta.Range{Start: string(request.Start), End: string(request.End)}, m.state.Descriptor.Range
	page := &api.Page{Revision: request.Revision}
	if wanted.Empty() {
		page.Revision = cmp.Or(page.Revision, int64(m.newest(r)))
		return page, nil
	}
	holdsEdge, boundary := own.Contains(wanted.Start), own.End
	if request.Reverse {
		holdsEdge, boundary = own.ContainsBelow(wanted.End), own.Start
	}
	if !holdsEdge || m.state.Descriptor.Frozen != nil {
		return nil, ErrElsewhere
	}
	writer := m.pending.oldestWriter(wanted)
	if request.Revision == 0 {
		if m.begin(r); r.chosen == 0 && writer <= r.found {
			return nil, ErrWait
		}
		r.chosen = cmp.Or(r.chosen, m.newest(r))
		page.Revision = int64(r.chosen)
	}
	if err := m.checkReadable(meta.Revision(page.Revision)); err != nil {
		return nil, err
	}
	if page.More = !own.Covers(wanted); page.More {
		page.Resume = []byte(boundary)
	}
	if request.RevisionOnly {
		return page, nil
	}
	// This shard's revision may be below a write that another has acknowledged, so it serves only a scan that ends here.
	mustFinish := request.Revision == 0 && page.More
	if !mustFinish || request.Limit > 0 {
		if writer <= meta.Revision(page.Revision) {
			return nil, ErrWait
		}
		m.fill(page, request, wanted, limit)
	}
	if mustFinish && page.More {
		return &api.Page{Revision: page.Revision, More: true, Resume: []byte(boundary), Withheld: true}, nil
	}
	return page, nil
}

func (m *Machine) fill(page *api.Page, request *api.ScanPage, wanted meta.Range, limit int) {
	if request.Packed {
		m.pack(page, wanted, limit)
		return
	}
	m.flushVersions()
	var rows rowMaker
	keys := wanted.Intersect(m.state.Descriptor.Range)
	for v := range m.table.Scan(&keys, meta.Revision(page.Revision), request.Reverse) {
		if limit <= 0 {
			page.More, page.Resume = true, append([]byte(nil), v.Key...)
			if request.Reverse {
				page.Resume = append(page.Resume, 0) // An end is exclusive.
			}
			return
		}
		limit -= rowCost
		if v.Deleted {
			continue
		}
		group := v.Key[:meta.GroupLength(v.Key, int(request.PrefixLength), request.Delimiter)]
		if len(group) > 0 {
			v = store.Version{Key: group}
		} else if request.KeysOnly {
			v.Value = nil
		}
		limit -= int(v.Size().Bytes)
		row := rows.copy(v)
		page.Rows, row.IsPrefix = append(page.Rows, row), len(group) > 0
		if int64(len(page.Rows)) == request.Limit {
			page.More, page.Resume = false, nil
			return
		}
		if row.IsPrefix {
			// The scan leaps over the group, and with it over any shards that hold nothing else.
			wanted = wanted.Past(meta.Prefix(string(group)), request.Reverse)
			if keys = keys.Intersect(wanted); keys.Empty() {
				page.More, page.Resume = !wanted.Empty(), []byte(wanted.Edge(request.Reverse))
			}
		}
	}
}

// rowMaker allocates rows and their bytes in blocks.
type rowMaker struct {
	rows  []api.KeyValue
	bytes []byte
}

func (r *rowMaker) copy(v store.Version) *api.KeyValue {
	const blockRows, blockBytes = 32, 8 << 10
	if len(r.rows) == 0 {
		r.rows = make([]api.KeyValue, blockRows)
	}
	if size := int(v.Size().Bytes); len(r.bytes) < size {
		r.bytes = make([]byte, max(size, blockBytes))
	}
	row := &r.rows[0]
	r.rows = r.rows[1:]
	row.Key, row.Value, row.Revision, row.Expires = r.keep(v.Key), r.keep(v.Value), int64(v.Revision), int64(v.Expires)
	return row
}

func (r *rowMaker) keep(b []byte) []byte {
	n := copy(r.bytes, b)
	kept := r.bytes[:n:n]
	r.bytes = r.bytes[n:]
	return kept
}
