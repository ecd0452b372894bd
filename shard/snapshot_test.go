package shard

import (
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
)

// copyBySnapshot gives a rig of its own with a replica of the first shard.
func (r *rig) copyBySnapshot() *rig {
	r.Helper()
	copied := newRig(r.T)
	copied.now, copied.sequence = r.now, r.sequence
	offered, export := r.shards[0].Export()
	defer export.Close()
	if len(offered.SettlingKey) > 0 {
		r.Fatalf("the offer has stored keys in it: %v", offered)
	}
	keys := r.shards[0].state.Descriptor.Range
	arriving := copied.store.NewImport(store.Address{Shard: meta.FirstShard, Replica: replica}, Received(offered), keys)
	for part := (&wire.SnapshotPart{}); !part.Last; {
		export.Fill(part, 10)
		if err := arriving.Add(part); err != nil {
			r.Fatal(err)
		}
	}
	arriving.Install(keys)
	copied.shards[0] = Open(copied.store, replica, Received(offered))
	return copied
}

func finishUpkeep(m *Machine) {
	for m.State().NeedsUpkeep(true) {
		m.Upkeep(1)
	}
	m.ReleaseFiles()
}

func hashOf(m *Machine) meta.Hash {
	newChecksum := apply(m, &wire.Command{Check: &wire.Check{}}).Checksum
	for newChecksum.Advance(1, 1) {
	}
	return newChecksum.Close()
}

func TestTheReceiverOfASnapshotIndexesItsExpiries(t *testing.T) {
	r := newRig(t)
	r.expect(r.number(&api.Write{Key: []byte("k"), Value: []byte("v"), Ttl: 100}), api.Outcome_OK)
	copied := r.copyBySnapshot()
	finishUpkeep(copied.shards[0])
	copied.now += 200
	if removal := copied.sweep(); string(removal.Key) != "k" {
		t.Errorf("the sweep gave %v", removal)
	}
}

func TestASnapshotTakenInTheMiddleOfAWalkGivesAnEqualReplica(t *testing.T) {
	for name, beginWalk := range map[string]func(*rig){
		"counting":      func(r *rig) { r.split("z") },
		"passThreshold": func(r *rig) { apply(r.shards[0], &wire.Command{GcThreshold: int64(r.now)}) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for _, key := range "abcabcabc" {
				r.expect(r.put(string(key), "v"), api.Outcome_OK)
			}
			beginWalk(r)
			sender := r.shards[0]
			sender.Upkeep(1)
			if !sender.State().NeedsUpkeep(true) {
				t.Fatal("no walk is under way")
			}
			receiver := r.copyBySnapshot().shards[0]
			if hashOf(sender) != hashOf(receiver) {
				t.Error("the two replicas differ")
			}
			finishUpkeep(sender)
			finishUpkeep(receiver)
			if got, want := receiver.State().Size, sender.State().Size; got != want {
				t.Errorf("the receiver ends with %+v, and the sender with %+v", got, want)
			}
		})
	}
}
