package pebbledb

import (
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
)

func TestACopyOfTheSyncStateFitsInASector(t *testing.T) {
	if size := len(new(syncState).appendTo(nil)); size > 512 {
		t.Errorf("a copy has %d bytes", size)
	}
}

// BenchmarkSyncPoint is what the sync points add to each sync of the log, which BenchmarkSync includes.
func BenchmarkSyncPoint(b *testing.B) {
	e, err := Open(b.TempDir(), Options{})
	expect.NoError(b, err)
	defer e.Close()
	e.Sync()
	for log := e.recorder.state.Logs[0]; b.Loop(); {
		e.recorder.logSynced(log)
	}
}

func BenchmarkSync(b *testing.B) {
	e, err := Open(b.TempDir(), Options{})
	expect.NoError(b, err)
	defer e.Close()
	for b.Loop() {
		e.Sync()
	}
}
