package sim

import (
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/node/peers"
)

// listen has one node find out whether another is alive.
func (s *script) listen(listener, missing meta.NodeID) (verdict peers.Liveness) {
	n := s.node(listener).process.node
	listening := n.Peers().BeginListening()
	s.within(2*failureTimeout, "the heartbeats tell", func() bool {
		verdict = n.Peers().Listen(listening, missing)
		return verdict != peers.Undecided
	})
	return verdict
}

func TestStoryHeartbeatsTellWhetherANodeIsAliveEvenIfItSharesNoShard(t *testing.T) {
	play(t, 5, func(s *script) {
		s.advance(inquiryTime)
		s.expect(s.listen(n4, n5) == peers.Heard, "n4 hears n5")
		s.crash(n5)
		s.expect(s.listen(n4, n5) == peers.Silent, "n5 is down, however lately it was heard")
	})
}

func TestStoryANodeWhoseHeartbeatsArriveIsAliveThoughItHearsNone(t *testing.T) {
	play(t, 3, func(s *script) {
		s.hold(n1, n2, everything)
		s.advance(2 * failureTimeout)
		s.expect(s.listen(n1, n2) == peers.Heard, "n1 hears n2")
	})
}
