package pebbledb

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/store"
)

func TestDeletedSpaceComesBackWithNoFurtherWrites(t *testing.T) {
	e, err := Open("data", Options{FS: vfs.NewMem()})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	span := store.Span{Start: []byte("u"), End: []byte("v")}
	const rows = 40_000
	value, random := make([]byte, 500), rand.NewChaCha8([32]byte{})
	puts, deletes := e.NewBatch(0), e.NewBatch(0)
	for i := range rows {
		key := fmt.Appendf(nil, "u%06d", i)
		_, _ = random.Read(value)
		if puts.Set(key, value); i%10 != 0 {
			deletes.Delete(key)
		}
	}
	puts.Commit(false)
	if err := e.db.Flush(); err != nil {
		t.Fatal(err)
	}
	before := e.reclaimer.size(span)
	deletes.Commit(false)
	e.Freed(span, rows*9/10*int64(len(value)))
	e.reclaimer.compact()
	if after := e.reclaimer.size(span); after > before/5 {
		t.Errorf("the span takes %d bytes with a tenth of its rows left, and took %d", after, before)
	}
}
