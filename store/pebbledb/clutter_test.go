package pebbledb

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/store"
)

func TestScansThatPassOverwrittenValuesHaveThemCompacted(t *testing.T) {
	e, err := Open("data", Options{FS: vfs.NewMem()})
	expect.NoError(t, err)
	defer e.Close()
	const rows, overwrites = 1000, 4
	for range overwrites {
		puts := e.NewBatch(0)
		for i := range rows {
			puts.Set(fmt.Appendf(nil, "m%06d", i), []byte("value"))
		}
		puts.Commit(false)
		expect.NoError(t, e.db.Flush())
	}
	scan := func() (passed int) {
		it := e.NewIterator(store.Span{Start: []byte("m"), End: []byte("n")})
		defer it.Close()
		for valid := it.SeekGE([]byte("m")); valid; {
			valid = it.NextKey()
		}
		return it.Passed()
	}
	if passed := scan(); passed < 2*rows {
		t.Fatalf("the first scan passed only %d values", passed)
	}
	e.reclaimer.compactClutter()
	if passed := scan(); passed > rows {
		t.Errorf("a scan of %d rows still passes %d values", rows, passed)
	}
}
