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
