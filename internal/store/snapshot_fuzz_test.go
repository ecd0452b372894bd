package store_test

import (
	"bytes"
	"hash/crc32"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/store"
	"github.com/shardd/shardd/internal/store/memdb"
	"github.com/shardd/shardd/internal/wire"
)

// FuzzImport checks that a chunk with a good checksum is refused, or else leaves versions that can be read.
func FuzzImport(f *testing.F) {
	const version = "ub\x00\x01\xff\xff\xff\xff\xff\xff\xff\xf0"
	for _, keys := range [][]string{{version}, {version, version}, {"ub"}, {"ub\x00" + version[2:]}} {
		for _, value := range []string{"\x00v", "\x01", "\x02sixteen bytes of expiry", "\x02", ""} {
			chunk := &wire.SnapshotChunk{RecordKeys: [][]byte{[]byte("vsixteen bytes and a key")}, Records: [][]byte{nil}}
			for _, key := range keys {
				chunk.VersionKeys, chunk.Versions = append(chunk.VersionKeys, []byte(key)), append(chunk.Versions, []byte(value))
			}
			f.Add(store.Encode(chunk))
		}
	}
	f.Add(store.Encode(&wire.SnapshotChunk{RecordKeys: [][]byte{[]byte("s"), []byte("v")}, Records: [][]byte{nil, nil}}))
	f.Fuzz(func(t *testing.T, chunk []byte) {
		st, keys, state := store.New(memdb.New(), 1), meta.Range{Start: "a", End: "z"}, &wire.ReplicaState{}
		defer st.Close()
		incoming := st.NewImport(owner, state, keys)
		if incoming.Add(&wire.SnapshotPart{Chunk: chunk, Checksum: crc32.Checksum(chunk, crc32.MakeTable(crc32.Castagnoli))}) != nil {
			incoming.Abort()
			return
		}
		incoming.Install(keys)
		table := st.OpenTable(owner, state)
		var last []byte
		for v := range table.Scan(new(meta.Range), meta.Newest, false) {
			if !keys.Contains(string(v.Key)) || bytes.Compare(v.Key, last) <= 0 {
				t.Fatalf("a scan gives %q after %q", v.Key, last)
			}
			last = bytes.Clone(v.Key)
		}
		for expiry := range table.Expiries(0) {
			table.DropExpiry(expiry)
		}
	})
}
