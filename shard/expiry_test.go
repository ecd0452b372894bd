package shard

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// sweep wants one short look to give one removal.
func (r *rig) sweep() *api.Write {
	r.Helper()
	apply(r.shards[0], &wire.Command{Stamp: r.stamp()})
	removals, _ := r.shards[0].Expired(Sweep{Now: meta.Time(r.now), Through: meta.Time(r.now), Steps: 10, Bytes: 100})
	r.shards[0].ReleaseFiles()
	if len(removals) != 1 {
		r.Fatalf("the sweep gave %v", removals)
	}
	// The rig sends requests, and Logged lets this one through, as it does not validate.
	return r.number(&api.Write{Kind: api.Write_Kind(removals[0].Kind), Key: removals[0].Key, Delta: removals[0].Operand})
}

func TestRemovalSparesAKeyRenewedSinceTheSweep(t *testing.T) {
	r := newRig(t)
	r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("v"), Ttl: 100}), api.Outcome_OK)
	r.now += 200
	stale := r.sweep()
	r.expect(r.number(&api.Write{Kind: api.Write_RENEW, Key: []byte("k")}), api.Outcome_OK)

	r.now += 200 // The leader was paused, and owes the holder its grace.
	r.send(stale)
	r.expectValue("k", "v")

	r.send(r.sweep())
	if got := r.get("k"); got.Outcome != api.Outcome_NOT_FOUND {
		t.Fatalf("the key is still there: %v", got)
	}
}

func TestACounterExpiresThoughItIsAddedToAllTheTime(t *testing.T) {
	r := newRig(t)
	r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("0"), Ttl: 100}), api.Outcome_OK)
	for range 200 {
		r.expect(r.add("k", 1), api.Outcome_OK)
	}
	removal := r.sweep()
	r.expect(r.add("k", 1), api.Outcome_OK)
	r.send(removal)
	if got := r.get("k"); got.Outcome != api.Outcome_NOT_FOUND {
		t.Fatalf("the key is still there: %v", got)
	}
}

func TestRemovalSparesAKeyPutSinceTheSweep(t *testing.T) {
	for _, ttl := range []int64{0, 100} {
		r := newRig(t)
		r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("old"), Ttl: 100}), api.Outcome_OK)
		r.now += 200
		stale := r.sweep()
		r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("new"), Ttl: ttl}), api.Outcome_OK)
		r.send(stale)
		r.expectValue("k", "new")
	}
}

func TestAKeyIsNotDueUntilACommandFromAfterItsTimeHasCommitted(t *testing.T) {
	r := newRig(t)
	r.expect(r.number(&api.Write{Key: []byte("k"), Ttl: 100}), api.Outcome_OK)
	r.now += 200
	if removals, _ := r.shards[0].Expired(Sweep{Now: meta.Time(r.now), Through: meta.Time(r.now), Steps: 10, Bytes: 100}); len(removals) > 0 {
		t.Errorf("the shard may have been out since the put, and the sweep gave %v", removals)
	}
	r.sweep()
}
