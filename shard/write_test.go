package shard

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func TestConditions(t *testing.T) {
	r := newRig(t)
	r.expect(onlyAt(5, r.put("a", "no")), api.Outcome_CONDITION_FAILED)
	first := r.expect(onlyAt(0, r.put("a", "1")), api.Outcome_OK).revision
	for _, write := range []*api.Write{onlyAt(0, r.put("a", "no")), onlyAt(first-1, r.remove("a")), onlyAt(first+1, r.add("a", 1))} {
		if got := r.expect(write, api.Outcome_CONDITION_FAILED).revision; got != first {
			t.Errorf("%v says that the key is at revision %d, want %d", write, got, first)
		}
	}
	r.expectValue("a", "1")
	deleted := r.expect(onlyAt(first, r.remove("a")), api.Outcome_OK).revision
	if got := r.expect(onlyAt(deleted, r.put("a", "no")), api.Outcome_CONDITION_FAILED).revision; got != 0 {
		t.Errorf("a deleted key is at revision %d, want 0", got)
	}
	r.expect(r.remove("a"), api.Outcome_OK)
	r.expect(onlyAt(0, r.put("a", "")), api.Outcome_OK)
	r.expectValue("a", "")
}

func TestAdd(t *testing.T) {
	for _, c := range []struct {
		before  string
		delta   int64
		outcome api.Outcome
		after   string
	}{
		{"41", 1, api.Outcome_OK, "42"},
		{" 7\r\n", -9, api.Outcome_OK, "-2"},
		{"5", 0, api.Outcome_OK, "5"},
		{"0", math.MinInt64, api.Outcome_OK, "-9223372036854775808"},
		{"1", math.MaxInt64, api.Outcome_OVERFLOW, "1"},
		{"-1", math.MinInt64, api.Outcome_OVERFLOW, "-1"},
		{"", 1, api.Outcome_NOT_A_NUMBER, ""},
		{"1.5", 1, api.Outcome_NOT_A_NUMBER, "1.5"},
	} {
		r := newRig(t)
		r.send(r.put("n", c.before))
		r.expect(r.add("n", c.delta), c.outcome)
		r.expectValue("n", c.after)
	}
}

func TestResendsGetTheirFirstResultThroughSplitsAndMerges(t *testing.T) {
	eachSeed(t, func(r *rig, random *rand.Rand) {
		var sent []*api.Write
		var results []result
		counts := make(map[string]int64)
		for range 100 {
			key := someKey(random)
			r.reshuffle(random, someKey(random))
			batch := []*api.Write{r.add(key, 1), onlyAt(1, r.remove(key)), r.put(key+"/", "x")}
			sent, results = append(sent, batch...), append(results, r.sendTo(r.shardOf(key), 1, batch...)...)
			counts[key]++
			if results[len(results)-3].count != counts[key] {
				r.Fatalf("after %d additions %q counts %d", counts[key], key, results[len(results)-3].count)
			}
			if i := random.IntN(len(sent)); r.send(sent[i]) != results[i] {
				r.Fatalf("%v gave %+v, and when resent %+v", sent[i], results[i], r.send(sent[i]))
			}
		}
	})
}

func TestAWriteBelowTheLowestAwaitedIsNeverApplied(t *testing.T) {
	r := newRig(t)
	done, abandoned, next := r.add("n", 1), r.add("n", 10), r.add("n", 100)
	r.send(done)
	r.sendTo(r.shards[0], next.Sequence, next)
	r.expect(done, api.Outcome_FORGOTTEN)
	r.expect(abandoned, api.Outcome_FORGOTTEN)
	r.expectValue("n", "101")
}

func (r *rig) sessions(m *Machine) int {
	m.Flush(m.state.Applied, true)
	return len(slices.Collect(m.data.FlushedSessions(meta.SessionID{})))
}

func TestTheDedupThresholdEndsDedupRecords(t *testing.T) {
	r := newRig(t)
	write := r.add("n", 1)
	r.send(write)
	r.dedupThreshold = meta.Revision(write.FirstSentUptime)
	r.expect(write, api.Outcome_OK)
	if r.sessions(r.shards[0]) != 1 {
		t.Fatal("a record first sent at the dedup threshold was swept")
	}
	r.now = r.now.Add(2 * sweepEvery)
	r.dedupThreshold = r.now
	r.expect(write, api.Outcome_FORGOTTEN)
	if r.sessions(r.shards[0]) != 0 {
		t.Fatal("a record first sent below the dedup threshold was kept")
	}
	r.dedupThreshold = 0
	r.expect(write, api.Outcome_FORGOTTEN)
	r.expectValue("n", "1")
}

func TestAMergeTakesTheHigherDedupThreshold(t *testing.T) {
	r := newRig(t)
	r.split("m")
	write := r.add("n", 1)
	r.send(write)
	r.now++
	r.dedupThreshold = r.now
	r.expect(write, api.Outcome_FORGOTTEN)
	r.dedupThreshold = 0
	r.merge(1)
	r.expect(write, api.Outcome_FORGOTTEN)
}

func TestSplitsAndMergesDoNotMultiplyDedupRecords(t *testing.T) {
	r := newRig(t)
	r.send(r.put("a", ""))
	r.send(r.put("z", ""))
	for range 5 {
		r.split("m")
		r.merge(1)
	}
	if record := r.shards[0].data.Session(meta.SessionID{}); len(record.Records) != 2 {
		t.Errorf("two batches have %d dedup records", len(record.Records))
	}
}

func TestARefusalIsNotRecorded(t *testing.T) {
	r := newRig(t)
	r.split("m")
	write := r.add("n", 1)
	r.freeze(1)
	for _, m := range r.shards {
		if got := r.sendTo(m, 1, write)[0]; got.outcome != api.Outcome_ELSEWHERE {
			t.Fatalf("%+v answered %v", m.state.Descriptor, got.outcome)
		}
	}
	if got := r.get("n").Outcome; got != api.Outcome_ELSEWHERE {
		t.Fatalf("a frozen shard answered a get with %v", got)
	}
	r.merge(1)
	r.expect(write, api.Outcome_OK)
	r.expectValue("n", "1")
}

func TestAWriteRepeatedInOneBatchAppliesOnce(t *testing.T) {
	r := newRig(t)
	write := r.add("n", 1)
	if results := r.sendTo(r.shards[0], 1, write, write); results[0] != results[1] {
		t.Errorf("one write has the results %+v", results)
	}
	r.expectValue("n", "1")
}

func TestAnUnknownCommandIsNotApplied(t *testing.T) {
	r := newRig(t)
	m := r.shards[0]
	before := m.State().Applied
	writes := &api.Writes{Writes: []*api.Write{r.put("a", "v"), {Kind: 99, Key: []byte("b")}}}
	effect := apply(m, &wire.Command{Revision: int64(r.now), Writes: Logged([]*api.Writes{writes})})
	if effect.Unknown == nil || m.State().Applied != before || r.get("a").Outcome != api.Outcome_NOT_FOUND {
		t.Errorf("applying gave %+v, and reached %+v", effect, m.State().Applied)
	}
}

func TestAnEntryOfFormatOneIsAppliedDespiteAnUnknownField(t *testing.T) {
	r := newRig(t)
	m := r.shards[0]
	m.state.Version = 0
	put := &wire.Write{Key: []byte("a"), Value: []byte("v")}
	put.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	apply(m, &wire.Command{Revision: int64(r.now), Writes: []*wire.Writes{{Writes: []*wire.Write{put}}}})
	r.expectValue("a", "v")
}
