package pebbledb

import (
	"bytes"
	"context"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/store"
)

// loader is a store.Loader. It holds a snapshot in memory while the snapshot is small, because an ingestion stalls every
// other commit. Past that size it writes tables: one for the records, which also deletes the old ones, and the rest for the
// data.
type loader struct {
	engine  *Engine
	records store.Span
	held    *pebble.Batch // nil once the keys go to tables
	// These are the tables being written. The second is nil until there is data.
	recordTable, dataTable *sstable.Writer
	paths                  []string
}

const loading = "snapshot's write"

func (l *loader) Set(key, value []byte) {
	if l.held == nil {
		l.write(key, value)
		return
	}
	l.engine.health.check(loading, l.held.Set(key, value, nil))
	if uint64(l.held.Len()) > l.engine.options.MemTableSize/16 {
		l.spill()
	}
}

func (l *loader) Commit(data store.Span) {
	if l.held != nil {
		l.commitBatch(data)
		return
	}
	l.finishTables()
	// An ingestion can bypass the log, and would then survive a crash that loses the commits before it.
	l.engine.Sync()
	// Damage to those commits must not pass for a torn tail either, or what is left would be no prefix of the commits.
	l.engine.recorder.sync()
	_, err := l.engine.db.IngestAndExcise(context.Background(), l.paths, nil, nil, pebble.KeyRange(data))
	l.engine.health.check(loading, err)
}

func (l *loader) Abort() {
	if l.held != nil {
		l.engine.health.check(loading, l.held.Close())
		return
	}
	l.finishTables()
	for _, path := range l.paths {
		l.engine.health.check(loading, l.engine.dir.fs.Remove(path))
	}
}

// commitBatch replaces the records and the data with the held keys, in one synced batch.
func (l *loader) commitBatch(data store.Span) {
	batch := l.engine.NewBatch(l.held.Len())
	store.Clear(l.engine, batch, l.records)
	store.Clear(l.engine, batch, data)
	l.drain(batch.Set)
	batch.Commit(true)
}

// spill moves the held keys to a table, once they are too many for memory.
func (l *loader) spill() {
	l.recordTable = l.startTable()
	// An ingestion excises only one span. A table's deletions spare that table's own keys.
	l.engine.health.check(loading, l.recordTable.DeleteRange(l.records.Start, l.records.End))
	l.drain(l.write)
}

// drain hands over the held keys and releases them.
func (l *loader) drain(set func(key, value []byte)) {
	for reader := l.held.Reader(); len(reader) > 0; {
		_, key, value, _, err := reader.Next()
		l.engine.health.check(loading, err)
		set(key, value)
	}
	l.engine.health.check(loading, l.held.Close())
	l.held = nil
}

func (l *loader) write(key, value []byte) {
	if bytes.Compare(key, l.records.End) < 0 {
		l.engine.health.check(loading, l.recordTable.Set(key, value))
		return
	}
	if l.dataTable == nil || l.dataTable.Raw().EstimatedSize() >= uint64(l.engine.options.TargetFileSizes[bottomLevel]) {
		l.finishTable(l.dataTable)
		l.dataTable = l.startTable()
	}
	l.engine.health.check(loading, l.dataTable.Set(key, value))
}

func (l *loader) startTable() *sstable.Writer {
	e := l.engine
	path := e.dir.fs.PathJoin(e.dir.join(scratchFolder), fmt.Sprintf("%d.sst", e.scratch.Add(1)))
	file, err := e.disk.Create(path, vfs.WriteCategoryUnspecified)
	e.health.check(loading, err)
	// Written out in steps, a table does not hold up the log's syncs when it is finished.
	file = vfs.NewSyncingFile(bufferTable(file), vfs.SyncingFileOptions{BytesPerSync: e.options.BytesPerSync})
	l.paths = append(l.paths, path)
	return sstable.NewWriter(objstorageprovider.NewFileWritable(file), e.options.MakeWriterOptions(bottomLevel, e.db.TableFormat()))
}

// finishTable closes a table, if there is one, which also syncs it.
func (l *loader) finishTable(table *sstable.Writer) {
	if table != nil {
		l.engine.health.check(loading, table.Close())
	}
}

func (l *loader) finishTables() {
	l.finishTable(l.recordTable)
	l.finishTable(l.dataTable)
}
