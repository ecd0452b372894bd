// Package pebbledb is the store's engine on a real disk.
//
// A data directory holds:
//
//	shardd.format  the format version, checked before anything else is read
//	shardd.lock    locked while a node runs
//	ballast/       space that is held back for when the disk fills
//	pebble/        the database
//	scratch/       large snapshots on their way in
package pebbledb

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/internal/store"
)

// Options are the choices left to the caller. The zero value works.
type Options struct {
	// Memory is the bytes for memory tables and the block cache together; 384 MiB if zero.
	Memory int64
	// Logger's Fatal is how the engine stops the node.
	Logger *zap.Logger
	// FS is the disk if nil.
	FS vfs.FS
	// Gauge, if not nil, will read this engine.
	Gauge *Gauge
}

// Engine is a store.Engine that also looks after the space on its disk.
type Engine struct {
	db        *pebble.DB
	tuning    *pebble.Options
	dir       *directory
	health    *health
	disk      *patientDisk
	reclaimer *reclaimer
	gauge     *Gauge
	scratch   atomic.Uint64 // numbers the files in the scratch folder
}

// Open opens the data directory at path, creating it if it is missing or empty.
func Open(path string, opts Options) (*Engine, error) {
	dir, err := claimDirectory(opts.FS, path)
	if err != nil {
		return nil, err
	}
	e := &Engine{dir: dir, health: newHealth(opts.Logger, path), gauge: opts.Gauge}
	_, capacity := e.MeasureDisk()
	memTable := memTableBytes(opts.Memory, capacity)
	e.disk = &patientDisk{FS: dir.fs, ballast: findBallast(dir, memTable), health: e.health}
	e.reclaimer = newReclaimer(e.health, tableBytesFor(memTable))
	e.tuning = tune(opts.Memory, memTable, e.disk, e.health, e.reclaimer.garbageRatio)
	if e.db, err = openPebble(dir.join(pebbleFolder), e.tuning); err != nil {
		advice := "check the disk, its free space and the directory's permissions"
		if pebble.IsCorruptionError(err) {
			advice = damagedAdvice
		}
		return nil, errors.Join(fmt.Errorf("cannot open the data in %s: %w; %s", path, err, advice), dir.release())
	}
	e.reclaimer.db = e.db
	e.gauge.attach(e.db)
	// This comes last, so that a directory which does not open is still one that its own release accepts.
	if err := dir.upgrade(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func openPebble(path string, tuning *pebble.Options) (*pebble.DB, error) {
	if err := checkNewestLog(tuning.FS, path); err != nil {
		return nil, err
	}
	db, err := pebble.Open(path, tuning)
	if err != nil {
		return nil, err
	}
	// A new database starts its first log in an old format, in which damage passes for the log's end. This starts another.
	if err := db.Flush(); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// NewBatch implements store.Engine.
func (e *Engine) NewBatch(size int) store.Batch {
	return &batch{changes: e.db.NewBatchWithSize(size), engine: e}
}

// Sync implements store.Engine.
func (e *Engine) Sync() {
	e.health.check("sync", e.db.LogData(nil, pebble.Sync))
}

// Get implements store.Engine.
func (e *Engine) Get(key []byte) ([]byte, bool) {
	value, closer, err := e.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, false
	}
	e.health.check("read", err)
	value = bytes.Clone(value)
	e.health.check("read", closer.Close())
	return value, true
}

// NewIterator implements store.Engine.
func (e *Engine) NewIterator(span store.Span) store.Iterator {
	return e.iterate(span, nil)
}

// NewRecentIterator implements store.Engine.
func (e *Engine) NewRecentIterator(span store.Span, after meta.Revision) store.Iterator {
	return e.iterate(span, blocksAfter(after))
}

func (e *Engine) iterate(span store.Span, filters []pebble.BlockPropertyFilter) store.Iterator {
	cursor, err := e.db.NewIter(&pebble.IterOptions{LowerBound: span.Start, UpperBound: span.End, PointKeyFilters: filters})
	e.health.check("read", err)
	return &iterator{cursor: cursor, health: e.health}
}

// NewLoader implements store.Engine.
func (e *Engine) NewLoader(records store.Span) store.Loader {
	records = store.Span{Start: bytes.Clone(records.Start), End: bytes.Clone(records.End)}
	return &loader{engine: e, records: records, held: e.db.NewBatch()}
}

// Freed implements store.Engine.
func (e *Engine) Freed(span store.Span, bytes int64) { e.reclaimer.note(span, bytes) }

// MayHaveLostWrites implements store.Engine.
func (e *Engine) MayHaveLostWrites() bool { return false }

// LossRecorded implements store.Engine.
func (e *Engine) LossRecorded() {}

// Close implements store.Engine.
func (e *Engine) Close() error {
	e.gauge.attach(nil)
	e.reclaimer.stop()
	return errors.Join(e.db.Close(), e.dir.release())
}

type batch struct {
	changes *pebble.Batch
	engine  *Engine
}

func (b *batch) Set(key, value []byte) {
	b.engine.health.check("write", b.changes.Set(key, value, nil))
}

func (b *batch) Delete(key []byte) { b.engine.health.check("write", b.changes.Delete(key, nil)) }

func (b *batch) DeleteSpan(span store.Span) {
	b.engine.Freed(span, b.engine.reclaimer.size(span))
	b.engine.health.check("write", b.changes.DeleteRange(span.Start, span.End, nil))
}

func (b *batch) Commit(sync bool) {
	health := b.engine.health
	switch {
	case !sync:
		health.check("write", b.changes.Commit(pebble.NoSync))
	case b.changes.Empty():
		b.engine.Sync() // Pebble skips an empty batch, and its sync with it.
	default:
		health.check("write", b.changes.Commit(pebble.Sync))
	}
	health.check("write", b.changes.Close())
}

type iterator struct {
	cursor *pebble.Iterator
	health *health
}

func (it *iterator) SeekGE(key []byte) bool      { return it.moved(it.cursor.SeekGE(key)) }
func (it *iterator) SeekVersion(key []byte) bool { return it.moved(it.cursor.SeekPrefixGE(key)) }
func (it *iterator) SeekLT(key []byte) bool      { return it.moved(it.cursor.SeekLT(key)) }
func (it *iterator) Next() bool                  { return it.moved(it.cursor.Next()) }
func (it *iterator) NextKey() bool               { return it.moved(it.cursor.NextPrefix()) }
func (it *iterator) Prev() bool                  { return it.moved(it.cursor.Prev()) }
func (it *iterator) Key() []byte                 { return it.cursor.Key() }
func (it *iterator) Close()                      { it.health.check("read", it.cursor.Close()) }

func (it *iterator) Value() []byte {
	value, err := it.cursor.ValueAndErr()
	it.health.check("read", err)
	return value
}

func (it *iterator) ValueLength() int {
	value := it.cursor.LazyValue()
	return value.Len()
}

// moved keeps a failed read from passing for the end of the span.
func (it *iterator) moved(found bool) bool {
	if !found {
		it.health.check("read", it.cursor.Error())
	}
	return found
}
