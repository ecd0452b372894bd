package pebbledb

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

const (
	// tableCheckTimeout keeps the restart of a large node well within the time after which its replicas are rebuilt elsewhere.
	tableCheckTimeout = time.Minute
	// tableReaders is how many files are checked at once. Each reader holds one whole file in memory.
	tableReaders = 4
	// noticeableBytes take long enough to read that the log should say why the node has not started.
	noticeableBytes = 1 << 30
)

// liveFile is a table or a blob file that the manifest lists.
type liveFile struct {
	name     string
	size     int64
	modified time.Time
}

// checkTables requires every table and blob file to exist, with the right size. After a crash it checks no more, since
// shards may be waiting for this node, and each block is checked whenever it is read. After a clean stop, or once damage has
// been seen, it also reads the files.
func (c *startupCheck) checkTables(manifest manifestScan) error {
	files, err := c.liveFiles()
	if pebble.IsCorruptionError(err) {
		return damaged(manifest.name, "cannot be loaded (%v)", err)
	}
	if err != nil {
		return err
	}
	var total int64
	for i := range files {
		if err := c.checkSize(&files[i], manifest); err != nil {
			return err
		}
		total += files[i].size
	}
	if !c.state.Closed && !c.state.Damaged {
		return nil
	}
	if total >= noticeableBytes {
		c.log.Info("reading the data, to check it before the node starts", zap.Int64("bytes", total))
	}
	return c.readTables(files)
}

// checkSize compares a file's size with the manifest's, and fills in when the file was modified.
func (c *startupCheck) checkSize(file *liveFile, manifest manifestScan) error {
	info, err := c.dir.fs.Stat(c.dir.join(file.name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return damaged(file.name, "is missing, though %s lists it", manifest.name)
	case err != nil:
		return err
	case info.Size() != file.size:
		return damaged(file.name, "has %d bytes, and should have %d", info.Size(), file.size)
	}
	file.modified = info.ModTime()
	return nil
}

// liveFiles lists the tables and blob files in the manifest. It has Pebble load the manifest, and nothing else.
func (c *startupCheck) liveFiles() (files []liveFile, err error) {
	db, err := pebble.Open(c.dir.join(pebbleFolder), &pebble.Options{
		FS: manifestOnlyFS{c.dir.fs}, ReadOnly: true, DisableConsistencyCheck: true, Comparer: comparer, Logger: c.options.Logger,
	})
	if err != nil {
		return nil, err
	}
	// No other call of Pebble's gives the blob files.
	version := db.DebugCurrentVersion()
	for _, level := range version.Levels {
		for table := range level.All() {
			file := table.TableBacking
			files = append(files, liveFile{name: tableName(fileNumber(file.DiskFileNum)), size: int64(file.Size)})
		}
	}
	for blob := range version.BlobFiles.All() {
		files = append(files, liveFile{name: blobName(fileNumber(blob.Physical.FileNum)), size: int64(blob.Physical.Size)})
	}
	// Virtual tables share a file.
	slices.SortFunc(files, func(a, b liveFile) int { return strings.Compare(a.name, b.name) })
	return slices.Compact(files), db.Close()
}

// manifestOnlyFS hides the logs, which Pebble would replay. It takes no lock, since the whole directory has one.
type manifestOnlyFS struct{ vfs.FS }

func (d manifestOnlyFS) List(folder string) ([]string, error) {
	names, err := d.FS.List(folder)
	return slices.DeleteFunc(names, func(name string) bool { return filepath.Ext(name) == ".log" }), err
}

func (manifestOnlyFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// readTables verifies the files' checksums until tableCheckTimeout, or to the end if damage is known to be there. It begins
// with the files that changed last, which include any that another program has touched.
func (c *startupCheck) readTables(files []liveFile) error {
	slices.SortFunc(files, func(a, b liveFile) int { return b.modified.Compare(a.modified) })
	began := time.Now()
	inTime := func() bool { return c.state.Damaged || time.Since(began) < tableCheckTimeout }
	var taken atomic.Int64
	readers, ctx := errgroup.WithContext(context.Background())
	for range min(tableReaders, 2*runtime.GOMAXPROCS(0)) {
		readers.Go(func() (err error) {
			var data []byte
			for err == nil && ctx.Err() == nil && inTime() {
				next := int(taken.Add(1)) - 1
				if next >= len(files) {
					break
				}
				data, err = readFile(c.dir.fs, c.dir.join(files[next].name), data)
				if err == nil {
					err = c.checkContents(files[next].name, data)
				}
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return err
	}
	if left := len(files) - int(taken.Load()); left > 0 {
		c.log.Info("starting with the oldest files unread; they are checked as they are used", zap.Int("files", left))
	}
	return nil
}

func (c *startupCheck) checkContents(name string, data []byte) error {
	if filepath.Ext(name) == ".blob" {
		return checkBlobFile(name, data)
	}
	blocks, err := tableBlocks(data, c.options.MakeReaderOptions())
	if err != nil {
		return damaged(name, "cannot be read (%v)", err)
	}
	return checkBlocks(name, data, blocks...)
}

// tableBlocks lists the blocks of a table. It checks the footer and the indexes as it reads them.
func tableBlocks(data []byte, options sstable.ReaderOptions) ([]block.Handle, error) {
	table, err := sstable.NewMemReader(data, options)
	if err != nil {
		return nil, err
	}
	defer table.Close()
	layout, err := table.Layout()
	if err != nil {
		return nil, err
	}
	blocks := slices.Concat(layout.Index, layout.ValueBlock, []block.Handle{
		layout.TopIndex, layout.RangeDel, layout.RangeKey, layout.ValueIndex,
		layout.Properties, layout.MetaIndex, layout.BlobReferenceIndex,
	})
	for _, data := range layout.Data {
		blocks = append(blocks, data.Handle)
	}
	for _, filter := range layout.Filter {
		blocks = append(blocks, filter.Handle)
	}
	return slices.DeleteFunc(blocks, func(b block.Handle) bool { return b.Length == 0 }), nil
}

// checkBlocks verifies the checksums of blocks, without decompressing them. A block is followed by its kind of compression
// (1 byte), and a checksum of both (4).
func checkBlocks(name string, data []byte, blocks ...block.Handle) error {
	for _, b := range blocks {
		end := b.Offset + b.Length + 1
		if end+4 > uint64(len(data)) || binary.LittleEndian.Uint32(data[end:]) != pebbleChecksum(data[b.Offset:end]) {
			return damaged(name, "fails its checksum in the block at byte %d", b.Offset)
		}
	}
	return nil
}
