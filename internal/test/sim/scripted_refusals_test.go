package sim

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/raft"
	"github.com/shardd/shardd/router"
)

// ask sends n1 one frame on a link of its own, as a client with no router would, and gives the replies in its order.
func (s *script) ask(requests ...*api.Request) []*api.Reply {
	replies := make([]*api.Reply, len(requests))
	l := &link{world: s.world, client: "a bare client", faults: s.scenario.Links, cut: func() bool { return false }, down: func() {}}
	l.receive = func(frame *api.ReplyFrame) {
		for _, reply := range frame.Replies {
			replies[reply.Id] = reply
		}
	}
	for i, request := range requests {
		request.Id = uint64(i)
		request.Shard = cmp.Or(request.Shard, uint64(first))
	}
	s.cluster.dial(n1, l)
	l.request(&api.RequestFrame{Requests: requests})
	s.until("every request is answered", func() bool { return !slices.Contains(replies, nil) })
	return replies
}

func writeRequest(w *api.Write) *api.Request {
	w.Sequence = 1
	return &api.Request{Op: &api.Request_Writes{Writes: &api.Writes{Session: make([]byte, len(meta.SessionID{})), Writes: []*api.Write{w}}}}
}

func readRequest(read *api.Read) *api.Request { return &api.Request{Op: &api.Request_Read{Read: read}} }

func TestStoryBadRequestsReachNoLogAndSpareTheRestOfTheirFrame(t *testing.T) {
	play(t, 3, func(s *script) {
		s.put("k", "v")
		k, long := []byte("k"), make([]byte, 5*meta.MaxKeyBytes)
		requests := []*api.Request{
			{Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{k}}}},
			{},
			{Op: &api.Request_Gets{Gets: &api.Gets{}}},
			{Op: &api.Request_Gets{Gets: &api.Gets{Keys: [][]byte{long}}}},
			{Op: &api.Request_Writes{Writes: &api.Writes{}}},
			{Op: &api.Request_Coordinate{Coordinate: &api.Coordinate{}}},
			{Op: &api.Request_Poll{Poll: &api.Poll{}}},
			{Op: &api.Request_Scan{Scan: &api.ScanPage{Limit: -1}}},
			{Op: &api.Request_Split{Split: &api.Split{Keys: [][]byte{k, k}}}},
			{Op: &api.Request_Split{Split: &api.Split{Keys: [][]byte{k}}}, Shard: uint64(meta.SystemShard)},
			{Op: &api.Request_Merge{Merge: &api.Merge{Key: k}}, Shard: uint64(meta.SystemShard)},
			{Op: &api.Request_Move{Move: &api.Move{}}},
			{Op: &api.Request_Pin{Pin: &api.GCPin{Start: long}}},
			writeRequest(&api.Write{Key: k, Kind: api.Write_Kind(wire.Write_EXPIRE)}),
			writeRequest(&api.Write{Key: k, Kind: api.Write_TRANSACT}),
			writeRequest(&api.Write{Key: k, Kind: api.Write_TRANSACT, Transaction: adds(1, 1)}),
			writeRequest(&api.Write{Kind: api.Write_TRANSACT, Transaction: &api.Transaction{}}),
			writeRequest(&api.Write{Key: k, Kind: api.Write_FORGET, Attempt: &api.Attempt{}}),
			readRequest(&api.Read{Keys: [][]byte{k}}),
			readRequest(&api.Read{Keys: [][]byte{k}, Span: &api.Span{}, Fresh: true}),
			readRequest(&api.Read{Keys: [][]byte{k}, Revision: int64(epoch.Add(time.Hour))}),
		}
		before := s.replica(n1, first).Raft.Last
		replies := s.ask(requests...)
		s.expect(len(replies[0].Results) == 1 && string(replies[0].Results[0].Value) == "v", "the value, not %v", replies[0])
		for _, reply := range replies[1:] {
			s.expect(reply.Refusal.GetReason() == api.Refusal_INVALID && reply.Refusal.GetMessage() != "", "a refusal with its cause, not %v", reply)
		}
		s.expect(s.replica(n1, first).Raft.Last == before, "no new entry")
		s.expect(s.node(n1).process.node.Clock() < epoch.Add(s.now+time.Second), "a clock that has not followed the revision")

		ahead := s.clientOf(n1)
		ahead.dispatcher.Observe(epoch.Add(time.Hour))
		s.expectRefusal(s.beginOrder(ahead, &router.Call{Op: &router.GetOp{Key: "k"}}, "GET from the future"), router.ErrInvalid, "far ahead")
		s.crash(n3)
		s.advance(2 * failureTimeout)
		reply := s.ask(requests[len(requests)-1])[0]
		s.expect(reply.Refusal.GetReason() == api.Refusal_BUSY, "a wait for a revision that may be n3's, not %v", reply)
	})
}

