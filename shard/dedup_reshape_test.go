package shard

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func TestASplitCopiesOnlyTheAwaitedResultsHoweverFarApartClientsWrote(t *testing.T) {
	for _, size := range []int{30, 300} {
		r := newRig(t)
		var keys []string
		for client := range size {
			session := binary.BigEndian.AppendUint64(make([]byte, 8), uint64(client))
			ends := []*api.Write{r.put("k/0000/first", ""), r.put("l", "")}
			batch := Logged([]*api.Writes{{Session: session, LowestAwaited: 1, Writes: ends}})
			apply(r.shards[0], &wire.Command{Revision: int64(r.now + 1), Stamp: r.stamp(), Writes: batch})
			r.now += 2
			keys = append(keys, fmt.Sprintf("k/%04d", client))
		}
		r.split(keys...)
		copies := 0
		for _, child := range r.shards[1:] {
			copies += r.sessions(child)
		}
		if copies != 2*size {
			t.Errorf("%d clients that wrote two keys each left %d sessions in %d children", size, copies, size)
		}
	}
}

func TestALateCopyOfAWriteIsNotAppliedAfterASplitAndAMerge(t *testing.T) {
	r := newRig(t)
	done, next := r.add("n", 1), r.put("a", "")
	r.send(done)
	r.sendTo(r.shards[0], next.Sequence, next)
	r.split("m")
	if r.sessions(r.shards[1]) != 0 {
		t.Fatal("the child got a session whose client awaits nothing there")
	}
	if got := r.sendTo(r.shards[0], 1, done)[0]; got.outcome != api.Outcome_ELSEWHERE {
		t.Fatalf("the shard that the copy was sent to gave %v", got.outcome)
	}
	r.merge(1)
	r.expect(done, api.Outcome_FORGOTTEN)
	r.expectValue("n", "1")
}

// A coordinator's DECIDE follows the primary key, so it is the one write that can reach a shard which its client never knew.
func TestALateDecisionIsRefusedInTheChildOfASplit(t *testing.T) {
	r := newRig(t)
	whole := r.number(&api.Write{Key: []byte("n")})
	decide := func(id byte) *api.Write {
		origin := &api.Origin{
			Session: []byte("a sixteen byte i"), LowestAwaited: 1, Shard: uint64(meta.FirstShard),
			Write: &api.OriginWrite{Sequence: whole.Sequence, FirstSentUptime: whole.FirstSentUptime, Key: whole.Key},
		}
		return r.number(&api.Write{
			Kind: api.Write_DECIDE, Key: whole.Key,
			Transaction: &api.Transaction{Then: []*api.Write{{Kind: api.Write_ADD, Key: whole.Key, Delta: 1}}},
			Attempt:     &api.Attempt{Id: append(make([]byte, 15), id), PrimaryKey: whole.Key, Deadline: int64(r.now + 1000), Origin: origin},
		})
	}
	r.expect(decide(1), api.Outcome_OK)
	later := Logged([]*api.Writes{{Session: []byte("a sixteen byte i"), LowestAwaited: r.sequence + 1, Writes: []*api.Write{r.put("a", "")}}})
	apply(r.shards[0], &wire.Command{Revision: int64(r.now + 1), Stamp: r.stamp(), Writes: later})
	r.now++
	r.split("m")
	r.expect(decide(2), api.Outcome_LATE)
	r.expectValue("n", "1")
}

func TestDedupRecordsOfFormat1FollowTheirKeysThroughASplit(t *testing.T) {
	r := newRig(t)
	r.format1 = true
	r.shards[0].state.Version = 0
	write := r.add("n", 1)
	first := r.send(write)
	if records := r.shards[0].data.Session(meta.SessionID{}).Records; records[0].Keys != nil {
		t.Fatal("an entry of format 1 left keys in its dedup record, which replicas that applied it earlier lack")
	}
	r.split("m", "t")
	if again := r.send(write); again != first {
		t.Errorf("the write gave %+v, and when resent %+v", first, again)
	}
}
