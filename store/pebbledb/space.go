package pebbledb

import (
	"syscall"

	"github.com/cockroachdb/pebble/v2"

	"github.com/shardd/shardd/store"
)

// The reserve is what the engine may need on top of its data, once it takes no more. In memory tables, that is four for
// logs, three for flushes, twelve for compacting a full level 0 into the next, and one for the writes in flight.
// Deeper levels come with more data and have larger files, so a share of what is stored is added.
const (
	reserveMemTables = 20
	reserveShare     = 64
)

// Space measures the disk. The engine also acts on the reading: it refills its ballast, and reclaims space sooner if little
// is left.
func (e *Engine) Space() (space store.Space) {
	space.Free, space.Capacity = e.MeasureDisk()
	if space.Capacity == 0 {
		return space
	}
	live, transient := e.tableSizes()
	space.Reserve = reserveMemTables*int64(e.options.MemTableSize) + live/reserveShare
	space.Stored = live
	space.Borrowed = min(transient, space.Reserve/2)
	taken, held := e.disk.ballast.refill(space.Free - space.Reserve/2)
	space.Free -= taken
	space.Ballast = held
	e.reclaimer.observeSpace(space)
	return space
}

// MeasureDisk returns the disk's free bytes and its capacity, which is 0 if unknown. It works even when the engine is
// closed.
func (e *Engine) MeasureDisk() (free, capacity int64) {
	usage, _ := e.dir.fs.GetDiskUsage(e.dir.path)
	return int64(usage.AvailBytes), int64(usage.TotalBytes)
}

// Used is the space that the directory takes on its disk.
func (e *Engine) Used() int64 {
	// Pebble knows the sizes of its many tables. Its few other files may hold more than their length.
	live, transient := e.tableSizes()
	used := live + transient
	for _, folder := range []string{pebbleFolder, scratchFolder, ballastFolder} {
		names, _ := e.dir.fs.List(e.dir.join(folder))
		for _, name := range names {
			if folder != pebbleFolder || !isDataFile(name) {
				used += e.allocated(e.dir.fs.PathJoin(e.dir.join(folder), name))
			}
		}
	}
	return used
}

// tableSizes returns the bytes in tables and blob files. Transient files are those that a compaction is still writing or has
// replaced.
func (e *Engine) tableSizes() (live, transient int64) {
	metrics := metricsOf(e.db)
	tables, blobs := metrics.Table.Local, metrics.BlobFiles.Local
	replaced := tables.ObsoleteSize + tables.ZombieSize + blobs.ObsoleteSize + blobs.ZombieSize
	return int64(tables.LiveSize + blobs.LiveSize), int64(replaced) + metrics.Compact.InProgressBytes
}

// metricsOf returns Pebble's metrics with one correction: Pebble counts the live size of local blob files from 0 at each
// opening, whatever files there are.
func metricsOf(db *pebble.DB) *pebble.Metrics {
	metrics := db.Metrics()
	metrics.BlobFiles.Local.LiveSize = metrics.BlobFiles.LiveSize
	return metrics
}

// allocated returns the disk space that a file takes, or 0 if the file has just been deleted.
func (e *Engine) allocated(path string) int64 {
	const blockBytes = 512
	info, err := e.dir.fs.Stat(path)
	if err != nil {
		return 0
	}
	if stat, onDisk := info.Sys().(*syscall.Stat_t); onDisk {
		return stat.Blocks * blockBytes
	}
	return info.Size()
}
