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
		page.Revision = cmp.Or(page.Revision, int64(m.state.newest(r)))
		return page, nil
	}
	holdsEdge, boundary := own.Contains(wanted.Start), own.End
	if request.Reverse {
		holdsEdge, boundary = own.ContainsBelow(wanted.End), own.Start
	}
	if !holdsEdge || m.state.Descriptor.Frozen != nil {
		return nil, ErrElsewhere
	}
	writer := m.locks.oldestWriter(wanted)
	if request.Revision == 0 {
		m.state.begin(r)
		if r.chosen == 0 && writer <= r.found && !r.Counted {
			return nil, ErrWait
		}
		r.chosen = cmp.Or(r.chosen, m.state.newest(r))
		page.Revision = int64(r.chosen)
	}
	oldest := cmp.Or(request.Diff.GetSince(), page.Revision)
	if err := m.state.checkReadable(meta.Revision(oldest)); err != nil {
		return nil, err
	}
	page.More = !own.Covers(wanted)
	if page.More {
		page.Resume = []byte(boundary)
	}
	if request.RevisionOnly {
		return page, nil
	}
	// This shard's revision may be below a write that another has acknowledged, so it serves only a scan that ends here.
	mustFinish := request.Revision == 0 && page.More && !r.Counted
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

// fill adds the rows of a range to a page, up to about limit bytes, and says where the scan goes on if it stops short.
func (m *Machine) fill(page *api.Page, request *api.ScanPage, wanted meta.Range, limit int) {
	if request.Packed {
		m.pack(page, wanted, limit)
		return
	}
	keys := wanted.Intersect(m.state.Descriptor.Range)
	if request.Diff != nil {
		fillDiffs(page, m.data, keys, request.Diff, limit)
		return
	}
	if request.Lease != 0 {
		fillLeased(page, m.data, keys, meta.LeaseID(request.Lease), limit)
		return
	}
	if request.Sizes {
		fillSizes(page, m.data, request, keys, limit)
		return
	}
	var rows rowMaker
	for v := range m.data.Scan(&keys, meta.Revision(page.Revision), request.Reverse) {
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
		row.IsPrefix = len(group) > 0
		page.Rows = append(page.Rows, row)
		if int64(len(page.Rows)) == request.Limit {
			page.More, page.Resume = false, nil
			return
		}
		if row.IsPrefix {
			// The scan leaps over the group, and with it over any shards that hold nothing else.
			wanted = wanted.Past(meta.Prefix(string(group)), request.Reverse)
			keys = keys.Intersect(wanted)
			if keys.Empty() {
				page.More, page.Resume = !wanted.Empty(), []byte(wanted.Edge(request.Reverse))
			}
		}
	}
}

// pack is fill for a page of packed rows.
func (m *Machine) pack(page *api.Page, wanted meta.Range, limit int) {
	keys := wanted.Intersect(m.state.Descriptor.Range)
	rows := make(meta.Rows, 0, min(int64(limit), max(m.state.Size.Bytes, 0)))
	for v := range m.data.Scan(&keys, meta.Revision(page.Revision), false) {
		if len(rows) >= limit {
			page.More, page.Resume = true, append([]byte(nil), v.Key...)
			break
		}
		limit -= rowCost
		if !v.Deleted {
			rows = rows.Append(meta.KeyVersion(v).Row())
		}
	}
	page.Packed = rows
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
	*row = api.KeyValue{
		Key: r.keep(v.Key), Value: r.keep(v.Value), Revision: int64(v.Revision), Expires: int64(v.Expires),
		CreateRevision: int64(v.Created), Version: v.Puts, Lease: int64(v.Lease),
	}
	return row
}

func (r *rowMaker) keep(b []byte) []byte {
	n := copy(r.bytes, b)
	kept := r.bytes[:n:n]
	r.bytes = r.bytes[n:]
	return kept
}
