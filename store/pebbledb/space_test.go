package pebbledb

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/shardd/shardd/internal/test/expect"
)

// smallDisk has no space for the writes that it is told to refuse. Removing a piece of ballast may end that.
type smallDisk struct {
	vfs.FS
	refusing, ballastHelps atomic.Bool
}

func newSmallDisk(suffix string) *smallDisk {
	d := &smallDisk{}
	d.FS = errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		switch {
		case op.Kind == errorfs.OpRemove && strings.Contains(op.Path, ballastFolder) && d.ballastHelps.Load():
			d.refusing.Store(false)
		case op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, suffix) && d.refusing.Load():
			return syscall.ENOSPC
		}
		return nil
	}))
	return d
}

// ReuseForWrite makes a new file, since errorfs would not watch the old one.
func (d *smallDisk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := d.Remove(old); err != nil {
		return nil, err
	}
	return d.Create(name, category)
}

func (*smallDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: 100 << 20, TotalBytes: 128 << 20}, nil
}

func TestAWriteWithoutSpaceTakesTheBallastAndThenWaits(t *testing.T) {
	for _, suffix := range []string{".log", ".sst"} {
		disk := newSmallDisk(suffix)
		e, err := Open("data", Options{FS: disk})
		expect.NoError(t, err)
		write := func(key string) {
			b := e.NewBatch(0)
			b.Set([]byte(key), []byte("v"))
			b.Commit(true)
			e.health.check("flush", e.db.Flush())
		}
		whole := e.Space().Ballast
		disk.ballastHelps.Store(true)
		disk.refusing.Store(true)
		if write("i"); whole == 0 || e.disk.ballast.held != ballastPieces-1 {
			t.Errorf("%s: %d pieces are left of a ballast of %d bytes", suffix, e.disk.ballast.held, whole)
		}

		disk.ballastHelps.Store(false)
		disk.refusing.Store(true)
		written := make(chan struct{})
		go func() {
			defer close(written)
			write("j")
		}()
		for e.health.awaitingSpace.Load() == 0 {
			time.Sleep(time.Millisecond)
		}
		disk.refusing.Store(false)
		<-written
		if _, found := e.Get([]byte("j")); !found || e.Space().Ballast != whole {
			t.Errorf("%s: the write was lost, or the ballast not taken again", suffix)
		}
		expect.NoError(t, e.Close())
	}
}

func TestASmallDiskKeepsMostOfItselfForData(t *testing.T) {
	e, err := Open("data", Options{Memory: 64 << 30, FS: newSmallDisk("")})
	expect.NoError(t, err)
	defer e.Close()
	if space := e.Space(); space.Reserve == 0 || space.Reserve+space.Ballast > space.Capacity/4 {
		t.Errorf("the disk is %+v", space)
	}
}

func TestCompactGoesInStepsAndKeepsWhatIsNotDeleted(t *testing.T) {
	options := Options{Memory: 1, FS: vfs.NewMem()}
	e, err := Open("data", options)
	expect.NoError(t, err)
	const rows = 12_000
	key := func(i int) []byte { return fmt.Appendf(nil, "u%06d", i) }
	value := func(i int) []byte {
		value := make([]byte, 900)
		_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(value)
		return value
	}
	puts, deletes := e.NewBatch(0), e.NewBatch(0)
	for i := range rows {
		if puts.Set(key(i), value(i)); i%10 != 0 {
			deletes.Delete(key(i))
		}
		if i%400 == 0 {
			puts.Commit(false)
			puts = e.NewBatch(0)
		}
	}
	puts.Commit(false)
	expect.NoError(t, e.db.Flush())
	before, steps := e.reclaimer.size(allKeys), 0
	deletes.Commit(false)
	expect.NoError(t, e.Compact(t.Context(), func(float64) { steps++ }))
	if after := e.reclaimer.size(allKeys); after > before/8 {
		t.Errorf("the tables take %d bytes with a tenth of their rows left, and took %d", after, before)
	}
	if steps < 2 {
		t.Errorf("%d bytes were compacted in one step", before)
	}
	if used := e.Used(); used > before/4 {
		t.Errorf("the directory takes %d bytes, with its old logs", used)
	}
	last := e.NewBatch(0)
	last.Set(key(rows), value(rows))
	last.Commit(true)
	expect.NoError(t, e.Close())
	e, err = Open("data", options)
	expect.NoError(t, err)
	defer e.Close()
	for i := 0; i <= rows; i += 10 {
		if got, _ := e.Get(key(i)); !bytes.Equal(got, value(i)) {
			t.Fatalf("row %d has changed", i)
		}
	}
}

func TestLargeValuesStillCountAfterARestart(t *testing.T) {
	options := Options{Memory: 1, FS: newSmallDisk(""), Gauge: &Gauge{}}
	e, err := Open("data", options)
	expect.NoError(t, err)
	value, b := make([]byte, 400<<10), e.NewBatch(0)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	b.Set([]byte("u"), value)
	b.Commit(true)
	expect.NoError(t, e.db.Flush())
	expect.NoError(t, e.Close())
	e, err = Open("data", options)
	expect.NoError(t, err)
	defer e.Close()
	if stored, used, shown := e.Space().Stored, e.Used(), options.Gauge.Read().DiskBytes; min(stored, used, int64(shown)) < int64(len(value)) {
		t.Errorf("with a value of %d bytes, %d are stored, %d used and %d in the metrics", len(value), stored, used, shown)
	}
}
