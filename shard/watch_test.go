package shard

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// catchUp overwrites some keys, and counts the jobs that a watcher then needs to get all the changes.
func (r *rig) catchUp(keys, changes int, limits PollLimits) (jobs int) {
	m, random, after := r.shards[0], rand.New(rand.NewPCG(1, 0)), int64(r.now)
	revisions := make([]int64, changes)
	for i := range revisions {
		put := r.put(fmt.Sprintf("%016d", random.IntN(keys)), "value")
		revisions[i] = int64(r.sendTo(m, put.Sequence, put)[0].revision)
	}
	limits.Now, limits.HasTurn = r.now, true
	for reading := (&Reading{}); len(revisions) > 0; jobs++ {
		answer, err := m.Poll(&api.Poll{Spans: []*api.Span{meta.Range{}.Proto()}, After: after}, reading, limits)
		m.ReleaseFiles()
		if errors.Is(err, ErrUnfinished) {
			continue
		} else if err != nil {
			r.Fatal(err)
		}
		for _, event := range answer.Events {
			if event.Revision != revisions[0] {
				r.Fatalf("got revision %d, want %d", event.Revision, revisions[0])
			}
			revisions = revisions[1:]
		}
		after, reading = answer.ResolvedTimestamp, &Reading{}
	}
	return jobs
}

func TestCatchingUpOnOverwritesCostsWorkInProportionToThem(t *testing.T) {
	limits := PollLimits{Bytes: 1 << 20, Room: 10_000, Steps: 32}
	short, long := newRig(t).catchUp(100, 1000, limits), newRig(t).catchUp(100, 10_000, limits)
	if long > 25*short {
		t.Errorf("a gap took %d jobs, and one ten times as long %d", short, long)
	}
}

func (r *rig) poll(after meta.Revision, bytes uint32) (*api.Changes, *Reading) {
	r.Helper()
	request := &api.Poll{Spans: []*api.Span{meta.Range{}.Proto()}, After: int64(after), Bytes: bytes}
	reading := &Reading{WaitExpired: true}
	answer, err := r.shards[0].Poll(request, reading, PollLimits{Now: r.now, Bytes: 1 << 20, Room: 1 << 20, Steps: 100})
	r.shards[0].ReleaseFiles()
	if err != nil {
		r.Fatal(err)
	}
	return answer, reading
}

func TestARevisionThatIsTooLargeForItsPollIsOnlyAnnounced(t *testing.T) {
	for _, listed := range []bool{false, true} {
		r := newRig(t)
		before := r.expect(r.put("a", "v"), api.Outcome_OK).revision
		if listed {
			r.poll(before, 0)
		}
		large := r.expect(r.put("k", string(make([]byte, 5000))), api.Outcome_OK).revision
		answer, reading := r.poll(before, 1000)
		if len(answer.Events) != 0 || meta.Revision(answer.ResolvedTimestamp) != large-1 || reading.Exhausted {
			t.Fatalf("a small poll got %d events through %d, for a value at %d", len(answer.Events), answer.ResolvedTimestamp, large)
		}
		if answer, _ = r.poll(large-1, answer.NextBytes); len(answer.Events) != 1 || answer.NextBytes != 0 {
			t.Errorf("a poll of the announced size got %d events, and is told to ask for %d bytes", len(answer.Events), answer.NextBytes)
		}
	}
}

func TestAPollHasNotExhaustedAShardWithALock(t *testing.T) {
	r := newRig(t)
	if _, reading := r.poll(r.expect(r.put("a", "v"), api.Outcome_OK).revision, 0); !reading.Exhausted {
		t.Error("a poll from the last write has not exhausted the shard")
	}
	r.expect(r.step(api.Write_PREPARE, attemptOf('a', int64(r.now)), putting("k")), api.Outcome_OK)
	if _, reading := r.poll(r.shards[0].state.Revision, 0); reading.Exhausted {
		t.Error("a poll has exhausted a shard in which a transaction may yet commit")
	}
}
