// Package pebbledb is the store's engine on a real disk.
//
// A data directory holds:
//
//	shardd.format  the format version, checked before anything else is read
//	shardd.lock    locked while a node runs
//	shardd.synced  how far the database's logs and manifest were synced, which tells damage from a crash
//	ballast/       space that is held back for when the disk fills
//	pebble/        the database
//	scratch/       large snapshots on their way in
//
// engine.go, loader.go and options.go put store.Engine on Pebble, and directory.go locks and formats the directory.
// Three jobs surround them:
//
//   - Telling damage from a crash. syncstate.go records how far files were synced. Before Pebble opens, startupcheck.go
//     compares the files with that record, using logcheck.go, manifestcheck.go, tablecheck.go and blobcheck.go.
//   - Stopping the node when the disk fails. health.go decides, and checkedfs.go wraps Pebble's files to tell it.
//   - Surviving a full disk. nospace.go makes writes wait, ballast.go holds space back, space.go measures the disk, and
//     reclaim.go and compact.go give back the space of deleted data. clutter.go has them compact what slows scans too.
package pebbledb

import (
	"bytes"
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"

	"github.com/shardd/shardd/internal/meta"
	"github.com/shardd/shardd/store"
)

// Options are the choices left to the caller. The zero value works.
type Options struct {
	// Memory is the bytes for memory tables and the block cache together; 384 MiB if zero.
	Memory int64
	// OpenFiles is about how many files the engine keeps open; 1,000 if zero.
	OpenFiles int
	// Logger's Fatal is how the engine stops the node.
	Logger *zap.Logger
	// FS is the disk if nil.
	FS vfs.FS
	// Boot names the run of the operating system, for an FS that is not the disk. Without it, any crash may have been a power cut.
	Boot string
	// Gauge, if not nil, will read this engine.
	Gauge *Gauge
}

// Engine is a store.Engine that also looks after the space on its disk.
type Engine struct {
	db        *pebble.DB
	options   *pebble.Options
	dir       *directory
	health    *health
	disk      *waitingFS
	recorder  *syncRecorder
	reclaimer *reclaimer
	gauge     *Gauge
	scratch   atomic.Uint64 // numbers the files in the scratch folder
}

