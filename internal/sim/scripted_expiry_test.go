package sim

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/router"
	"github.com/shardd/shardd/raft"
)

const leaseLength = time.Second

func (s *script) takeLease() {
	s.await(s.beginCall(s.user, "lease", &router.Change{Kind: api.Write_PUT, Value: []byte("held"), TTL: leaseLength}))
}

func (s *script) beginRenewal(c *client) *pending {
	return s.beginCall(c, "lease", &router.Change{Kind: api.Write_RENEW})
}

func TestStoryADeposedLeaderExpiresNoKeyThatItsSuccessorRenews(t *testing.T) {
	play(t, 3, func(s *script) {
		s.takeLease()
		s.untilQuiet(first, n1, n2, n3)
		before := s.replica(n1, first).Raft.Last.Index
		s.isolate(n1, raftOf(first))
		s.elect(first, n3)
		holder := s.clientOf(n3)
		renewFor := func(length time.Duration) {
			for end := s.now + length; s.now < end; s.advance(leaseLength / 4) {
				renewal := s.await(s.beginRenewal(holder))
				s.expect(renewal.result.Outcome == api.Outcome_OK, "the key is still there for %v", renewal.what)
			}
		}
		renewFor(3 * leaseLength / 2)
		s.expect(s.leads(n1, first) && s.replica(n1, first).Raft.Last.Index > before, "n1 has proposed the key's removal")
		s.node(n1).pause(2 * leaseLength)
		s.heal()
		renewFor(4 * leaseLength)
		s.expectValue("lease", "held")
	})
}

func TestStoryARemovalBehindARenewalInTheLogDoesNothing(t *testing.T) {
	play(t, 3, func(s *script) {
		s.takeLease()
		s.advance(leaseLength)
		before := s.replica(n1, first).Raft.Last.Index
		acks := s.hold(anyNode, n1, raftOf(first, raft.AppendReply))
		renewal := s.beginRenewal(s.user)
		s.within(leaseLength, "a removal follows the renewal", func() bool { return s.replica(n1, first).Raft.Last.Index == before+2 })
		acks.release()
		s.expect(s.await(renewal).result.Outcome == api.Outcome_OK, "the renewal is in time")
		s.expectValue("lease", "held")
		s.advance(2 * leaseLength)
		s.expectValue("lease", "")
	})
}
