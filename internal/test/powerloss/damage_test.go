package powerloss

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/internal/test/short"
)

// The disk fails once and then works again, as it does on Linux, where a second sync succeeds with the data gone.
func TestAFailedWriteOrSyncStopsTheNodeAndIsNeverAcknowledged(t *testing.T) {
	for name, kinds := range map[string][]errorfs.OpKind{
		"write":   {errorfs.OpFileWrite},
		"sync":    {errorfs.OpFileSync, errorfs.OpFileSyncData},
		"new log": {errorfs.OpCreate, errorfs.OpReuseForWrite},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1, 0)
			m, load := c.machines[0], c.startLoad()
			var left atomic.Int64
			if name != "new log" {
				left.Store(rand.Int64N(50))
			}
			m.process.Load().fault.Store(new(errorfs.InjectorFunc(func(op errorfs.Op) error {
				if path.Ext(op.Path) == ".log" && slices.Contains(kinds, op.Kind) && left.Add(-1) == -1 {
					return syscall.EIO
				}
				return nil
			})))
			c.await("the node stops", func() bool { return m.stopped() != nil })
			if why := m.stopped().Error(); !strings.Contains(why, "check the disk") || !strings.Contains(why, syscall.EIO.Error()) {
				t.Errorf("the node stopped with %q", why)
			}
			m.disk = m.disk.CrashClone(vfs.CrashCloneCfg{})
			load.easing.Store(true)
			c.restart(m)
			load.finish()
			c.audit(m)
		})
	}
}

// Pebble tries a failed flush or compaction again, in new files, while the log still holds the data.
func TestFailedWritesOfTablesLoseNothing(t *testing.T) {
	short.Skip(t)
	t.Parallel()
	c := newCluster(t, 1, 0)
	m, load := c.machines[0], c.startLoad()
	var failed atomic.Int64
	m.process.Load().fault.Store(new(errorfs.InjectorFunc(func(op errorfs.Op) error {
		writes := op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
		if kind := path.Ext(op.Path); writes && (kind == ".sst" || kind == ".blob") && rand.IntN(2) == 0 && failed.Add(1) <= 5 {
			return syscall.EIO
		}
		return nil
	})))
	c.await("the writes have failed", func() bool { return failed.Load() > 8 || m.stopped() != nil })
	cutPower(m)
	load.easing.Store(true)
	c.restart(m)
	load.finish()
	c.audit(m)
}

// A value has two holders. One is damaged and the other away, and the third node needs what they have.
func TestAFlippedBitIsNeitherServedNorSpread(t *testing.T) {
	short.Skip(t)
	const bySnapshot, byLog = 0, 32 << 20
	for _, damage := range []struct {
		file                 string
		valueBytes, logBytes int
	}{
		{".sst", 200, bySnapshot}, {".sst", 200, byLog}, {".blob", 3000, bySnapshot}, {".blob", 3000, byLog}, {".log", 200, byLog},
	} {
		t.Run(fmt.Sprintf("%+v", damage), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3, damage.logBytes)
			damaged, away, behind := c.machines[0], c.machines[1], c.machines[2]
			c.handOver(damaged)
			cutPower(behind)
			value := randomValue(damage.valueBytes)
			c.put("target", value)
			// These put the value into the middle of the log, and have it flushed to the engine.
			for i := range 12 {
				c.put(fmt.Sprint("later", i), randomValue(4<<10))
			}
			cutPower(damaged, away)
			if damage.file != ".log" {
				c.restart(damaged) // Opening turns the log into tables.
				cutPower(damaged)
			}
			c.alter(damaged.disk, damage.file, value[:32], flipBit)

			c.restart(behind)
			c.start(damaged, nil)
			ctx, cancel := context.WithTimeout(damaged.process.Load().life, timeout)
			defer cancel()
			if err := c.readBack(ctx); err == nil || errors.Is(err, errMisread) {
				t.Fatalf("reading from the damaged node gave %v", err)
			}
			if why := damaged.stopped(); why == nil || !strings.Contains(why.Error(), "it is damaged") {
				t.Fatalf("the damaged node stopped with %v", why)
			}
			c.restart(away)
			c.audit(behind, away)
		})
	}
}

const syncMarks = "data/shardd.synced"

// The power cut takes the marks of the last syncs, so that nothing proves that the log was ever longer.
func TestALogThatLosesItsEndInAPowerCutElectsNoLeaderThatLacksIt(t *testing.T) {
	short.Skip(t)
	for _, cutShort := range []bool{false, true} {
		t.Run(fmt.Sprint("cut short: ", cutShort), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3, 32<<20)
			damaged, away, behind := c.machines[0], c.machines[1], c.machines[2]
			c.handOver(away)
			c.put("earlier", randomValue(200))
			cutPower(behind)
			marks := c.readFile(damaged.disk, syncMarks)
			value := randomValue(200)
			c.put("target", value)
			damaged.process.Load().end(nil)
			cutPower(away)
			damaged.disk = damaged.disk.CrashClone(vfs.CrashCloneCfg{})
			if !cutShort {
				c.restart(damaged, behind)
				c.audit(damaged)
				return
			}
			c.alter(damaged.disk, ".log", value, func(data []byte, at int) []byte { return data[:at] })
			// The engine syncs the marks with its manifest, and as it closes. Had it just done so, the node would refuse to start.
			c.writeFile(damaged.disk, syncMarks, marks)
			damaged.syncsClaimed.Store(0)

			c.restart(damaged, behind)
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			if err := c.readBack(ctx); err == nil || errors.Is(err, errMisread) {
				t.Fatalf("reading from the two nodes that lack a write gave %v", err)
			}
			c.restart(away)
			c.audit(c.machines...)
		})
	}
}

func flipBit(data []byte, at int) []byte {
	data[at] ^= 1 << rand.IntN(8)
	return data
}

// alter damages every copy of some bytes in one kind of file.
func (c *cluster) alter(disk *vfs.MemFS, kind string, within []byte, damage func(data []byte, at int) []byte) {
	names, err := disk.List("data/pebble")
	expect.NoError(c.T, err)
	copies := 0
	for _, name := range names {
		if path.Ext(name) != kind {
			continue
		}
		data := c.readFile(disk, "data/pebble/"+name)
		for at := bytes.Index(data, within); at >= 0; at = bytes.Index(data, within) {
			data = damage(data, at)
			copies++
		}
		c.writeFile(disk, "data/pebble/"+name, data)
	}
	if copies == 0 {
		c.Fatalf("no %s file holds the value: %v", kind, names)
	}
}

func (c *cluster) readFile(disk *vfs.MemFS, name string) []byte {
	file, err := disk.Open(name)
	expect.NoError(c.T, err)
	data, err := io.ReadAll(file)
	expect.NoError(c.T, errors.Join(err, file.Close()))
	return data
}

func (c *cluster) writeFile(disk *vfs.MemFS, name string, data []byte) {
	file, err := disk.Create(name, vfs.WriteCategoryUnspecified)
	expect.NoError(c.T, err)
	_, err = file.Write(data)
	expect.NoError(c.T, errors.Join(err, file.Sync(), file.Close()))
}
