package pebbledb

import (
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// carefulDisk is the file system as Pebble gets it.
type carefulDisk struct {
	vfs.FS
	health *health
}

func (d carefulDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// A marker names the current manifest. Pebble creates both before it syncs their folder, so a power cut could keep
	// the marker alone, and the database would never open again.
	if strings.HasPrefix(d.PathBase(name), "marker.") {
		if err := syncFolder(d.FS, d.PathDir(name)); err != nil {
			return nil, err
		}
	}
	file, err := d.FS.Create(name, category)
	return d.watch(name, file, err)
}

func (d carefulDisk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.ReuseForWrite(old, name, category)
	return d.watch(name, file, err)
}

func (d carefulDisk) Unwrap() vfs.FS { return d.FS }

func (d carefulDisk) watch(name string, file vfs.File, err error) (vfs.File, error) {
	if err != nil || filepath.Ext(name) != ".log" {
		return file, err
	}
	return logFile{File: file, health: d.health}, nil
}

// logFile stops the node as soon as writing to Pebble's log fails. Pebble reports such an error to a commit, but
// if it is changing logs at that moment it panics, in a way that cannot be recovered and that names no remedy.
type logFile struct {
	vfs.File
	health *health
}

func (f logFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	return n, f.checked("write", err)
}

func (f logFile) SyncTo(length int64) (bool, error) {
	whole, err := f.File.SyncTo(length)
	return whole, f.checked("sync", err)
}

func (f logFile) Sync() error     { return f.checked("sync", f.File.Sync()) }
func (f logFile) SyncData() error { return f.checked("sync", f.File.SyncData()) }
func (f logFile) Close() error    { return f.checked("write", f.File.Close()) }

func (f logFile) checked(action string, err error) error {
	f.health.check(action, err)
	return nil
}