// Open opens the data directory at path, creating it if it is missing or empty.
func Open(path string, opts Options) (*Engine, error) {
	dir, err := lockDirectory(opts.FS, path)
	if err != nil {
		return nil, err
	}
	e := &Engine{dir: dir, health: newHealth(opts.Logger, path), gauge: cmp.Or(opts.Gauge, new(Gauge))}
	_, capacity := e.MeasureDisk()
	memTable := memTableBytes(opts.Memory, capacity)
	e.disk = &waitingFS{FS: dir.fs, ballast: findBallast(dir, memTable), health: e.health}
	e.recorder = &syncRecorder{disk: e.disk, boot: currentBoot(opts.Boot, dir)}
	e.health.foundDamage = e.foundDamage
	e.reclaimer = newReclaimer(e.health, tableBytesFor(memTable))
	disk := checkedFS{waitingFS: e.disk, recorder: e.recorder, rewrites: &blobRewrites{disk: e.disk}}
	e.options = pebbleOptions(opts.Memory, memTable, disk, e.reclaimer)
	e.options.MaxOpenFiles = opts.OpenFiles
	if err := e.open(); err != nil {
		return nil, errors.Join(dir.explain(err), e.recorder.close(false), dir.release())
	}
	e.reclaimer.db = e.db
	e.gauge.attach(e.db)
	// This comes last, so that a directory which does not open is still one that its own release accepts.
	if err := dir.upgrade(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// open checks the directory and opens Pebble. It changes nothing until the check has passed.
func (e *Engine) open() error {
	start, err := checkDirectory(e.dir, e.options, e.recorder.boot, e.health.log)
	if err != nil {
		return err
	}
	if err := e.dir.makePrivate(); err != nil {
		e.health.log.Warn("cannot make the data directory private; give it to the node's user", zap.Error(err))
	}
	if err := e.dir.prepareFolders(); err != nil {
		return err
	}
	// Any doubt is durable before Pebble drops the log that caused it.
	if err := e.recorder.open(e.dir, start); err != nil {
		return err
	}
	e.db, err = pebble.Open(e.dir.join(pebbleFolder), e.options)
	if err != nil {
		return err
	}
	// A new database starts its first log in an old format, in which damage passes for the log's end. This starts another.
	if err := e.db.Flush(); err != nil {
		return errors.Join(err, e.db.Close())
	}
	return nil
}

// foundDamage makes sure that the next start refuses the directory, and gives the error the file's name.
func (e *Engine) foundDamage(err error) error {
	e.recorder.noteDamage()
	return nameDamagedFile(e.dir, err)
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
	return &iterator{cursor: cursor, health: e.health, reclaimer: e.reclaimer, span: span}
}

// NewLoader implements store.Engine.
func (e *Engine) NewLoader(records store.Span) store.Loader {
	records = store.Span{Start: bytes.Clone(records.Start), End: bytes.Clone(records.End)}
	return &loader{engine: e, records: records, held: e.db.NewBatch()}
}

// Freed implements store.Engine.
func (e *Engine) Freed(span store.Span, bytes int64) { e.reclaimer.note(span, bytes) }

// MayHaveLostWrites implements store.Engine.
func (e *Engine) MayHaveLostWrites() bool { return e.recorder.doubtful() }

// LossRecorded implements store.Engine.
func (e *Engine) LossRecorded() { e.recorder.forgetDoubt() }

// Close implements store.Engine.
func (e *Engine) Close() error {
	e.gauge.attach(nil)
	e.reclaimer.stop()
	err := errors.Join(e.flushIngestions(), e.db.Close())
	return errors.Join(err, e.recorder.close(err == nil), e.dir.release())
}

// flushIngestions gets the tables of a snapshot into the manifest, where the next startup check finds them. Until the memory
// tables before them are flushed, only the log names them.
func (e *Engine) flushIngestions() error {
	if e.scratch.Load() == 0 || e.db.Metrics().MemTable.Count == 1 {
		return nil
	}
	return e.db.Flush()
}

// batch is a store.Batch. Any error stops the node.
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

// iterator is a store.Iterator. Any error stops the node.
type iterator struct {
	cursor    *pebble.Iterator
	health    *health
	reclaimer *reclaimer
	span      store.Span
	// rows counts the moves that a scan makes.
	rows int
}

func (it *iterator) SeekGE(key []byte) bool      { return it.moved(it.cursor.SeekGE(key)) }
func (it *iterator) SeekVersion(key []byte) bool { return it.moved(it.cursor.SeekPrefixGE(key)) }
func (it *iterator) SeekLT(key []byte) bool      { return it.moved(it.cursor.SeekLT(key)) }
func (it *iterator) Next() bool                  { return it.moved(it.cursor.Next()) }
func (it *iterator) Key() []byte                 { return it.cursor.Key() }

func (it *iterator) NextKey() bool {
	it.rows++
	return it.moved(it.cursor.NextPrefix())
}

func (it *iterator) Prev() bool {
	it.rows++
	return it.moved(it.cursor.Prev())
}

func (it *iterator) Close() {
	if it.rows > 0 {
		it.reclaimer.noteScan(it.span, it.rows, it.Passed())
	}
	it.health.check("read", it.cursor.Close())
}

func (it *iterator) Value() []byte {
	value, err := it.cursor.ValueAndErr()
	it.health.check("read", err)
	return value
}

func (it *iterator) ValueLength() int {
	value := it.cursor.LazyValue()
	return value.Len()
}

func (it *iterator) Passed() int { return int(it.cursor.Stats().InternalStats.PointCount) }

// moved passes on the result of a move. It checks for an error first, so that a failed read is not taken for the span's end.
func (it *iterator) moved(found bool) bool {
	if !found {
		it.health.check("read", it.cursor.Error())
	}
	return found
}
