package pebbledb

import (
	"testing"
)

func TestACopyOfTheMarksFitsInASector(t *testing.T) {
	if size := len(new(marks).appendTo(nil)); size > 512 {
		t.Errorf("a copy has %d bytes", size)
	}
}

// BenchmarkMark is what the marks add to each sync of the log, which BenchmarkSync includes.
func BenchmarkMark(b *testing.B) {
	e, err := Open(b.TempDir(), Options{})
	must(b, err)
	defer e.Close()
	e.Sync()
	for log := e.marker.marks.Logs[0]; b.Loop(); {
		e.marker.logSynced(log)
	}
}

func BenchmarkSync(b *testing.B) {
	e, err := Open(b.TempDir(), Options{})
	must(b, err)
	defer e.Close()
	for b.Loop() {
		e.Sync()
	}
}
