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
	"github.com/shardd/shardd/internal/test/expect"
)

// diff follows pages of changed keys from shard to shard.
func (r *rig) diff(diff *api.Diff, through meta.Revision, pageBytes int) (all []*api.KeyDiff, err error) {
	request := &api.ScanPage{Revision: int64(through), Diff: diff}
	for more := true; more; {
		m := r.shardOf(string(request.Start))
		page, err := m.Scan(request, &Reading{}, pageBytes)
		m.ReleaseFiles()
		if err != nil {
			return nil, err
		}
		all, more, request.Start = append(all, page.Diffs...), page.More, page.Resume
	}
	return all, nil
}

func TestADiffListsTheKeysThatDifferBetweenAnyTwoRevisions(t *testing.T) {
	eachSeed(t, func(r *rig, random *rand.Rand) {
		// Each put has a value of its own, so a key was written in between exactly if its values differ.
		var revisions []meta.Revision
		var states []map[string]string
		model := map[string]string{}
		for step := range 60 {
			key := someKey(random)
			write := r.remove(key)
			delete(model, key)
			if random.IntN(3) > 0 {
				model[key] = fmt.Sprint(step)
				write = r.put(key, model[key])
			}
			revisions, states = append(revisions, r.expect(write, api.Outcome_OK).revision), append(states, maps.Clone(model))
			r.reshuffle(random, someKey(random))

			to := random.IntN(len(states))
			from := random.IntN(to + 1)
			var want, got []string
			for letter := 'a'; letter <= 'z'; letter++ {
				if key := string(letter); states[from][key] != states[to][key] {
					want = append(want, key+":"+states[from][key]+">"+states[to][key])
				}
			}
			diffs, err := r.diff(&api.Diff{Since: int64(revisions[from]), Before: true}, revisions[to], 1+random.IntN(300))
			expect.NoError(r, err)
			for _, d := range diffs {
				got = append(got, fmt.Sprintf("%s:%s>%s", d.Key, d.Before.GetValue(), d.After.GetValue()))
			}
			if !slices.Equal(got, want) {
				r.Fatalf("from step %d to %d the diff is %q, want %q", from, to, got, want)
			}
		}
	})
}

func TestADiffFindsRenewalsAndEndsAtASeal(t *testing.T) {
	r := newRig(t)
	lease := r.put("lease", "held")
	lease.Ttl = time.Hour.Microseconds()
	r.expect(lease, api.Outcome_OK)
	untouched := r.put("untouched", "held")
	untouched.Ttl = lease.Ttl
	r.expect(untouched, api.Outcome_OK)
	since := r.expect(r.put("plain", "1"), api.Outcome_OK).revision
	renewal := r.number(&api.Write{Kind: api.Write_RENEW, Key: lease.Key, Ttl: 2 * lease.Ttl})
	r.expect(renewal, api.Outcome_OK)
	r.reopen()

	diffs, err := r.diff(&api.Diff{Since: int64(since), Renewals: true}, r.now, 1000)
	if err != nil || len(diffs) != 1 || diffs[0].After.Expires != r.get("lease").Expires || diffs[0].After.Ttl != renewal.Ttl {
		t.Errorf("with renewals the diff is %v, %v", diffs, err)
	}
	if diffs, err := r.diff(&api.Diff{Since: int64(since)}, r.now, 1000); err != nil || len(diffs) != 0 {
		t.Errorf("without renewals the diff is %v, %v", diffs, err)
	}
	sealed := r.seal("a")
	if _, err := r.diff(&api.Diff{Since: int64(since)}, sealed, 1000); !errors.Is(err, ErrCompacted) {
		t.Errorf("a diff across a seal got %v", err)
	}
}
