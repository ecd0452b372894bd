package pebbledb

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/shardd/shardd/internal/test/expect"
)

// loggedDisk holds some values, of which number i is bytes i+1, all in the newest log.
type loggedDisk struct {
	*vfs.MemFS
	path   string
	number fileNumber
	log    []byte
}

func writeLog(t testing.TB, valueBytes, synced, unsynced int) loggedDisk {
	disk := vfs.NewMem()
	e, err := Open("data", Options{Memory: 1, FS: disk})
	expect.NoError(t, err)
	e.Sync()
	syncState := imageOf(t, disk)[syncStateFile]
	for i := range synced + unsynced {
		b := e.NewBatch(0)
		b.Set([]byte{'m', byte(i)}, bytes.Repeat([]byte{byte(i + 1)}, valueBytes))
		b.Commit(i < synced)
	}
	expect.NoError(t, e.Close())
	// A power cut has taken the later sync points.
	disk = imageOf(t, disk).with(syncStateFile, syncState).disk(t)
	logs, err := wal.Scan(wal.Dir{FS: disk, Dirname: "data/" + pebbleFolder})
	expect.NoError(t, err)
	newest := logs[len(logs)-1]
	_, path := newest.SegmentLocation(0)
	file, err := disk.Open(path)
	expect.NoError(t, err)
	log, err := io.ReadAll(file)
	expect.NoError(t, errors.Join(err, file.Close()))
	return loggedDisk{MemFS: disk, path: path, number: fileNumber(newest.Num), log: log}
}

func (d loggedDisk) openWithDamage(t *testing.T, value int) error {
	at := bytes.Index(d.log, bytes.Repeat([]byte{byte(value + 1)}, 20))
	file, err := d.OpenReadWrite(d.path, vfs.WriteCategoryUnspecified)
	expect.NoError(t, err)
	_, err = file.WriteAt([]byte{d.log[at] ^ 1}, int64(at))
	expect.NoError(t, errors.Join(err, file.Close()))
	e, err := Open("data", Options{Memory: 1, FS: d.MemFS})
	if err == nil {
		expect.NoError(t, e.Close())
	}
	return err
}

func TestDamageBeforeTheLastSyncsOfTheLogIsReported(t *testing.T) {
	// The first all lie in one block. The second fill blocks, which Pebble's own check loses count of.
	for _, valueBytes := range []int{100, logBlockBytes} {
		err := writeLog(t, valueBytes, 5, 0).openWithDamage(t, 1)
		if err == nil || !strings.Contains(err.Error(), damagedAdvice) {
			t.Errorf("with values of %d bytes, got %v", valueBytes, err)
		}
	}
}

func TestAHoleInWhatWasNotSyncedEndsTheLog(t *testing.T) {
	for _, valueBytes := range []int{100, 15_000} {
		expect.NoError(t, writeLog(t, valueBytes, 4, 8).openWithDamage(t, 4))
	}
}

// FuzzTornLog checks that a log may end anywhere, and be followed by anything that a reused file held.
func FuzzTornLog(f *testing.F) {
	disk := writeLog(f, 10_000, 8, 0)
	f.Add(uint(0), []byte{})
	f.Add(uint(logBlockBytes+5), make([]byte, 100))
	f.Add(uint(20_000), disk.log[:40])
	f.Fuzz(func(t *testing.T, end uint, stale []byte) {
		torn := slices.Concat(disk.log[:end%uint(len(disk.log))], stale)
		if scan, err := scanLog(bytes.NewReader(torn), disk.number); err != nil || scan.syncedPastEnd {
			t.Fatalf("got %+v, %v", scan, err)
		}
	})
}