func TestStoryARevisionFromANodeThatOnlyOthersMissIsNotCalledInvalid(t *testing.T) {
	play(t, 5, func(s *script) {
		s.transfer(meta.SystemShard, n2)
		s.isolate(n5, everything)
		reply := s.ask(readRequest(&api.Read{Keys: [][]byte{[]byte("k")}, Revision: int64(epoch.Add(time.Hour))}))[0]
		s.expect(reply.Refusal.GetReason() == api.Refusal_BUSY, "a wait for a revision that may be n5's, not %v", reply)
	})
}

func (s *script) expectRefusal(p *pending, kind error, cause string) {
	err := s.end(p)
	s.expect(errors.Is(err, kind) && strings.Contains(err.Error(), cause), "%q and %q from %v", kind, cause, p.what)
}

func TestStoryImpossibleOrdersNameTheirCauseAndChangeNothing(t *testing.T) {
	play(t, 5, func(s *script) {
		before := s.descriptor(first)
		transfer := func(to meta.NodeID) *pending {
			return s.beginOrder(s.user, &router.Call{Op: &router.TransferOp{Shard: before, To: to}}, "TRANSFER to %v", to)
		}
		s.expectRefusal(s.beginMove(first, n2, n3), router.ErrUnavailable, "n3 already has a replica")
		s.expectRefusal(s.beginMove(first, n4, n5), router.ErrUnavailable, "n4 has no replica")
		s.expectRefusal(s.beginMove(first, n2, n6), router.ErrUnavailable, "there is no node n6")
		s.expectRefusal(transfer(n4), router.ErrUnavailable, "n4 has no voting replica")
		s.hold(n1, n2, raftOf(first, raft.TakeOver))
		s.expectRefusal(transfer(n2), router.ErrUnavailable, "n2 did not take shard 2 over")
		s.crash(n3)
		s.advance(2 * failureTimeout)
		s.expectRefusal(transfer(n3), router.ErrUnavailable, "n3 is down")
		s.expect(s.descriptor(first).Generation == before.Generation && s.leader(first) == n1, "the shard as it was")
	})
}

func TestStoryAMalformedClusterRecordIsAdoptedByNoNode(t *testing.T) {
	play(t, 4, func(s *script) {
		s.operator.patient = true
		good := s.cluster.record
		edit := func(change func(*wire.Cluster)) {
			p := &pending{what: &task{"an edit of the cluster record"}}
			s.operator.editRecord(s.user, change, func(_ *wire.Cluster, err error) { p.finish(err) })
			s.await(p)
		}
		edit(func(record *wire.Cluster) { record.Settings.FailureTimeoutMs = 0 })
		s.throughout(failureTimeout, "the nodes keep the last good record", func() bool { return s.cluster.record == good })
		s.put("k", "v")
		edit(func(record *wire.Cluster) { record.Settings = good.Settings })
		s.until("they take the next good one", func() bool { return s.cluster.record != good })
	})
}
