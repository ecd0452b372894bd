package pebbledb

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble panics, without naming the file, if it finds a blob file's footer damaged, if a read fails while it rewrites
// one, or if it cannot finish one. The types here see each of those first.

// blobMagic ends the footer, and so the file.
const blobMagic = "\xf0\x9f\xaa\xb3\xf0\x9f\xa6\x80"

// blobOutput is a blob file that Pebble writes. Its last write, its sync and its close never return an error, since Pebble
// would panic. They wait for space, even in a compaction, and stop the node at any other failure.
type blobOutput struct {
	vfs.File
	waiting *waitingFile
	name    string
	// failed is the error of an earlier write, after which Pebble gives the file up.
	failed error
}

func (f *blobOutput) Write(data []byte) (int, error) {
	// The last write may hold only the end of the magic.
	if tail := data[max(0, len(data)-len(blobMagic)):]; !strings.HasSuffix(blobMagic, string(tail)) {
		var n int
		n, f.failed = f.File.Write(data)
		return n, f.failed
	}
	return len(data), f.mustSucceed(func() error {
		_, err := f.File.Write(data)
		return err
	})
}

func (f *blobOutput) Sync() error     { return f.mustSucceed(f.File.Sync) }
func (f *blobOutput) SyncData() error { return f.mustSucceed(f.File.SyncData) }

// SyncTo must succeed too, because it may be part of the last write.
func (f *blobOutput) SyncTo(length int64) (whole bool, err error) {
	err = f.mustSucceed(func() (err error) {
		whole, err = f.File.SyncTo(length)
		return err
	})
	return whole, err
}

// Close has nothing to report: the file has either been synced, or been given up.
func (f *blobOutput) Close() error {
	_ = f.File.Close()
	return nil
}

// mustSucceed runs an action, waits for space if need be, and stops the node if the action fails. If Pebble has already
// given the file up, it returns the earlier error instead.
func (f *blobOutput) mustSucceed(action func() error) error {
	if f.failed != nil {
		return f.failed
	}
	compaction := f.waiting.compaction
	f.waiting.compaction = false
	if err := action(); err != nil {
		f.waiting.disk.health.check("write", fmt.Errorf("%s: %w", f.name, err))
	}
	f.waiting.compaction = compaction
	return nil
}

// blobInput is a blob file that Pebble reads. A failed read stops the node.
type blobInput struct {
	vfs.File
	name   string
	health *health
}

// openBlob wraps a blob file for reading. It stops the node if the footer is damaged.
func openBlob(file vfs.File, name string, health *health) (vfs.File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	blob := blobInput{File: file, name: name, health: health}
	footer := make([]byte, min(blobFooterBytes, info.Size()))
	_, _ = blob.ReadAt(footer, info.Size()-int64(len(footer)))
	_, err = blobIndex(name, footer)
	health.check("read", err)
	return blob, nil
}

func (f blobInput) ReadAt(data []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(data, offset)
	if n < len(data) {
		f.health.check("read", fmt.Errorf("%s: %w", f.name, err))
	}
	return n, nil
}
