package pebbledb

import (
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// watchedLogs stops the node as soon as writing to Pebble's log fails. Pebble reports such an error to a commit, but
// if it is changing logs at that moment it panics, in a way that cannot be recovered and that names no remedy.
type watchedLogs struct {
	vfs.FS
	health *health
}

func (w watchedLogs) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := w.FS.Create(name, category)
	return w.watch(name, file, err)
}

func (w watchedLogs) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := w.FS.ReuseForWrite(old, name, category)
	return w.watch(name, file, err)
}

func (w watchedLogs) Unwrap() vfs.FS { return w.FS }

func (w watchedLogs) watch(name string, file vfs.File, err error) (vfs.File, error) {
	if err != nil || filepath.Ext(name) != ".log" {
		return file, err
	}
	return logFile{File: file, health: w.health}, nil
}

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
