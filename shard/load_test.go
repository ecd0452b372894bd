package shard

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

func rowsOf(value string, keys ...string) (rows meta.Rows) {
	for _, key := range keys {
		rows = rows.Append(meta.Row{Key: []byte(key), Value: []byte(value)})
	}
	return rows
}

func (r *rig) load(rows meta.Rows, sealed meta.Revision) *api.Write {
	first, _ := rows.First()
	return r.number(&api.Write{Kind: api.Write_LOAD, Key: first.Key, Value: rows, Bulk: &api.Bulk{UnlessSealedAfter: int64(sealed)}})
}

func (r *rig) seal(key string) meta.Revision {
	return r.expect(r.number(&api.Write{Kind: api.Write_SEAL, Key: []byte(key)}), api.Outcome_OK).revision
}

// dump follows packed pages from shard to shard.
func (r *rig) dump(pageBytes int) (all meta.Rows) {
	request := &api.ScanPage{Revision: int64(r.now), Packed: true}
	for more := true; more; {
		page, err := r.shardOf(string(request.Start)).Scan(request, &Reading{}, pageBytes)
		if err != nil {
			r.Fatal(err)
		}
		all, more, request.Start = append(all, page.Packed...), page.More, page.Resume
	}
	return all
}

func TestLoadsApplyOnceThroughSplitsAndMerges(t *testing.T) {
	eachSeed(t, func(r *rig, random *rand.Rand) {
		model := map[string]string{}
		for step := range 100 {
			value, keys := fmt.Sprint(step), []string{someKey(random), someKey(random), someKey(random), someKey(random)}
			slices.Sort(keys)
			keys = slices.Compact(keys)
			for _, key := range keys {
				model[key] = value
			}
			for rows := rowsOf(value, keys...); len(rows) > 0; {
				write := r.load(rows, 0)
				done := r.expect(write, api.Outcome_OK)
				// A resend after a later write, and after the shards have changed, must neither undo that nor go further.
				r.expect(r.put(string(write.Key), "later"), api.Outcome_OK)
				model[string(write.Key)] = "later"
				r.reshuffle(random, someKey(random))
				if again := r.send(write); again != done {
					r.Fatalf("the resend gave %+v, and the first sending %+v", again, done)
				}
				rows = rows[done.count:]
			}
			var want meta.Rows
			for _, key := range slices.Sorted(maps.Keys(model)) {
				r.expectValue(key, model[key])
				want = append(want, rowsOf(model[key], key)...)
			}
			if got := r.dump(1 + random.IntN(300)); !slices.Equal(got, want) {
				r.Fatalf("the dump is %q, want %q", got, want)
			}
		}
	})
}

func TestALoadStopsAtALock(t *testing.T) {
	r := newRig(t)
	attempt := &api.Attempt{Id: make([]byte, len(meta.AttemptID{})), PrimaryKey: []byte("z"), Deadline: int64(r.now.Add(time.Second))}
	part := &api.Transaction{Then: []*api.Write{{Key: []byte("b")}}}
	r.expect(r.number(&api.Write{Kind: api.Write_PREPARE, Key: []byte("b"), Attempt: attempt, Transaction: part}), api.Outcome_OK)
	rows := rowsOf("1", "a", "b", "c")
	rest := r.load(rows[r.expect(r.load(rows, 0), api.Outcome_OK).count:], 0)
	r.expect(rest, api.Outcome_LOCKED)
	if r.get("c").Outcome != api.Outcome_NOT_FOUND {
		t.Error("a row past the lock was stored")
	}
	attempt.Prepared = []*api.Span{meta.Only("b").Proto()}
	r.expect(r.number(&api.Write{Kind: api.Write_RESOLVE, Key: []byte("b"), Attempt: attempt}), api.Outcome_OK)
	r.expect(rest, api.Outcome_OK)
	for _, key := range []string{"a", "b", "c"} {
		r.expectValue(key, "1")
	}
}

