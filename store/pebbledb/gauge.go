package pebbledb

import (
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// Gauge reads the metrics of the engine whose Options named it. A Gauge may outlive its engine.
type Gauge struct {
	mu sync.Mutex
	db *pebble.DB
}

// Figures describes an engine. Its counts run from when the engine was opened.
type Figures struct {
	DiskBytes, MemTableBytes uint64
	// CompactionDebt is about how many bytes must be compacted for the levels to be in shape.
	CompactionDebt uint64
	// WrittenBytes is all that went to the log and to tables.
	WrittenBytes uint64
	// Sublevels counts those of level 0. Each slows reads, and too many stop writes.
	Sublevels              int32
	Flushes, Compactions   int64
	CacheHits, CacheMisses int64
}

// Read returns the engine's present metrics, or zeros unless the engine is open.
func (g *Gauge) Read() Figures {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.db == nil {
		return Figures{}
	}
	m := metricsOf(g.db)
	all := m.Total()
	return Figures{
		DiskBytes: m.DiskSpaceUsage(), MemTableBytes: m.MemTable.Size, CompactionDebt: m.Compact.EstimatedDebt,
		WrittenBytes: all.TableBytesFlushed + all.TableBytesCompacted + all.BlobBytesFlushed + all.BlobBytesCompacted,
		Sublevels:    m.Levels[0].Sublevels, Flushes: m.Flush.Count, Compactions: m.Compact.Count,
		CacheHits: m.BlockCache.Hits, CacheMisses: m.BlockCache.Misses,
	}
}

func (g *Gauge) attach(db *pebble.DB) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.db = db
}
