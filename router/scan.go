package router

import (
	"slices"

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
	// Deleting tells the cluster's audit log that the scan lists the keys for the deletion of its range.
	Deleting bool
}

// Row gives the keys that a key's row stands for: those of the key's group, or the key alone.
func (q Query) Row(key string) (keys meta.Range, grouped bool) {
	if length := meta.GroupLength([]byte(key), q.PrefixLength, []byte(q.Delimiter)); length > 0 {
		return meta.Prefix(key[:length]), true
	}
	return meta.Only(key), false
}

// Scan reads one snapshot of a range, page by page.
//
// The snapshot must hold every write acknowledged before the scan began. A shard that can finish the scan alone picks
// the revision. Otherwise every shard of the range is asked for a revision first, and the highest is the snapshot's.
//
// A driver submits the calls that Next gives until it gives nil, passes each call to Finish when it is done, and repeats
// that until Done, or calls Close. Until then the dispatcher keeps the snapshot pinned, and reads the scan to do so:
// whatever guards the dispatcher must guard Next, Finish and Close too.
type Scan struct {
	// rest is what has not been read yet.
	rest     Query
	revision meta.Revision
	// unasked is the ranges that have yet to be asked for a revision.
	unasked []meta.Range
	// anyShardSettles says that one shard's revision holds for all, as in an etcd cluster.
	anyShardSettles bool
	probes          probeRound
	// outstanding counts the calls that Next has given and Finish has not taken.
	outstanding int
	done        bool
	// pin is allocated apart, so that gcPins does not keep the rest of a finished scan in memory.
	pin *pinHolder
}

// NewScan starts a scan.
func NewScan(query Query) *Scan {
	return &Scan{rest: query, revision: query.Revision, done: query.Range.Empty(), pin: &pinHolder{}}
}

// Done reports whether every row has been given.
func (s *Scan) Done() bool { return s.done }

// Close ends a scan early. Its outstanding calls are the driver's to cancel.
func (s *Scan) Close() {
	s.done = true
	s.pin.released = true
}

// Revision is the snapshot's, once Finish has given rows or the scan is done.
func (s *Scan) Revision() meta.Revision { return s.revision }

// Next returns a call of a PageOp to submit to d, or nil if there is none until another has finished.
func (s *Scan) Next(d *Dispatcher) *Call {
	s.pin.keys = s.rest.Range
	s.pin.released = s.done
	d.pins.keep(s.pin, s.revision)
	s.anyShardSettles = d.clock.etcd
	op := s.nextPage(&d.routes)
	if op == nil {
		return nil
	}
	if s.rest.Deleting { // Only the first request says so.
		op.Request.Deleting = s.rest.Range.Proto()
		s.rest.Deleting = false
	}
	s.outstanding++
	return &Call{Op: op}
}

// nextPage asks for a revision, probes for rows, or reads rows, whichever the scan needs next.
func (s *Scan) nextPage(routes *routeMap) *PageOp {
	if s.revision == 0 && s.outstanding == 0 && len(s.unasked) == 0 && !s.done && s.needsSeveralShards(routes) {
		s.unasked = append(s.unasked, s.rest.Range)
	}
	switch {
	case s.done || s.outstanding == MaxScanCalls:
		return nil
	case len(s.unasked) > 0:
		piece := s.nextUnasked(routes)
		return &PageOp{Request: &api.ScanPage{Start: []byte(piece.Start), End: []byte(piece.End), RevisionOnly: true}}
	case s.probes.width > 0:
		return s.nextProbe(routes)
	case s.outstanding > 0:
		return nil
	}
	return &PageOp{Request: &api.ScanPage{
		Start: []byte(s.rest.Range.Start), End: []byte(s.rest.Range.End), Revision: int64(s.revision),
		Limit: s.rest.Limit, Reverse: s.rest.Reverse, KeysOnly: s.rest.KeysOnly,
		Delimiter: []byte(s.rest.Delimiter), PrefixLength: uint32(s.rest.PrefixLength),
	}}
}

