package node

import (
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/test/requests"
)

const testLease = 2 * time.Second

// claimant is a caller with a stream of its own, and one claim to the key "k".
type claimant struct {
	*rig
	id     uint64
	ticket int64
	// asked is its last request.
	asked uint64
}

func (c *claimant) ask(action api.Claim_Action) *claimant {
	c.sent++
	c.asked = c.sent
	claim := &api.Claim{Action: action, Key: []byte("k"), Id: c.id, Ticket: c.ticket, WaitMs: 5000, LeaseMs: uint32(testLease.Milliseconds())}
	request := &api.Request{Id: c.asked, Shard: uint64(c.holder("k").Shard), Op: &api.Request_Claim{Claim: claim}}
	c.turn(func() { c.node.Serve(ConnID(c.id), &api.RequestFrame{Requests: []*api.Request{request}}) })
	return c
}

func (c *claimant) want(granted bool) {
	c.Helper()
	if reply := c.replies[c.asked]; reply.GetClaimed().GetGranted() != granted {
		c.Fatalf("claim %d has the answer %v, and granted should be %v", c.id, reply, granted)
	}
}

func queueOf(t *testing.T, length int) (*rig, []*claimant) {
	r := newRig(t)
	r.put("k", "v")
	queue := make([]*claimant, length)
	for i := range queue {
		queue[i] = (&claimant{rig: r, id: uint64(i + 1)}).ask(api.Claim_TAKE)
	}
	return r, queue
}

func TestAReleaseWakesOnlyTheNextClaim(t *testing.T) {
	for _, length := range []int{160, 1600} {
		r, queue := queueOf(t, length)
		for i, c := range queue {
			c.want(true)
			before := len(r.replies)
			c.ask(api.Claim_RELEASE)
			if woken := len(r.replies) - before - 1; woken != min(1, length-1-i) {
				t.Fatalf("release %d of %d woke %d", i, length, woken)
			}
		}
		if cq := r.node.claims; cq.bytes != 0 || len(cq.byID) != 0 || cq.byName.Len() != 0 {
			t.Errorf("%d bytes, %d claims and %d queues are left", cq.bytes, len(cq.byID), cq.byName.Len())
		}
	}
}

func TestAClaimKeepsItsPlaceBetweenRequests(t *testing.T) {
	r, queue := queueOf(t, 3)
	for range 3 {
		queue[0].ask(api.Claim_STAY)
		r.wait(6 * time.Second)
		queue[2].ask(api.Claim_TAKE).want(false)
		queue[1].ask(api.Claim_TAKE).want(false)
	}
	queue[0].ask(api.Claim_TAKE).want(true)
	queue[0].ask(api.Claim_RELEASE)
	queue[1].want(true)
	queue[2].want(false)
}

func TestAnOldTicketGoesNextButUnseatsNoHolder(t *testing.T) {
	r, queue := queueOf(t, 2)
	old := (&claimant{rig: r, id: 9, ticket: 1}).ask(api.Claim_TAKE)
	old.want(false)
	queue[0].ask(api.Claim_RELEASE)
	old.want(true)
	queue[1].want(false)
}

func TestClaimsOfCallersThatHaveGoneLapse(t *testing.T) {
	r, queue := queueOf(t, 50)
	r.wait(testLease - r.node.TickInterval())
	queue[1].want(false)
	r.wait(r.node.TickInterval())
	queue[1].want(true)

	r.turn(func() {
		for _, c := range queue[:49] {
			r.node.Disconnected(ConnID(c.id))
		}
	})
	r.wait(reconnectLease + r.node.TickInterval())
	queue[49].want(true)
}

func TestACommitPassesItsClaimOn(t *testing.T) {
	r, queue := queueOf(t, 2)
	commit := r.do("k", requests.Writes(&api.Write{
		Sequence: r.sent + 1, FirstSentUptime: int64(r.node.Uptime()), Kind: api.Write_TRANSACT, Key: []byte("k"),
		Transaction: &api.Transaction{Then: []*api.Write{{Key: []byte("k")}}, Claim: queue[0].id},
	})).Results[0].Revision
	queue[1].want(true)
	if grant := r.replies[queue[1].asked].Claimed; grant.Revision < commit || !grant.Waited {
		t.Errorf("the grant after a commit at %d is %v", commit, grant)
	}
}

// commitAcross sends the claimant's commit for two-phase commit, which the rig never finishes.
func (c *claimant) commitAcross() {
	c.sent++
	writes := requests.Writes(&api.Write{
		Sequence: 1, FirstSentUptime: int64(c.node.Uptime()), Kind: api.Write_TRANSACT, Key: []byte("k"),
		Transaction: &api.Transaction{Then: []*api.Write{{Key: []byte("k")}}, Claim: c.id},
	}).GetWrites()
	request := &api.Request{Id: c.sent, Shard: uint64(c.holder("k").Shard), Op: &api.Request_Coordinate{Coordinate: &api.Coordinate{Writes: writes}}}
	c.turn(func() { c.node.Serve(ConnID(c.id), &api.RequestFrame{Requests: []*api.Request{request}}) })
}

func TestACommitThatKeepsBeingSentLosesItsClaim(t *testing.T) {
	r, queue := queueOf(t, 2)
	r.wait(testLease - commitLease/2)
	queue[0].commitAcross()
	r.wait(commitLease * 3 / 4)
	queue[1].want(false)
	queue[0].commitAcross()
	r.wait(commitLease / 2)
	queue[1].want(true)
}

func TestClaimsPastTheBoundAreNotQueued(t *testing.T) {
	r, _ := queueOf(t, 1)
	r.node.limits.ClaimBytes = 1
	extra := (&claimant{rig: r, id: 2}).ask(api.Claim_TAKE)
	extra.want(true)
	if len(r.node.claims.byID) != 1 || r.replies[extra.asked].Claimed.Ticket != 0 {
		t.Errorf("the claim was queued: %v", r.replies[extra.asked])
	}
}
