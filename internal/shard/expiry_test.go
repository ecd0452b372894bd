package shard

import (
	"testing"

	"github.com/shardd/shardd/api"
)

func TestRemovalSparesAKeyRenewedSinceTheSweep(t *testing.T) {
	r := newRig(t)
	sweep := func() *api.Write {
		removals, _ := r.shards[0].Expired(Sweep{Through: r.now, Steps: 10, Bytes: 100})
		if r.shards[0].Rest(); len(removals) != 1 {
			t.Fatalf("the sweep gave %v", removals)
		}
		return r.number(removals[0])
	}
	r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("v"), Ttl: 100}), api.Outcome_OK)
	r.now += 200
	stale := sweep()
	r.expect(r.number(&api.Write{Kind: api.Write_RENEW, Key: []byte("k")}), api.Outcome_OK)

	r.now += 200 // The leader was paused, and owes the holder its grace.
	r.send(stale)
	r.expectValue("k", "v")

	r.send(sweep())
	if got := r.get("k"); got.Outcome != api.Outcome_NOT_FOUND {
		t.Fatalf("the key is still there: %v", got)
	}
}
