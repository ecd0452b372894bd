package pebbledb

import (
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// checkedFS is the file system that Pebble is given. It wraps each kind of file so as to record sync points, to buffer
// writes, and to catch the failures at which Pebble would panic.
type checkedFS struct {
	*waitingFS
	recorder *syncRecorder
	rewrites *blobRewrites
}

// listener adds to health's listener the events that cannot be inferred from file operations alone.
func (d checkedFS) listener() *pebble.EventListener {
	listener := d.health.listener()
	listener.BlobFileRewriteBegin = d.rewrites.began
	listener.BlobFileRewriteEnd = d.rewrites.ended
	listener.ManifestCreated = func(info pebble.ManifestCreateInfo) {
		if info.Err == nil {
			d.recorder.manifestSwitched()
		}
	}
	return listener
}

func (d checkedFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := d.waitingFS.Open(name, options...)
	if err != nil || filepath.Ext(name) != ".blob" {
		return file, err
	}
	return openBlob(file, inPebble(d.PathBase(name)), d.health)
}

func (d checkedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// A marker file names the current manifest. Pebble creates both before it syncs their folder, so a power cut could keep
	// the marker alone, and the database would never open again.
	if strings.HasPrefix(d.PathBase(name), "marker.") {
		if err := syncFolder(d.waitingFS, d.PathDir(name)); err != nil {
			return nil, err
		}
	}
	if category == blobRewriteCategory {
		if err := d.rewrites.creating(name); err != nil {
			return nil, err
		}
	}
	file, err := d.waitingFS.Create(name, category)
	return d.wrap(name, file, err)
}

func (d checkedFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.waitingFS.ReuseForWrite(old, name, category)
	return d.wrap(name, file, err)
}

func (d checkedFS) Unwrap() vfs.FS { return d.waitingFS }

// wrap gives a file that was just opened for writing the wrapper for its kind.
func (d checkedFS) wrap(name string, file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	switch kind := filepath.Ext(name); {
	case kind == ".log":
		number := numberOf(name)
		return openLog(file, d.health, func(length int64) { d.recorder.logSynced(syncPoint{number, length}) })
	case kind == ".sst":
		return bufferTable(file), nil
	case kind == ".blob":
		return &blobOutput{File: bufferTable(file), waiting: file.(*waitingFile), name: inPebble(d.PathBase(name))}, nil
	case strings.HasPrefix(d.PathBase(name), manifestPrefix):
		return &manifestFile{File: file, recorder: d.recorder, written: syncPoint{File: numberOf(name)}}, nil
	default:
		return file, nil
	}
}

// manifestFile records a sync point at each sync of the manifest. Pebble deletes the files that an edit replaces only after
// the sync has returned.
type manifestFile struct {
	vfs.File
	recorder *syncRecorder
	written  syncPoint
}

func (f *manifestFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	f.written.Length += int64(n)
	return n, err
}

func (f *manifestFile) Sync() error {
	if err := f.File.Sync(); err != nil {
		return err
	}
	f.recorder.manifestSynced(f.written)
	return nil
}
