package shard

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// follow polls as a router does until it has had all, and checks the size of each answer.
func (r *rig) follow(request *api.Poll, limits PollLimits) (events []*api.Event, jobs int) {
	r.Helper()
	m, least := r.shards[0], request.Bytes
	limits.Now, limits.HasTurn = r.now, true
	for reading := (&Reading{}); request.After < int64(m.state.Revision); jobs++ {
		reading.WaitExpired = true
		answer, err := m.Poll(request, reading, limits)
		m.ReleaseFiles()
		if errors.Is(err, ErrUnfinished) {
			continue
		} else if err != nil || jobs > 100_000 {
			r.Fatalf("job %d after revision %d: %v", jobs, request.After, err)
		}
		size := 0
		for _, event := range answer.Events {
			size += event.SizeVT()
		}
		if size > int(request.Bytes) || request.TakesParts && len(answer.Events) > 1 && size > limits.Bytes {
			r.Fatalf("a poll for %d bytes got %d, in %d events", request.Bytes, size, len(answer.Events))
		}
		if len(answer.Resume) > 0 && (!request.TakesParts || answer.NextBytes == 0) {
			r.Fatalf("%v got a part that ends at %q, and is told to ask for %d bytes", request, answer.Resume, answer.NextBytes)
		}
		events = append(events, answer.Events...)
		request.After, request.Resume, request.Bytes = answer.ResolvedTimestamp, answer.Resume, max(least, answer.NextBytes)
		reading = &Reading{}
	}
	return events, jobs
}

// transact commits some operations, which ascend, at one revision.
func (r *rig) transact(ops []*api.Write) {
	r.expect(r.number(&api.Write{Kind: api.Write_TRANSACT, Key: ops[0].Key, Transaction: &api.Transaction{Then: ops}}), api.Outcome_OK)
}

func TestPollsGiveEachChangeOnceWithWhatItReplacedHoweverTheyAreCut(t *testing.T) {
	eachSeed(t, func(r *rig, random *rand.Rand) {
		start := r.expect(r.put("first", "v"), api.Outcome_OK).revision
		if random.IntN(2) == 0 {
			r.poll(start, 0) // From now on the changes are listed in memory.
		}
		var want []string
		values, watched := map[string]string{}, []meta.Range{{Start: "010", End: "100"}, {Start: "120", End: "999"}}
		for round := range 12 {
			ops := []*api.Write{{Key: []byte("0"), Value: []byte("unwatched")}}
			for i, share := 0, 1+random.IntN(2)*50; i < 200; i++ {
				key, value := fmt.Sprintf("%03d", i), fmt.Sprint(round)+strings.Repeat("v", random.IntN(300))
				if random.IntN(share) != 0 {
					continue
				}
				op := &api.Write{Key: []byte(key), Value: []byte(value)}
				if values[key] != "" && random.IntN(3) == 0 {
					op, value = &api.Write{Kind: api.Write_DELETE, Key: []byte(key)}, ""
				}
				ops = append(ops, op)
				if meta.AnyContains(watched, key) {
					want = append(want, fmt.Sprint(r.now+1, key, values[key], ">", value))
				}
				values[key] = value
			}
			r.transact(ops)
		}
		for _, parts := range []bool{true, false} {
			request := &api.Poll{Spans: meta.Spans(watched), After: int64(start), Bytes: 100 << random.IntN(8), TakesParts: parts, Previous: true}
			events, _ := r.follow(request, PollLimits{Bytes: 1 << random.IntN(16), Room: 1 << random.IntN(22), Steps: 1 + random.IntN(100)})
			var got []string
			for _, e := range events {
				got = append(got, fmt.Sprint(meta.Revision(e.Revision), string(e.Key), string(e.Previous.GetValue()), ">", string(e.Value)))
			}
			if !slices.Equal(got, want) {
				r.Fatalf("with parts %v, the polls gave %d events that differ from the %d changes", parts, len(got), len(want))
			}
		}
	})
}

func TestALargeRevisionCostsWorkInProportionToItAndLittleMemory(t *testing.T) {
	limits := PollLimits{Bytes: 2000, Room: 10_000, Steps: 50}
	jobsFor := func(keys int) int {
		r := newRig(t)
		start := r.expect(r.put("first", "v"), api.Outcome_OK).revision
		ops := make([]*api.Write, keys)
		for i := range ops {
			ops[i] = &api.Write{Key: fmt.Appendf(nil, "%06d", i)}
		}
		r.transact(ops)
		events, jobs := r.follow(&api.Poll{Spans: []*api.Span{{}}, After: int64(start), Bytes: 2000, TakesParts: true}, limits)
		if len(events) != keys {
			t.Fatalf("got %d events of %d", len(events), keys)
		}
		b := newBacklog([]meta.Range{{}}, bookmarkAfter(start), r.now, true)
		for r.shards[0].walk(&Reading{}, b, limits) == nil {
			if b.bytes > limits.Room {
				t.Fatalf("a backlog holds %d bytes", b.bytes)
			}
		}
		return jobs
	}
	if short, long := jobsFor(1000), jobsFor(10_000); long > 12*short {
		t.Errorf("a revision took %d jobs, and one ten times as large %d", short, long)
	}
}

func TestRecentChangesAgeByTheTimeAndNotByTheirRevisions(t *testing.T) {
	r := newRig(t)
	m, now := r.shards[0], meta.Revision(1_800_000_000_000_000)
	start := r.expect(r.put("first", "v"), api.Outcome_OK).revision
	listedAt := func(now meta.Revision) bool {
		request := &api.Poll{Spans: []*api.Span{{}}, After: int64(m.state.Revision)}
		if _, err := m.Poll(request, &Reading{WaitExpired: true}, PollLimits{Now: now, Room: 1 << 20}); err != nil {
			t.Fatal(err)
		}
		return m.recent.from <= start
	}
	listedAt(now)
	for range 2 * runLength {
		r.expect(r.put("k", "v"), api.Outcome_OK)
	}
	if young, old := listedAt(now.Add(recentAge/2)), listedAt(now.Add(2*recentAge)); !young || old {
		t.Errorf("listed when young: %v; when old: %v", young, old)
	}
}
