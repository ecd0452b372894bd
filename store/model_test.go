package store_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

var (
	seeds = flag.Int("seeds", 15, "how many seeds to compare the layout with its model for")
	owner = store.Address{Shard: meta.FirstShard, Replica: meta.NewReplicaID(1, 1)}
	// keys ascend, and lie as close together as the encoding allows.
	keys = []string{"\x00", "\x00\x00", "\x00\x01", "a", "a\x00", "a\x00\x01", "a\x00\xff", "a\x01", "b", "\xff", "\xff\xff"}
)

// model is every version that was written, oldest first.
type model []store.Version

func (m model) at(key string, revision meta.Revision) store.Version {
	for _, v := range slices.Backward(m) {
		if string(v.Key) == key && v.Revision <= revision {
			return v
		}
	}
	return store.Version{Key: []byte(key), Deleted: true}
}

func (m model) where(wanted func(store.Version) bool) model {
	return slices.DeleteFunc(slices.Clone(m), func(v store.Version) bool { return !wanted(v) })
}

func (m model) in(r meta.Range) model {
	return m.where(func(v store.Version) bool { return r.Contains(string(v.Key)) })
}

func (m model) size() (total store.Size) {
	for _, v := range m {
		total = total.Plus(v.Size())
	}
	return total
}

func describe(v store.Version) string {
	if v.Deleted {
		return fmt.Sprintf("%q absent", v.Key)
	}
	return fmt.Sprintf("%q=%.2q (%d bytes) at %d until %d, place %d, %+v", v.Key, v.Value, len(v.Value), v.Revision, v.Expires, v.Place, v.EtcdFields)
}

// rig is one replica's data, beside the model of what it should hold.
type rig struct {
	*testing.T
	random *rand.Rand
	engine *memdb.Engine
	store  *store.Store
	data   *store.ReplicaData
	// state is what the next flush stores.
	state    *wire.ReplicaState
	model    model
	revision meta.Revision
}

func newRig(t *testing.T, random *rand.Rand) *rig {
	r := &rig{T: t, random: random, engine: memdb.New()}
	r.open()
	t.Cleanup(func() {
		r.data.ReleaseFiles()
		if err := r.store.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

func eachSeed(t *testing.T, test func(*rig)) {
	for seed := range uint64(25) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(newRig(t, rand.New(rand.NewPCG(seed, 0)))) })
	}
}

func (r *rig) open() {
	r.store = store.New(r.engine, 1)
	r.data = r.openData(owner)
}

// crash returns the state that survived.
func (r *rig) crash() *wire.ReplicaState {
	r.engine.Crash(r.random)
	if err := r.store.Close(); err != nil {
		r.Fatal(err)
	}
	r.open()
	for replica := range r.store.Replicas() {
		return replica.State
	}
	return nil
}

// Proto makes the rig the applied state of its replicas.
func (r *rig) Proto() *wire.ReplicaState {
	state := &wire.ReplicaState{}
	if r.state != nil {
		state = r.state
	}
	state.Revision = int64(r.revision)
	return state
}

func (r *rig) openData(owner store.Address) *store.ReplicaData {
	return r.store.OpenReplicaData(owner, r, &store.Usage{})
}

func (r *rig) flush() { r.data.Flush() }

func (r *rig) key() string { return keys[r.random.IntN(len(keys))] }

func (r *rig) someRange() meta.Range {
	a, b := r.key(), r.key()
	return []meta.Range{{}, {Start: a}, {End: b}, {Start: min(a, b), End: max(a, b) + "\x00"}}[r.random.IntN(4)]
}

func (r *rig) someRevision() meta.Revision {
	return meta.Revision(r.random.Int64N(int64(r.revision) + 2))
}

// write puts deletions, empty values, and now and then one too large for the cache.
func (r *rig) write(count int) {
	for range count {
		r.revision++
		v := store.Version{Key: []byte(r.key()), Revision: r.revision, Deleted: r.random.IntN(3) == 0}
		if !v.Deleted {
			v.Value = bytes.Repeat([]byte{byte(r.revision)}, []int{0, 1, 2, 9, 20 << 10}[r.random.IntN(5)])
		}
		r.data.Put(v)
		r.model = append(r.model, v)
	}
}

func (r *rig) checkNewest(data *store.ReplicaData) {
	r.Helper()
	defer data.ReleaseFiles()
	for _, key := range keys {
		v, _ := data.Newest([]byte(key), nil)
		if got, want := describe(v), describe(r.model.at(key, meta.Newest)); got != want {
			r.Fatalf("the newest version is %s, want %s", got, want)
		}
	}
}

func (r *rig) checkScans(within meta.Range, revision meta.Revision) {
	r.Helper()
	var want []string
	for _, key := range keys {
		if v := r.model.at(key, revision); within.Contains(key) && !v.Deleted {
			want = append(want, describe(v))
		}
	}
	for _, reverse := range []bool{false, true} {
		var got []string
		for v := range r.data.Scan(&within, revision, reverse) {
			if !v.Deleted {
				got = append(got, describe(v))
			}
		}
		if !slices.Equal(got, want) {
			r.Fatalf("scanning %v at %d (reverse: %v) gave\n%q, want\n%q", within, revision, reverse, got, want)
		}
		slices.Reverse(want)
	}
}

// checkSize measures all the versions that the engine holds of a replica, wherever they lie.
func (r *rig) checkSize(want model) {
	r.Helper()
	var got store.Size
	r.openData(owner).VersionsAfter(store.Stretch{Steps: 1 << 20}, 0, func(v store.Version) { got = got.Plus(v.Size()) })
	if got != want.size() {
		r.Fatalf("the store holds %+v, want %+v", got, want.size())
	}
}
