package pebbledb

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// smallSync is the size below which a sync's time goes more to the file's metadata than to its data.
const smallSync = 32 << 10

var zeros [256 << 10]byte

// logFile is one of Pebble's write-ahead logs. It stops the node as soon as a write fails. Pebble would report such an error
// to a commit, but if Pebble is changing logs at that moment it panics, in a way that cannot be recovered and names no
// remedy.
type logFile struct {
	vfs.File
	health *health
	// onSync is told the length of each sync, before Pebble is.
	onSync func(length int64)
	// size is the file's length, which may include a recycled log's bytes. written and synced are how far this log has got.
	size, written, synced int64
}

func openLog(file vfs.File, health *health, onSync func(length int64)) (vfs.File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &logFile{File: file, health: health, onSync: onSync, size: info.Size()}, nil
}

func (f *logFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	f.written += int64(n)
	f.size = max(f.size, f.written)
	return n, f.checked("write", err)
}

// SyncData keeps zeros ahead of small writes. A sync that neither grows the file nor fills new blocks has no metadata
// to write, and takes about half as long. To Pebble the zeros end the log, as an earlier log's remains do.
//
// A large write gets just a header's worth, so that a log which was cut short can be told from one that ends.
func (f *logFile) SyncData() error {
	if f.size-f.written < chunkHeaderBytes {
		ahead := zeros[:]
		if f.written-f.synced >= smallSync {
			ahead = ahead[:chunkHeaderBytes]
		}
		n, _ := f.WriteAt(ahead, f.size) // Without them the log is only slower or in doubt, and a bad disk fails the sync.
		f.size += int64(n)
	}
	f.health.check("sync", f.File.SyncData())
	f.synced = f.written
	f.onSync(f.synced)
	return nil
}

func (f *logFile) SyncTo(length int64) (bool, error) {
	whole, err := f.File.SyncTo(length)
	return whole, f.checked("sync", err)
}

func (f *logFile) Sync() error  { return f.SyncData() }
func (f *logFile) Close() error { return f.checked("write", f.File.Close()) }

func (f *logFile) checked(action string, err error) error {
	f.health.check(action, err)
	return nil
}
