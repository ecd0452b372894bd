package pebbledb

import (
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	spacePause = 20 * time.Millisecond
	// compactionPause follows a compaction that ran out of space. Pebble would try it again at once.
	compactionPause = time.Second
)

// IsNoSpace reports whether an error says that the disk, or the user's quota on it, is used up.
func IsNoSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// waitingFS is a file system on which a write that finds no space first takes the ballast's, and then waits. A node that
// waits for its log looks dead to the others, and carries on when there is room. Only a compaction fails instead of waiting,
// which frees what the compaction has written.
//
// A sync is never tried again, whatever its error: the system may have dropped the pages that it could not write.
type waitingFS struct {
	vfs.FS
	ballast *ballast
	health  *health
	// compactionFailed says that a compaction ran out of space, so the next one must first wait for compactionPause.
	compactionFailed atomic.Bool
	// names keeps a file from being reused or removed while it is emptied.
	names sync.RWMutex
}

func (d *waitingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f := &waitingFile{disk: d, compaction: category == "pebble-compaction" || category == blobRewriteCategory}
	if f.compaction && d.compactionFailed.Swap(false) {
		time.Sleep(compactionPause)
	}
	return f.open(func() (vfs.File, error) { return d.FS.Create(name, category) })
}

func (d *waitingFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f := &waitingFile{disk: d}
	return f.open(func() (vfs.File, error) {
		d.names.RLock()
		defer d.names.RUnlock()
		return d.FS.ReuseForWrite(old, name, category)
	})
}

func (d *waitingFS) Rename(old, name string) error {
	return d.retryNoSpace(false, func() error { return d.FS.Rename(old, name) })
}

func (d *waitingFS) Remove(name string) error {
	d.names.RLock()
	defer d.names.RUnlock()
	return d.FS.Remove(name)
}

// empty replaces a file with an empty one of the same name. It does nothing if the file is gone.
func (d *waitingFS) empty(name string) error {
	d.names.Lock()
	defer d.names.Unlock()
	if _, err := d.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	// Creating the file anew would lose the name, if the disk then refused the new file.
	draft := d.PathJoin(d.PathDir(name), "empty")
	file, err := d.FS.Create(draft, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), d.FS.Rename(draft, name))
}

func (d *waitingFS) Unwrap() vfs.FS { return d.FS }

// retryNoSpace repeats an action for as long as it fails for lack of space. A compaction's action is repeated only while
// there is ballast to give up.
func (d *waitingFS) retryNoSpace(compaction bool, action func() error) error {
	err := action()
	for IsNoSpace(err) && d.ballast.release() {
		err = action()
	}
	if !IsNoSpace(err) {
		return err
	}
	if compaction {
		d.compactionFailed.Store(true)
		return err
	}
	d.health.awaitingSpace.Add(1)
	defer d.health.awaitingSpace.Add(-1)
	for ; IsNoSpace(err); err = action() {
		d.health.noSpace(err, time.Now())
		time.Sleep(spacePause)
	}
	return err
}

// waitingFile is a file of a waitingFS.
type waitingFile struct {
	vfs.File
	disk       *waitingFS
	compaction bool
}

func (f *waitingFile) open(open func() (vfs.File, error)) (vfs.File, error) {
	err := f.disk.retryNoSpace(f.compaction, func() (err error) {
		f.File, err = open()
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (f *waitingFile) Write(data []byte) (written int, err error) {
	err = f.disk.retryNoSpace(f.compaction, func() error {
		n, err := f.File.Write(data[written:])
		written += n
		return err
	})
	return written, err
}
