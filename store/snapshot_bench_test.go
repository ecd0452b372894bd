package store_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/wire"
	"github.com/shardd/shardd/store"
	"github.com/shardd/shardd/store/pebbledb"
)

func openOnDisk(b *testing.B) *store.Store {
	engine, err := pebbledb.Open(b.TempDir(), pebbledb.Options{})
	if err != nil {
		b.Fatal(err)
	}
	st := store.New(engine, 1)
	b.Cleanup(func() { _ = st.Close() })
	return st
}

// BenchmarkSnapshot reads a replica out of one engine, and gathers it for another.
func BenchmarkSnapshot(b *testing.B) {
	const dataBytes, chunkBytes = 16 << 20, 1 << 20
	for _, valueBytes := range []int{100, 10_000} {
		b.Run(fmt.Sprint(valueBytes), func(b *testing.B) {
			state, receiver := &wire.ReplicaState{}, openOnDisk(b)
			data := openOnDisk(b).OpenReplicaData(owner, state, &store.Usage{})
			random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueBytes)
			for i := range dataBytes / valueBytes {
				_, _ = random.Read(value) // It never fails.
				data.PutUncached(store.Version{Key: fmt.Appendf(nil, "user/%010d", i), Value: value, Revision: meta.Revision(1<<50 + i)})
			}
			data.Flush()
			b.SetBytes(dataBytes)
			for b.Loop() {
				export, arriving := data.Export(meta.Range{}, 0), receiver.NewImport(owner, state, meta.Range{})
				for part := (&wire.SnapshotPart{}); !part.Last; {
					export.Fill(part, chunkBytes)
					if err := arriving.Add(part); err != nil {
						b.Fatal(err)
					}
				}
				export.Close()
				arriving.Abort()
			}
		})
	}
}
