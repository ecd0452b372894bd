package pebbledb

import (
	"cmp"
	"runtime"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"

	"github.com/shardd/shardd/store"
)

const (
	defaultMemory = 384 << 20
	// A memory table gets a sixth of the memory, so that half is left for blocks when all of them are full.
	memTables        = 3
	minMemTableBytes = 1 << 20
	maxMemTableBytes = 256 << 20
	// On a small disk it gets no more than this share, since the logs, the tables and the reserve all follow its size.
	diskShare     = 128
	minTableBytes = 512 << 10
	tableBytes    = 16 << 20
	bottomLevel   = len(pebble.Options{}.Levels) - 1
)

// memTableBytes sizes a memory table from the memory and the disk's capacity. A capacity of 0 means unknown.
func memTableBytes(memory, capacity int64) int64 {
	fitting := min(cmp.Or(memory, defaultMemory)/(2*memTables), cmp.Or(capacity/diskShare, maxMemTableBytes))
	return min(max(fitting, minMemTableBytes), maxMemTableBytes)
}

func tableBytesFor(memTable int64) int64 { return min(max(memTable/4, minTableBytes), tableBytes) }

// pebbleOptions configures Pebble.
func pebbleOptions(memory, memTable int64, disk checkedFS, reclaimer *reclaimer) *pebble.Options {
	o := &pebble.Options{
		Comparer:                comparer,
		BlockPropertyCollectors: []func() pebble.BlockPropertyCollector{collectRevisions},
		// Named, so that a newer Pebble does not change what is on the disk.
		FormatMajorVersion: pebble.FormatValueSeparation,
		Logger:             disk.health,
		EventListener:      disk.listener(),

		// Memory tables are charged to the cache.
		CacheSize:                   max(memory, 2*memTables*memTable),
		MemTableSize:                uint64(memTable),
		MemTableStopWritesThreshold: memTables,

		// Few, large compactions: they are most of what a follower does.
		L0CompactionThreshold:      16,
		L0StopWritesThreshold:      48,
		LBaseMaxBytes:              4 * memTable,
		BytesPerSync:               8 << 20,
		CompactionConcurrencyRange: func() (int, int) { return 1, max(2, runtime.GOMAXPROCS(0)/2) },
		// A range deletion slows every read for as long as it is in a memory table.
		FlushDelayDeleteRange: 10 * time.Second,
	}
	// A second compaction takes a core from callers, so it starts only when the first is well behind.
	o.Experimental.L0CompactionConcurrency = 20
	// Off: cleaning up history puts deletions in every table, and Pebble would rewrite ten tables for each of those.
	o.Experimental.TombstoneDenseCompactionThreshold = -1
	// Until a table is finished, Pebble keeps each block of replaced values in 32 KiB of memory. So tables stay small
	// in the lower levels too, and blocks are no smaller than this; larger ones slow the gets that miss the cache.
	for level := range o.TargetFileSizes {
		o.TargetFileSizes[level] = tableBytesFor(memTable) * int64(min(max(level, 1), 2))
	}
	o.Levels[0] = pebble.LevelOptions{
		BlockSize:      8 << 10,
		IndexBlockSize: 64 << 10,
		FilterPolicy:   bloom.FilterPolicy(10),
		Compression:    func() *sstable.CompressionProfile { return sstable.NoCompression },
	}
	o.Levels[bottomLevel].Compression = func() *sstable.CompressionProfile { return sstable.SnappyCompression }
	o.Experimental.ValueSeparationPolicy = reclaimer.valueSeparation
	// Raft log entries stay out of blob files: they are deleted too soon to gain by them.
	inPlace := pebble.SpanPolicy{ValueStoragePolicy: pebble.ValueStorageLowReadLatency}
	o.Experimental.SpanPolicyFunc = pebble.MakeStaticSpanPolicyFunc(comparer.Compare, pebble.KeyRange(store.Records()), inPlace)
	o.FS = disk
	o.EnsureDefaults()
	o.WithFSDefaults() // times each write, for health.diskSlow
	return o
}
