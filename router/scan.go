package router

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// MaxScanCalls is the most calls that one scan has outstanding.
const MaxScanCalls = 256

// Query is what a scan reads.
type Query struct {
	Range meta.Range
	// Limit is the most rows; 0 is all.
	Limit    int64
	Reverse  bool
	KeysOnly bool
	// Revision reads the past; 0 is the present.
	Revision meta.Revision
	// Delimiter, unless empty, groups the keys that have it after their first PrefixLength bytes.
	Delimiter    string
	PrefixLength int
}

// Row gives the keys that a key's row stands for: its group's, or itself alone.
func (q Query) Row(key string) (keys meta.Range, grouped bool) {
	if length := meta.GroupLength([]byte(key), q.PrefixLength, []byte(q.Delimiter)); length > 0 {
		return meta.Prefix(key[:length]), true
	}
	return meta.Only(key), false
}

// Scan reads one snapshot of a range, page by page.
//
// The snapshot must hold every write acknowledged before the scan began. A shard that can finish the scan alone picks
// it. Otherwise every shard of the range is polled for a revision first, and the highest is the snapshot.
//
// A driver submits the calls that Next gives until it gives nil, passes each to Finish when it is done, and repeats
// that until Done, or calls Close. Until then the dispatcher keeps the snapshot pinned, and reads the scan to do so:
// whatever guards the dispatcher must guard Next, Finish and Close too.
type Scan struct {
	// rest is what has not been read yet.
	rest     Query
	revision meta.Revision
	// unpolled is the ranges that have yet to be asked for a revision.
	unpolled    []meta.Range
	scouts      scouts
	outstanding int
	done        bool
	// hold is apart, so that the pins do not keep the rest of a scan that is over.
	hold *hold
}

// NewScan starts a scan.
func NewScan(query Query) *Scan {
	return &Scan{rest: query, revision: query.Revision, done: query.Range.Empty(), hold: &hold{}}
}

// Done reports whether every row has been given.
func (s *Scan) Done() bool { return s.done }

// Close ends a scan early. Its outstanding calls are the driver's to cancel.
func (s *Scan) Close() { s.done, s.hold.released = true, true }

// Revision is the snapshot's, once Finish has given rows or the scan is done.
func (s *Scan) Revision() meta.Revision { return s.revision }

// Next returns a call to submit, or nil if there is none until another has finished.
func (s *Scan) Next(d *Dispatcher) *Call {
	s.hold.keys, s.hold.released = s.rest.Range, s.done
	d.pins.keep(s.hold, s.revision, d.now)
	if s.revision == 0 && s.outstanding == 0 && len(s.unpolled) == 0 && !s.done && s.needsSeveralShards(d) {
		s.unpolled = append(s.unpolled, s.rest.Range)
	}
	var page *api.ScanPage
	switch {
	case s.done || s.outstanding == MaxScanCalls:
		return nil
	case len(s.unpolled) > 0:
		piece := s.nextPiece(d)
		page = &api.ScanPage{Start: []byte(piece.Start), End: []byte(piece.End), RevisionOnly: true}
	case s.scouts.width > 0:
		call := s.nextScout(d)
		if call != nil {
			s.outstanding++
		}
		return call
	case s.outstanding == 0:
		page = &api.ScanPage{
			Start: []byte(s.rest.Range.Start), End: []byte(s.rest.Range.End), Revision: int64(s.revision),
			Limit: s.rest.Limit, Reverse: s.rest.Reverse, KeysOnly: s.rest.KeysOnly,
			Delimiter: []byte(s.rest.Delimiter), PrefixLength: uint32(s.rest.PrefixLength),
		}
	default:
		return nil
	}
	s.outstanding++
	return &Call{Kind: Page, Scan: page}
}

// Finish takes in a finished call and returns its rows, which follow all those before. An error ends the scan.
func (s *Scan) Finish(call *Call) ([]*api.KeyValue, error) {
	s.outstanding--
	defer func() { s.hold.released = s.done }()
	if call.Err != nil {
		s.done = true
		return nil, call.Err
	}
	if s.isScout(call) {
		s.debrief()
		return nil, nil
	}
	page := call.Page
	rest, more := remainder(call.Scan, page)
	if call.Scan.Revision == 0 {
		// Shards that were never written may all say 0, which in a request would mean no snapshot.
		s.revision = max(s.revision, meta.Revision(page.Revision), 1)
	}
	if call.Scan.RevisionOnly || page.Withheld {
		if more {
			s.unpolled = append(s.unpolled, rest)
		}
		return nil, nil
	}
	s.rest.Range, s.done = rest, s.done || !more
	if len(page.Rows) == 0 {
		s.scouts.width = 2
	}
	if s.rest.Limit > 0 {
		s.rest.Limit -= int64(len(page.Rows))
		s.done = s.done || s.rest.Limit <= 0
	}
	return page.Rows, nil
}

// needsSeveralShards reports whether the map shows that asking the first shard for rows would be in vain.
func (s *Scan) needsSeveralShards(d *Dispatcher) bool {
	r := d.routes.find(position{key: s.rest.Range.Start})
	return s.rest.Limit == 0 && r != nil && !r.shard.Range.Covers(s.rest.Range)
}

// nextPiece takes what the map believes to be one shard's part from the unpolled ranges.
func (s *Scan) nextPiece(d *Dispatcher) meta.Range {
	last := len(s.unpolled) - 1
	piece, rest, more := d.routes.cut(s.unpolled[last], false)
	if s.unpolled[last] = rest; !more {
		s.unpolled = s.unpolled[:last]
	}
	return piece
}

// remainder is the part of a request's range that its page did not reach.
func remainder(request *api.ScanPage, page *api.Page) (rest meta.Range, more bool) {
	rest = meta.Range{Start: string(request.Start), End: string(request.End)}
	if request.Reverse {
		rest.End = string(page.Resume)
	} else {
		rest.Start = string(page.Resume)
	}
	return rest, page.More && len(page.Resume) > 0 && !rest.Empty()
}