// Finish takes in a finished call and returns its rows, which follow all those before. An error ends the scan.
func (s *Scan) Finish(call *Call) ([]*api.KeyValue, error) {
	s.outstanding--
	defer func() { s.pin.released = s.done }()
	if call.Err != nil {
		s.done = true
		return nil, call.Err
	}
	op := call.Op.(*PageOp)
	if slices.Contains(s.probes.ops, op) {
		s.skipProbed()
		return nil, nil
	}
	page := op.Result
	rest, more := op.remainder()
	if op.Request.Revision == 0 {
		// Shards that were never written may all say 0, which in a request would mean no snapshot.
		s.revision = max(s.revision, meta.Revision(page.Revision), 1)
	}
	if op.Request.RevisionOnly || page.Withheld {
		if more {
			s.unasked = append(s.unasked, rest)
		}
		return nil, nil
	}
	s.rest.Range = rest
	s.done = s.done || !more
	if len(page.Rows) == 0 {
		s.probes.width = 2
	}
	if s.rest.Limit > 0 {
		s.rest.Limit -= int64(len(page.Rows))
		s.done = s.done || s.rest.Limit <= 0
	}
	return page.Rows, nil
}

// needsSeveralShards reports whether the route map shows that asking the first shard for rows would be in vain.
func (s *Scan) needsSeveralShards(routes *routeMap) bool {
	r := routes.find(position{key: s.rest.Range.Start})
	return !s.anyShardSettles && s.rest.Limit == 0 && r != nil && !r.shard.Range.Covers(s.rest.Range)
}

// nextUnasked takes what the route map believes to be one shard's part from the unasked ranges.
func (s *Scan) nextUnasked(routes *routeMap) meta.Range {
	last := len(s.unasked) - 1
	piece, rest, more := routes.cut(s.unasked[last], false)
	s.unasked[last] = rest
	if !more {
		s.unasked = s.unasked[:last]
	}
	return piece
}

// remainder is the part of the request's range that the page did not reach.
func (op *PageOp) remainder() (rest meta.Range, more bool) {
	rest = meta.Range{Start: string(op.Request.Start), End: string(op.Request.End)}
	if op.Request.Reverse {
		rest.End = string(op.Result.Resume)
	} else {
		rest.Start = string(op.Result.Resume)
	}
	return rest, op.Result.More && len(op.Result.Resume) > 0 && !rest.Empty()
}

// probeRound lets a scan pass a long run of shards that have no rows for it. After an empty page the scan probes the next
// few shards at once, asking each for a single key, and twice as many shards each time that none has any. Nothing that
// the probes read has to be kept.
type probeRound struct {
	// width is the most probes in the round, or 0 while the scan reads pages.
	width int
	// ops is the probes in the scan's order, of which sent have been handed out.
	ops  []*PageOp
	sent int
}

// nextProbe plans the round if it is new, and hands out its next probe, or nil once all are out.
func (s *Scan) nextProbe(routes *routeMap) *PageOp {
	round := &s.probes
	for rest, more := s.rest.Range, len(round.ops) == 0; more && len(round.ops) < round.width; {
		var piece meta.Range
		piece, rest, more = routes.cut(rest, s.rest.Reverse)
		round.ops = append(round.ops, &PageOp{Request: &api.ScanPage{
			Start: []byte(piece.Start), End: []byte(piece.End), Revision: int64(s.revision),
			Limit: 1, Reverse: s.rest.Reverse, KeysOnly: true,
		}})
	}
	if round.sent == len(round.ops) {
		return nil
	}
	round.sent++
	return round.ops[round.sent-1]
}

// skipProbed moves the scan past the keys that a round found empty, once all the round's probes are back.
func (s *Scan) skipProbed() {
	probes := s.probes.ops
	if s.done || s.outstanding > 0 || s.probes.sent < len(probes) {
		return
	}
	s.probes = probeRound{width: min(2*s.probes.width, MaxScanCalls)}
	keys := &s.rest.Range
	for _, probe := range probes {
		if len(probe.Result.Rows) > 0 {
			s.probes.width = 0
			return
		}
		// The scan goes on from where the probe stopped, which is the end of the probe's range unless that was cut short.
		left, cutShort := probe.remainder()
		switch {
		case cutShort && s.rest.Reverse:
			keys.End = left.End
			return
		case cutShort:
			keys.Start = left.Start
			return
		case s.rest.Reverse:
			keys.End = string(probe.Request.Start)
		default:
			keys.Start = string(probe.Request.End)
		}
		s.done = s.done || keys.Start == keys.End
	}
}
