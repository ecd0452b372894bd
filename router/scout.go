package router

import (
	"slices"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// scouts let a scan pass a long run of shards that have no rows for it. After an empty page it asks the next few shards
// at once for a single key, and twice as many each time that none has any. Nothing that they read has to be kept.
type scouts struct {
	// width is the size of the next party, or 0 while the scan reads pages.
	width int
	// party is the calls in the scan's order, of which sent have been handed out.
	party []*Call
	sent  int
}

// nextScout returns nil once the whole party is out.
func (s *Scan) nextScout(d *Dispatcher) *Call {
	if len(s.scouts.party) == 0 {
		s.formParty(d)
	}
	if s.scouts.sent == len(s.scouts.party) {
		return nil
	}
	s.scouts.sent++
	return s.scouts.party[s.scouts.sent-1]
}

func (s *Scan) formParty(d *Dispatcher) {
	for rest, more := s.rest.Range, true; more && len(s.scouts.party) < s.scouts.width; {
		var piece meta.Range
		piece, rest, more = d.routes.cut(rest, s.rest.Reverse)
		s.scouts.party = append(s.scouts.party, &Call{Kind: Page, Scan: &api.ScanPage{
			Start: []byte(piece.Start), End: []byte(piece.End), Revision: int64(s.revision),
			Limit: 1, Reverse: s.rest.Reverse, KeysOnly: true,
		}})
	}
}

func (s *Scan) isScout(call *Call) bool { return slices.Contains(s.scouts.party, call) }

// debrief moves the scan past what a party found empty, once all of it is back.
func (s *Scan) debrief() {
	party := s.scouts.party
	if s.done || s.outstanding > 0 || s.scouts.sent < len(party) {
		return
	}
	s.scouts = scouts{width: min(2*s.scouts.width, MaxScanCalls)}
	for _, call := range party {
		if len(call.Page.Rows) > 0 {
			s.scouts.width = 0
			return
		}
		// What is left of the piece, or else nothing, begins what is left of the scan.
		left, partly := remainder(call.Scan, call.Page)
		keys := &s.rest.Range
		switch {
		case partly && s.rest.Reverse:
			keys.End = left.End
		case partly:
			keys.Start = left.Start
		case s.rest.Reverse:
			keys.End, s.done = string(call.Scan.Start), s.done || keys.Start == string(call.Scan.Start)
		default:
			keys.Start, s.done = string(call.Scan.End), s.done || keys.End == string(call.Scan.End)
		}
		if partly {
			return
		}
	}
}
