package pebbledb

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

// litter leaves an engine with one blob file, of which half is garbage. It is rewritten once it is old enough.
func litter(t *testing.T, disk vfs.FS, log *zap.Logger, values int) *Engine {
	e, err := Open("data", Options{FS: disk, Logger: log})
	expect.NoError(t, err)
	value, random := make([]byte, 16<<10), rand.NewChaCha8([32]byte{})
	puts, deletes := e.NewBatch(0), e.NewBatch(0)
	for i := range values {
		_, _ = random.Read(value)
		key := fmt.Appendf(nil, "u%04d", i)
		if puts.Set(key, value); i%2 == 0 {
			deletes.Delete(key)
		}
	}
	puts.Commit(true)
	expect.NoError(t, e.db.Flush())
	deletes.Commit(true)
	expect.NoError(t, e.reclaimer.rewrite(t.Context(), allKeys, false, func(float64) {}))
	return e
}

// prodUntil flushes, since Pebble looks for a file to rewrite only when other work ends.
func prodUntil(t *testing.T, e *Engine, done func() bool) {
	for ; !done(); time.Sleep(50 * time.Millisecond) {
		_, err := e.db.AsyncFlush()
		expect.NoError(t, err)
	}
}

// failingBlobs fails one kind of operation on blob files, once it is armed.
func failingBlobs(kind errorfs.OpKind, failure error) (disk vfs.FS, armed *atomic.Bool) {
	armed = &atomic.Bool{}
	return errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == kind && filepath.Ext(op.Path) == ".blob" && armed.Load() {
			return failure
		}
		return nil
	})), armed
}

func TestARewriteWithoutSpaceIsLoggedAndLeavesNoFile(t *testing.T) {
	short.Skip(t)
	// The copy of the smaller file is written only as it is finished.
	for _, values := range []int{100, 4} {
		t.Run(fmt.Sprint(values, " values"), func(t *testing.T) {
			t.Parallel()
			disk, full := failingBlobs(errorfs.OpFileWrite, syscall.ENOSPC)
			log, logs := watchedLogger()
			e := litter(t, disk, log, values)
			full.Store(true)
			prodUntil(t, e, func() bool { return logs.FilterMessageSnippet("no space").Len() > 0 })
			full.Store(false)
			expect.NoError(t, e.Compact(t.Context(), func(float64) {}))
			expect.NoError(t, e.Close())
			var blobs []int
			for name, data := range imageOf(t, disk) {
				if filepath.Ext(name) == ".blob" {
					blobs = append(blobs, len(data))
				}
			}
			if len(blobs) != 1 || blobs[0] > values*(9<<10) {
				t.Errorf("the blob files have %v bytes", blobs)
			}
			expect.NoError(t, mustOpen(t, "data", disk).Close())
		})
	}
}

func TestARewriteThatMeetsABadDiskStopsTheNodeAndNamesTheFile(t *testing.T) {
	short.Skip(t)
	for name, kind := range map[string]errorfs.OpKind{"read": errorfs.OpFileReadAt, "sync": errorfs.OpFileSyncData, "flipped bit": -1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk, broken := failingBlobs(kind, syscall.EIO)
			ended := make(hang, 1)
			e := litter(t, disk, ended.logger(), 4)
			if name == "flipped bit" {
				file, err := disk.OpenReadWrite("data/"+imageOf(t, disk).newest(".blob"), vfs.WriteCategoryUnspecified)
				expect.NoError(t, err)
				_, err = file.WriteAt([]byte("damage"), 20<<10)
				expect.NoError(t, err)
			}
			broken.Store(true)
			prodUntil(t, e, func() bool { return len(ended) > 0 })
			if message := <-ended; !strings.Contains(message, ".blob") {
				t.Errorf("the node stopped with %q", message)
			}
		})
	}
}

func TestCompactDoesNotCopyLargeValues(t *testing.T) {
	memory := vfs.NewMem()
	var written atomic.Int64
	disk := errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && filepath.Ext(op.Path) == ".blob" {
			written.Add(1)
		}
		return nil
	}))
	e, err := Open("data", Options{Memory: 1, FS: disk})
	expect.NoError(t, err)
	defer e.Close()
	// Each flush spreads one blob file over all the keys. These are too few for Pebble to compact by itself.
	value, random := make([]byte, 16<<10), rand.NewChaCha8([32]byte{})
	for file := range usualReferenceDepth + 2 {
		b := e.NewBatch(0)
		for i := range 4 {
			_, _ = random.Read(value)
			b.Set(fmt.Appendf(nil, "u%d-%02d", i, file), value)
		}
		b.Commit(false)
		expect.NoError(t, e.db.Flush())
	}
	before := written.Load()
	expect.NoError(t, e.Compact(t.Context(), func(float64) {}))
	if copies := written.Load() - before; copies > 0 {
		t.Errorf("with no garbage among them, the values were copied into %d new files", copies)
	}
}
