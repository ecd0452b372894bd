package store_test

import (
	"slices"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

var (
	someSession  = &wire.ReplicaRecord{SessionId: []byte("a sixteen byte i"), Session: &wire.Session{LowestAwaited: 3, LastActive: 5}}
	someLock     = &wire.ReplicaRecord{Lock: &wire.Lock{Attempt: &api.Attempt{Id: []byte("one")}, Part: &wire.Transaction{Then: []*wire.Write{{Key: []byte("k")}}}}}
	someDecision = &wire.ReplicaRecord{Decision: &api.Attempt{Id: []byte("two"), Commit: 7}}
)

// dataOfEachKind holds one of each kind of record and of version.
func dataOfEachKind(t *testing.T) *store.ReplicaData {
	st := store.New(memdb.New(), 1)
	t.Cleanup(st.Evict)
	data := st.OpenReplicaData(owner, &wire.ReplicaState{}, &store.Usage{})
	data.PutSession(meta.SessionID(someSession.SessionId), someSession.Session)
	data.PutLock(someLock.Lock)
	data.PutDecision(someDecision.Decision)
	data.Put(store.Version{Key: []byte("a\x00"), Value: []byte("old"), Revision: 1})
	data.Put(store.Version{Key: []byte("a\x00"), Revision: 2, Deleted: true})
	data.Put(store.Version{Key: []byte("b"), Value: []byte("v"), Revision: 3, Expires: 9, TTL: 6 * time.Microsecond})
	return data
}

func hashOf(data *store.ReplicaData, expired func(*wire.Session) bool) meta.Hash {
	checksum := data.NewChecksum(store.Readable{Expired: expired}, &wire.ReplicaState{Revision: 3})
	for checksum.Advance(1, 1) {
	}
	return checksum.Close()
}

// Nodes of two releases exchange these, so a change of the layout must leave both as they are.
func TestAChunkAndAChecksumAreAsTheProtocolHasThem(t *testing.T) {
	data := dataOfEachKind(t)
	part, export := &wire.SnapshotPart{}, data.Export(meta.Range{}, 0)
	defer export.Close()
	export.Fill(part, meta.BatchBytes)

	number := func(n byte) []byte { return []byte{0, 0, 0, 0, 0, 0, 0, n} }
	want := &wire.SnapshotChunk{
		Records: []*wire.ReplicaRecord{someSession, someLock, someDecision},
		Rows: slices.Concat(
			[]byte{1, 2, 0}, number(2), []byte("a\x00"),
			[]byte{0, 2, 3}, number(1), []byte("a\x00old"),
			[]byte{2, 1, 1}, number(3), number(9), number(6), []byte("bv")),
	}
	got := &wire.SnapshotChunk{}
	if err := got.UnmarshalVT(part.Chunk); err != nil || !proto.Equal(got, want) || !part.Last {
		t.Errorf("the chunk is\n%v (%v), want\n%v", got, err, want)
	}

	// A checksum is of the state and each record, after their lengths, and then of the rows.
	hash := xxhash.New()
	for _, message := range []wire.Message{&wire.ReplicaState{Revision: 3}, someSession, someLock, someDecision} {
		encoded := wire.Encode(message)
		_, _ = hash.Write(append(number(byte(len(encoded))), encoded...))
	}
	_, _ = hash.Write(want.Rows)
	if got := hashOf(data, func(*wire.Session) bool { return false }); got != meta.Hash(hash.Sum64()) {
		t.Errorf("the checksum is %v, want %x", got, hash.Sum64())
	}
}

func TestAChecksumTakesInASessionUntilItExpires(t *testing.T) {
	kept, swept := dataOfEachKind(t), dataOfEachKind(t)
	swept.PutSession(meta.SessionID(someSession.SessionId), nil)
	swept.Flush()
	for _, expired := range []bool{false, true} {
		judge := func(*wire.Session) bool { return expired }
		if alike := hashOf(kept, judge) == hashOf(swept, judge); alike != expired {
			t.Errorf("with expired %v, replicas with and without the record are alike: %v", expired, alike)
		}
	}
}
