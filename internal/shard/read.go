package shard

import (
	"errors"
	"fmt"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/store"
)

// The reasons why a scan fails.
var (
	ErrElsewhere = errors.New("the scan does not start in this shard")
	ErrCompacted = errors.New("no longer in the history")
)

// rowCost is charged for each key that a page passes, so that a stretch of deleted keys cannot make it take long.
const rowCost = 64

// Get reads the newest values of a prefix of keys: at least one, and no more once it has limit bytes.
func (m *Machine) Get(keys [][]byte, limit int) []*api.Result {
	results := newResults(len(keys))
	var values []byte
	for i, key := range keys {
		if len(values) >= limit {
			return results[:i]
		}
		if !m.holds(key) || m.state.Descriptor.Frozen != nil {
			results[i].Outcome = api.Outcome_ELSEWHERE
			continue
		}
		var v store.Version
		v, values = m.table.Newest(key, values)
		if v.Deleted {
			results[i].Outcome = api.Outcome_NOT_FOUND
		} else {
			results[i].Value, results[i].Revision = v.Value, int64(v.Revision)
		}
		if i == 0 && len(keys) > 1 {
			// Values tend to be alike, so the first one is a good guess at the room for the rest.
			values = make([]byte, 0, min(len(values)*(len(keys)-1), limit))
			limit -= len(v.Value)
		}
	}
	return results
}

// Scan reads one page of about limit bytes. If the request names no revision it reads at the shard's last,
// or at one above that, atLeast, below which the caller knows that nothing more can appear.
func (m *Machine) Scan(request *api.ScanPage, atLeast meta.Revision, limit int) (*api.Page, error) {
	wanted, own := meta.Range{Start: string(request.Start), End: string(request.End)}, m.state.Descriptor.Range
	page := &api.Page{Revision: request.Revision}
	if page.Revision == 0 {
		page.Revision = int64(max(m.state.Revision, atLeast))
	}
	if wanted.Empty() {
		return page, nil
	}
	holdsEdge, boundary := own.Contains(wanted.Start), own.End
	if request.Reverse {
		holdsEdge, boundary = own.ContainsBelow(wanted.End), own.Start
	}
	if !holdsEdge || m.state.Descriptor.Frozen != nil {
		return nil, ErrElsewhere
	}
	if meta.Revision(page.Revision) < m.state.Horizon {
		return nil, fmt.Errorf("revision %d is %w: the oldest that can be read is %d", page.Revision, ErrCompacted, m.state.Horizon)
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
		m.fill(page, request, wanted.Intersect(own), limit)
	}
	if mustFinish && page.More {
		return &api.Page{Revision: page.Revision, More: true, Resume: []byte(boundary), Withheld: true}, nil
	}
	return page, nil
}

func (m *Machine) fill(page *api.Page, request *api.ScanPage, keys meta.Range, limit int) {
	if m.table.HasUnflushedVersions() {
		m.flush()
	}
	var rows rowMaker
	for v := range m.table.Scan(keys, meta.Revision(page.Revision), request.Reverse) {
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
		if request.KeysOnly {
			v.Value = nil
		}
		limit -= int(v.Size().Bytes)
		page.Rows = append(page.Rows, rows.copy(v))
		if int64(len(page.Rows)) == request.Limit {
			page.More, page.Resume = false, nil
			return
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
	row.Key, row.Value, row.Revision = r.keep(v.Key), r.keep(v.Value), int64(v.Revision)
	return row
}

func (r *rowMaker) keep(b []byte) []byte {
	n := copy(r.bytes, b)
	kept := r.bytes[:n:n]
	r.bytes = r.bytes[n:]
	return kept
}
