package shard

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
)

// sendWithID sends a write as the only one of a request id's session.
func (r *rig) sendWithID(write *api.Write, fingerprint uint64) *api.Result {
	write.Sequence = 1
	batch := &api.Writes{Session: make([]byte, len(meta.SessionID{})), LowestAwaited: 1, Writes: []*api.Write{write}, Fingerprint: fingerprint}
	r.now++
	return apply(r.shardOf(string(write.Key)), &wire.Command{Revision: int64(r.now), Writes: Logged([]*api.Writes{batch})}).Results[0][0]
}

func TestARequestIDKeepsItsFingerprintThroughSplitsMergesAndRestarts(t *testing.T) {
	r := newRig(t)
	r.sendWithID(r.add("k", 1), 1)
	for _, reshape := range []func(){func() {}, func() { r.split("c") }, r.reopen, func() { r.merge(1) }} {
		reshape()
		if other := r.sendWithID(r.add("k", 2), 2); other.Outcome != api.Outcome_REUSED {
			t.Fatalf("a different write got %v", other)
		}
		if again := r.sendWithID(r.add("k", 1), 1); again.Outcome != api.Outcome_OK || again.Sum != 1 {
			t.Fatalf("the same write got %v", again)
		}
	}
	r.expectValue("k", "1")
}

func TestADedupRecordOfFormat1AnswersAnyWriteWithItsID(t *testing.T) {
	r := newRig(t)
	r.sendWithID(r.add("k", 1), 0)
	for _, fingerprint := range []uint64{1, 2} {
		if again := r.sendWithID(r.add("k", 1), fingerprint); again.Outcome != api.Outcome_OK || again.Sum != 1 {
			t.Fatalf("with the fingerprint %d the write got %v", fingerprint, again)
		}
	}
}