func TestLoadedKeysKeepTheirExpiriesOrGetAGrace(t *testing.T) {
	const hour, second = time.Hour, time.Second
	for _, c := range []struct{ left, ttl, wantLeft, wantTTL time.Duration }{
		{hour, 2 * hour, hour, 2 * hour},
		{-hour, hour, MaxGrace, hour},
		{second, 5 * second, 5 * second, 5 * second},
		{-hour, time.Millisecond, minGrace, time.Millisecond},
		{hour, 0, hour, hour},
		{-hour, 0, minGrace, minGrace},
	} {
		r := newRig(t)
		r.now = r.now.Add(24 * hour)
		now := meta.Time(r.now + 1)
		r.expect(r.load(meta.Rows{}.Append(meta.Row{Key: []byte("a"), Expires: now.Add(c.left), TTL: c.ttl}), 0), api.Outcome_OK)
		due := now.Add(c.wantLeft)
		if row, _ := r.dump(100).First(); row.Expires != due || row.TTL != c.wantTTL {
			t.Errorf("%+v: it expires at %d with %v to live, want %d", c, row.Expires, row.TTL, due)
		}
		apply(r.shards[0], &wire.Command{Stamp: Stamp{Time: due}.Proto()})
		for through, want := range map[meta.Time]int{due - 1: 0, due: 1} {
			if removals, _ := r.shards[0].Expired(Sweep{Now: through, Through: through, Steps: 10, Bytes: 10}); len(removals) != want {
				t.Errorf("%+v: %d removals through %d, want %d", c, len(removals), through, want)
			}
		}
		r.shards[0].ReleaseFiles()
	}
}

func TestASealThatKeepsTheHistoryEndsOnlyEarlierLoads(t *testing.T) {
	r := newRig(t)
	began := r.seal("a")
	stored := r.expect(r.load(rowsOf("1", "a"), began), api.Outcome_OK).revision
	r.expect(r.number(&api.Write{Kind: api.Write_SEAL, Key: []byte("a"), Bulk: &api.Bulk{KeepHistory: true}}), api.Outcome_OK)
	r.expect(r.load(rowsOf("2", "a"), began), api.Outcome_CONDITION_FAILED)
	page, err := r.shards[0].Scan(&api.ScanPage{Revision: int64(stored)}, &Reading{}, 1<<10)
	if err != nil || len(page.Rows) != 1 {
		t.Errorf("a scan from before the seal got %v, %v", page, err)
	}
}

func TestASealEndsWatchesAndEarlierLoads(t *testing.T) {
	r := newRig(t)
	poll := func(after meta.Revision) (*api.Changes, error) {
		defer r.shards[0].ReleaseFiles()
		request := &api.Poll{Spans: []*api.Span{meta.Prefix("a").Proto()}, After: int64(after)}
		return r.shards[0].Poll(request, &Reading{WaitExpired: true}, PollLimits{Now: r.now, Bytes: 1 << 10, Room: 1 << 20, Steps: 100})
	}
	r.split("m")
	began := r.seal("a")
	if _, err := poll(began); err != nil {
		t.Fatal(err)
	}
	stored := r.expect(r.load(rowsOf("1", "a1", "a2"), began), api.Outcome_OK).revision
	if changes, err := poll(began); err != nil || len(changes.Events) != 2 {
		t.Errorf("a watch of the load got %v, %v", changes, err)
	}
	ended := r.seal("m")
	r.merge(1)
	r.split("m")
	r.reopen()
	if _, err := poll(stored); !errors.Is(err, ErrCompacted) {
		t.Errorf("a watch from before the seal got %v", err)
	}
	r.expect(r.load(rowsOf("2", "a1"), began), api.Outcome_CONDITION_FAILED)
	r.expect(r.load(rowsOf("2", "x"), began), api.Outcome_CONDITION_FAILED)
	r.expectValue("a1", "1")
	r.expect(r.load(rowsOf("3", "x"), ended), api.Outcome_OK)
}

func TestInAnEtcdClusterALoadKeepsOnlyTheRevisionsThatNobodyCanHaveReadPast(t *testing.T) {
	r := newRig(t)
	r.counted = true
	r.expect(r.put("a", "deleted before the seal"), api.Outcome_OK)
	r.expect(r.remove("a"), api.Outcome_OK)
	sealed := r.seal("a")
	r.expect(r.put("c", "written since"), api.Outcome_OK)
	fields := meta.EtcdFields{Created: 3, Puts: 2, Lease: 9}
	var rows meta.Rows
	for _, key := range []string{"a", "b", "c", "d"} {
		rows = rows.Append(meta.Row{Key: []byte(key), Revision: 7, EtcdFields: fields})
	}
	rest := rowsOf("", "e")
	first := r.expect(r.load(append(rows, rest...), sealed), api.Outcome_OK)
	if first.count != int64(len(rows)) {
		t.Fatalf("it stored %d bytes, want the %d before the second row that needs a revision", first.count, len(rows))
	}
	second := r.expect(r.load(rest, sealed), api.Outcome_OK)
	var want meta.Rows
	for row := range rows.All() {
		if string(row.Key) == "c" {
			row.Revision = first.revision
		}
		want = want.Append(row)
	}
	want = want.Append(meta.Row{Key: []byte("e"), Revision: second.revision, EtcdFields: meta.EtcdFields{Created: second.revision, Puts: 1}})
	r.reopen()
	if got := r.dump(1 << 20); !slices.Equal(got, want) {
		t.Errorf("it holds %q, want %q", got, want)
	}
}
