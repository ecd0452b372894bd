package node

import (
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/test/requests"
	"github.com/shardd/shardd/internal/wire"
)

// poll asks about all keys, and is answered without waiting for a change.
func (r *rig) poll(poll *api.Poll) *api.Changes {
	r.Helper()
	poll.Spans, poll.After = []*api.Span{meta.Range{}.Proto()}, int64(r.node.clock.Now())
	return r.do("", &api.Request{Op: &api.Request_Poll{Poll: poll}}).Changes
}

func TestANodeNamesTheShardsThatHaveWokenOrSaysThatItCannot(t *testing.T) {
	r := newRig(t)
	r.node.limits.Wakings = 1
	r.put("k", "v")
	cursor := r.poll(&api.Poll{WantsCursor: true}).Quiet
	r.wait(100 * time.Millisecond)
	if idle := r.poll(&api.Poll{Quiet: cursor}); len(idle.Woken) > 0 || meta.Revision(idle.ResolvedTimestamp) != r.node.clock.Now() {
		t.Errorf("an idle node answers %v at %d", idle, r.node.clock.Now())
	}
	r.put("k", "v")
	if woken := r.poll(&api.Poll{Quiet: cursor}).Woken; !slices.Equal(woken, []uint64{uint64(meta.FirstShard)}) {
		t.Errorf("a put has woken %v", woken)
	}
	earlierRun := &api.QuietCursor{Node: cursor.Node, Incarnation: cursor.Incarnation - 1, Position: cursor.Position}
	if answer := r.poll(&api.Poll{Quiet: earlierRun}); answer.Quiet != nil {
		t.Errorf("a cursor from before a restart gets %v", answer)
	}
	r.poll(&api.Poll{WantsCursor: true})
	r.put("k", "v")
	if answer := r.poll(&api.Poll{Quiet: cursor}); answer.Quiet != nil {
		t.Errorf("a cursor from before a forgotten waking gets %v", answer)
	}
}

func TestAQuietShardWakesInTheTurnThatRemovesItsReplica(t *testing.T) {
	r := newRig(t)
	r.put("k", "v")
	cursor := r.poll(&api.Poll{WantsCursor: true}).Quiet
	r.node.set.remove(r.holder("k"))
	r.node.EndTurn() // The tombstone is not yet durable.
	if woken := r.node.quiet.wokenIn([]meta.Range{{}}, quietPosition(cursor.Position)); !slices.Equal(woken, []meta.ShardID{meta.FirstShard}) {
		t.Errorf("the removal has woken %v", woken)
	}
}

func TestAStandingAckEndsWithItsWithdrawalOrItsNodesRestart(t *testing.T) {
	r := newRig(t, &wire.Member{Id: 2})
	r.put("k", "v")
	leader, standing, p := r.holder("k"), r.node.standing, r.node.peers.GetOrAdd(2)
	follower := meta.NewReplicaID(1, 2)
	leadership := []*wire.ReplicaTerm{{Shard: uint64(leader.Shard), Replica: uint64(follower), Term: uint64(leader.ledTerm()), Standing: true}}
	given := &wire.ReadIndexAck{Confirmed: leadership, Withdrawals: &wire.Withdrawals{}}
	expect := func(when string, ack *wire.ReadIndexAck, want bool) {
		t.Helper()
		standing.take(p, ack)
		if _, stands := standing.witnessOf(leader, follower); stands != want {
			t.Fatalf("%s, the ack stands: %v", when, stands)
		}
	}
	r.node.peers.NoteIncarnation(p, 1)
	expect("once it is given", given, true)
	expect("once it is withdrawn", &wire.ReadIndexAck{Withdrawals: &wire.Withdrawals{Count: 1, Latest: leadership}}, false)
	expect("when it is delivered again", given, false)

	r.node.peers.NoteIncarnation(p, 2)
	expect("when a new run gives it", given, true)
	before, _ := standing.witnessOf(leader, follower)
	r.node.peers.NoteIncarnation(p, 3)
	expect("after a restart", &wire.ReadIndexAck{ClosedTimestamp: 9, Withdrawals: &wire.Withdrawals{}}, false)
	if closed := standing.closedBy(before); closed != 0 {
		t.Errorf("a node has closed %d for an ack that it has forgotten", closed)
	}
}

func TestAShardWithAWriteOnItsWayIsNotQuiet(t *testing.T) {
	r := newRig(t)
	last := r.put("k", "v")
	write := &api.Write{Sequence: r.sent + 1, FirstSentUptime: int64(r.node.Uptime()), Key: []byte("k")}
	poll := &api.Poll{Spans: []*api.Span{meta.Range{}.Proto()}, After: last, Until: last, WantsCursor: true}
	answer := r.call("k", requests.Writes(write), &api.Request{Op: &api.Request_Poll{Poll: poll}}).Changes
	if len(answer.Events) > 0 || answer.Quiet != nil {
		t.Errorf("a poll that has overtaken a write gets %v", answer)
	}
}
