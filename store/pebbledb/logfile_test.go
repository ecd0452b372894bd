package pebbledb

import (
	"bytes"
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/internal/test/expect"
)

func TestZerosGoAheadOfSmallSyncsAndNeverOverData(t *testing.T) {
	for _, test := range []struct{ earlier, syncBytes, syncs, size int }{
		{syncBytes: 100, syncs: 50, size: 100 + len(zeros)},
		{syncBytes: 1000, syncs: 300, size: 264_000 + len(zeros)},
		{syncBytes: smallSync, syncs: 3, size: 3*smallSync + chunkHeaderBytes},
		{earlier: 5000, syncBytes: 100, syncs: 10, size: 5000},
	} {
		disk := vfs.NewMem()
		file, err := disk.OpenReadWrite("1.log", vfs.WriteCategoryUnspecified)
		expect.NoError(t, err)
		_, err = file.WriteAt(make([]byte, test.earlier), 0)
		expect.NoError(t, err)
		log, err := openLog(file, newHealth(nil, "data"), func(int64) {})
		expect.NoError(t, err)
		for range test.syncs {
			_, err := log.Write(bytes.Repeat([]byte{1}, test.syncBytes))
			expect.NoError(t, err)
			expect.NoError(t, log.SyncData())
		}
		file, err = disk.Open("1.log")
		expect.NoError(t, err)
		stored, err := io.ReadAll(file)
		expect.NoError(t, err)
		written := test.syncs * test.syncBytes
		if len(stored) != test.size || bytes.Count(stored[:written], []byte{1}) != written {
			t.Errorf("%+v: the file has %d bytes, and %d of those written", test, len(stored), bytes.Count(stored, []byte{1}))
		}
	}
}
