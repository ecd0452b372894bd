package store_test

import (
	"bytes"
	"hash/crc32"
	"testing"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/memdb"
)

// FuzzImport checks that a chunk with a good checksum is refused, or else leaves versions that can be read.
func FuzzImport(f *testing.F) {
	const revision = "\x00\x00\x00\x00\x00\x00\x00\x0f"
	const put, deletion, expiring = "\x00\x01\x01" + revision + "bv", "\x01\x02\x00" + revision + "b\x00", "\x02\x01\x01" + revision + revision + revision + "cv"
	for _, rows := range []string{put + deletion + expiring, put + put, expiring + put, put[:len(put)-1], "\x04" + put[1:], "\x00\xff"} {
		f.Add(wire.Encode(&wire.SnapshotChunk{Rows: []byte(rows)}))
	}
	for _, record := range []*wire.ReplicaRecord{
		{}, {Session: &wire.Session{}}, {Lock: &wire.Lock{}}, {Lock: &wire.Lock{Attempt: &api.Attempt{}, Part: &wire.Transaction{}}}, {Decision: &api.Attempt{}},
	} {
		f.Add(wire.Encode(&wire.SnapshotChunk{Records: []*wire.ReplicaRecord{record}}))
	}
	f.Fuzz(func(t *testing.T, chunk []byte) {
		st, keys, state := store.New(memdb.New(), 1), meta.Range{Start: "a", End: "z"}, &wire.ReplicaState{}
		defer st.Close()
		incoming := st.NewImport(owner, state, keys)
		if incoming.Add(&wire.SnapshotPart{Chunk: chunk, Checksum: crc32.Checksum(chunk, crc32.MakeTable(crc32.Castagnoli))}) != nil {
			incoming.Abort()
			return
		}
		incoming.Install(keys)
		data := st.OpenReplicaData(owner, state, &store.Usage{})
		var last []byte
		for v := range data.Scan(new(meta.Range), meta.Newest, false) {
			if !keys.Contains(string(v.Key)) || bytes.Compare(v.Key, last) <= 0 {
				t.Fatalf("a scan gives %q after %q", v.Key, last)
			}
			last = bytes.Clone(v.Key)
		}
		for _, lock := range data.Locks() {
			data.DropLock(lock)
		}
	})
}
