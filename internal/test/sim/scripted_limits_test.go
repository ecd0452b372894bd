package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/router"
)

// These stories reach the bounds that are constants, which no seed can shrink.

func TestStoryMorePinsThanANodeKeepsStillHoldAndStillLapse(t *testing.T) {
	play(t, 3, func(s *script) {
		old := s.put("k", "old")
		pin := func(revision meta.Revision) {
			s.ask(&api.Request{Op: &api.Request_Pin{Pin: &api.GCPin{Revision: int64(revision)}}})
		}
		newer := s.put("k", "new")
		for range 1030 {
			pin(newer)
		}
		pin(old)
		read := func() *api.Reply {
			return s.ask(readRequest(&api.Read{Keys: [][]byte{[]byte("k")}, Revision: int64(old)}))[0]
		}
		s.advance(pinLife - time.Second)
		reply := read()
		s.expect(len(reply.Results) == 1 && string(reply.Results[0].Value) == "old", "the pinned value, not %v", reply)
		s.advance(pinLife + 3*time.Second)
		s.expect(read().Refusal.GetReason() == api.Refusal_COMPACTED, "the history has moved on")
	}, func(s *scenario) { s.Settings.History = pinnableHistory })
}

func TestStoryAWatchThatIsNotReadHoldsUpNoOtherAndMissesNothing(t *testing.T) {
	play(t, 3, func(s *script) {
		c, after := s.clientOf(n1), s.put("before", "v")
		slow, quick := s.follow(c, after), s.follow(c, after)
		s.advance(time.Second) // The two come to share their polls.
		slow.stalled = true
		var keys []string
		for i := range 8 {
			keys = append(keys, fmt.Sprint("k", i))
			s.put(keys[i], strings.Repeat(".", meta.BatchBytes/3))
		}
		s.expectEvents(quick, keys...)
		slow.take()
		s.expect(len(slow.keys()) < len(keys), "a bound on what waited for the slow one")
		s.advance(failureTimeout)
		slow.stalled = false
		slow.take()
		s.expectEvents(slow, keys...)
	})
}

func TestStoryAHotShardIsSplitByLoadAndAHotKeyIsNamed(t *testing.T) {
	play(t, 3, func(s *script) {
		s.workload.mix.Keys = []string{"a", "a", "a", "b", "y", "z", "z", "z"}
		s.workload.flood(s.user)
		s.until("the leader names a hot key", func() bool {
			hottest := string(s.node(s.leader(first)).process.node.Shard(first).HottestKey)
			return hottest == "a" || hottest == "z"
		})
		s.until("the load is in two shards", func() bool { return s.shardOf("z") != first })
		s.schedule.stopped = true
	}, func(s *scenario) { s.Settings.Balance = true })
}

func TestStoryRetryRecordsOfManyClientsAreAllSweptInTime(t *testing.T) {
	const retention = 5 * time.Second
	play(t, 3, func(s *script) {
		records := func() (count int) {
			for range stored(s.node(n1).disk, recordSpan(s.replica(n1, first).Address, sessionTag)) {
				count++
			}
			return count
		}
		const clients = 300
		var last *pending
		for i := range clients {
			last = s.beginCall(s.user, fmt.Sprint("k", i), &router.Change{Value: []byte("v"), RequestID: fmt.Sprint(i)})
		}
		s.await(last)
		s.untilQuiesced(first, n1)
		s.until("each has its record", func() bool { return records() == clients })
		s.advance(2 * retention)
		for _, value := range []string{"1", "2", "3"} {
			s.advance(failureTimeout)
			s.put("later", value)
		}
		s.until("only the last client's is left", func() bool { return records() == 1 })
	}, func(s *scenario) { s.Limits.Retention = retention })
}

func TestStoryATurnGivesOutOnlySoManyRoutesAndAClientStillFindsThemAll(t *testing.T) {
	play(t, 3, func(s *script) {
		var keys []string
		for i := range 40 {
			keys = append(keys, fmt.Sprintf("%02d%s", i, strings.Repeat(".", meta.MaxKeyBytes-2)))
		}
		s.await(s.beginOrder(s.user, &router.Call{Op: &router.SplitOp{Keys: keys}}, "SPLIT at %d long keys", len(keys)))
		var questions []*api.Request
		for range 30 {
			questions = append(questions, &api.Request{Op: &api.Request_Locate{Locate: &api.Locate{Limit: 100}}})
		}
		replies := s.ask(questions...)
		s.expect(len(replies[0].Routes) == len(keys)+1 && len(replies[len(replies)-1].Routes) == 0, "all routes in the first reply, and none in the last")
		s.await(s.beginScan(s.clientOf(n1, n2, n3)))
	})
}

func TestStoryEntriesLargerThanTheBoundOnUnappliedBytesWaitForNoHeartbeat(t *testing.T) {
	play(t, 3, func(s *script) {
		began := s.now
		for range 10 {
			s.put("k", "v")
		}
		s.expect(s.now-began < failureTimeout/2, "ten writes within four ticks, not %v", s.now-began)
	}, func(s *scenario) { s.Limits.UnappliedBytes, s.Limits.EntryBytes = 1, 1 })
}
