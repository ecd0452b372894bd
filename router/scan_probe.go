package router

import (
	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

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
