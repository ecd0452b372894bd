package pebbledb

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/store"
)

// ErrRefused means that a directory is in use, damaged, in a newer format, or not a data directory. It was left untouched.
var ErrRefused = errors.New("refusing the data directory")

const (
	formatFile    = "shardd.format"
	syncStateFile = "shardd.synced"
	lockFile      = "shardd.lock"
	ballastFolder = "ballast"
	pebbleFolder  = "pebble"
	scratchFolder = "scratch"

	formatLine = "shardd data, format %d\n"
	// draftSuffix is on a file until it is whole.
	draftSuffix = ".new"
	// From this format on, a directory without syncStateFile is damaged.
	firstSyncStateFormat = 2
)

// directory is a data directory that this engine has to itself.
type directory struct {
	fs   vfs.FS
	path string
	lock io.Closer
	// format is what the format file says. It is below store.FormatVersion until upgrade has run.
	format int
}

// lockDirectory takes a data directory for this engine, creating it if need be. A nil disk means the real one.
func lockDirectory(disk vfs.FS, path string) (*directory, error) {
	d := &directory{fs: cmp.Or[vfs.FS](disk, privateFS{vfs.Default}), path: path}
	err := d.prepare()
	if err == nil {
		return d, nil
	}
	if !errors.Is(err, ErrRefused) {
		err = fmt.Errorf("cannot use the data directory %s: %w; check the path and its permissions", path, err)
	}
	return nil, errors.Join(err, d.release())
}

// prepare creates, inspects and locks the directory, and formats it if it is new.
func (d *directory) prepare() error {
	if err := d.create(d.path); err != nil {
		return err
	}
	formatted, err := d.inspect()
	if err != nil {
		return err
	}
	if err := d.acquireLock(); err != nil || formatted {
		return err
	}
	if err := d.replace(d.fs, syncStateFile, new(syncState).wholeFile()); err != nil {
		return err
	}
	return d.writeFormat()
}

// prepareFolders creates the ballast and scratch folders, and deletes what an earlier run left in the scratch folder.
func (d *directory) prepareFolders() error {
	return cmp.Or(d.create(d.join(ballastFolder)), d.create(d.join(scratchFolder)), d.empty(d.join(scratchFolder)))
}

// empty deletes what a folder holds. It keeps the folder itself, which could not be made again on a full disk.
func (d *directory) empty(folder string) error {
	names, err := d.fs.List(folder)
	for _, name := range names {
		err = cmp.Or(err, d.fs.RemoveAll(d.fs.PathJoin(folder, name)))
	}
	return err
}

// create makes a folder and its missing parents, durably.
func (d *directory) create(path string) error {
	info, err := d.fs.Stat(path)
	if err == nil && !info.IsDir() {
		return d.refuse("it is a file; give --data a directory")
	}
	parent := d.fs.PathDir(path)
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := d.create(parent); err != nil {
		return err
	}
	if err := d.fs.MkdirAll(path, privateFolder); err != nil {
		return err
	}
	return syncFolder(d.fs, parent)
}

// inspect accepts a directory in a known format, and an unformatted one that holds no more than a crash in prepare can
// leave. It only reads.
func (d *directory) inspect() (formatted bool, err error) {
	names, err := d.fs.List(d.path)
	if err != nil {
		return false, err
	}
	if slices.Contains(names, formatFile) {
		return true, d.checkFormat()
	}
	allowed := []string{"lost+found", lockFile, syncStateFile, syncStateFile + draftSuffix, formatFile + draftSuffix}
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(allowed, name) })
	if slices.Contains(names, pebbleFolder) {
		return false, d.refuse("its file " + formatFile + " is missing; restore that file, or give --data an empty directory")
	}
	if len(names) > 0 {
		return false, d.refuse(fmt.Sprintf("it holds %q and is not shardd's; give --data an empty or a new directory", slices.Min(names)))
	}
	return false, nil
}

// checkFormat reads the format file, and refuses a format that is newer than this release's.
func (d *directory) checkFormat() error {
	file, err := d.fs.Open(d.join(formatFile))
	if err != nil {
		return err
	}
	defer file.Close()
	line, err := io.ReadAll(io.LimitReader(file, 1<<10))
	if err != nil {
		return err
	}
	var version int
	if _, err := fmt.Sscanf(string(line), formatLine, &version); err != nil || version < 1 {
		return d.refuse("its file " + formatFile + " names no format; restore that file, or give --data an empty directory")
	}
	if version > store.FormatVersion {
		return d.refuse(fmt.Sprintf("its file %s says format %d, and this shardd reads only up to %d; run a newer shardd",
			formatFile, version, store.FormatVersion))
	}
	d.format = version
	return nil
}

// upgrade moves a directory of an earlier format to this one, which earlier releases refuse. Every record keeps its
// meaning, so only the format file changes, in one rename.
func (d *directory) upgrade() error {
	if d.format == store.FormatVersion {
		return nil
	}
	if err := d.writeFormat(); err != nil {
		return fmt.Errorf("cannot upgrade %s from format %d: %w; check the disk and its free space", d.path, d.format, err)
	}
	return nil
}

// acquireLock takes the lock file, and refuses a directory that another node holds.
func (d *directory) acquireLock() (err error) {
	path := d.path
	if d.real() {
		// Within a process locks go by name, so every way to the directory must give the same one.
		path, err = filepath.Abs(path)
		if err != nil {
			return err
		}
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return err
		}
	}
	d.lock, err = d.fs.Lock(d.fs.PathJoin(path, lockFile))
	if _, unwritable := errors.AsType[*fs.PathError](err); err != nil && !unwritable {
		return d.refuse("it is in use by another node; stop that node, or give --data another directory")
	}
	return err
}

func (d *directory) writeFormat() error {
	if err := d.replace(d.fs, formatFile, fmt.Appendf(nil, formatLine, store.FormatVersion)); err != nil {
		return err
	}
	d.format = store.FormatVersion
	return nil
}

// replace writes a whole file, atomically and durably.
func (d *directory) replace(disk vfs.FS, name string, data []byte) error {
	path := d.join(name)
	draft, err := disk.Create(path+draftSuffix, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := disk.Rename(path+draftSuffix, path); err != nil {
		return err
	}
	return syncFolder(disk, d.path)
}

// readFile reads a whole file, into buffer if that is large enough.
func readFile(disk vfs.FS, path string, buffer []byte) ([]byte, error) {
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	buffer = slices.Grow(buffer[:0], int(info.Size()))[:info.Size()]
	_, err = io.ReadFull(file, buffer)
	return buffer, err
}

func syncFolder(disk vfs.FS, path string) error {
	folder, err := disk.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func (d *directory) refuse(why string) error { return fmt.Errorf("%w %s: %s", ErrRefused, d.path, why) }

// explain adds to an error from opening the database what the operator should do.
func (d *directory) explain(err error) error {
	switch {
	case errors.Is(err, ErrRefused):
		return err
	case pebble.IsCorruptionError(err):
		return d.refuse(fmt.Sprintf("%v; %s", err, damagedAdvice))
	default:
		return fmt.Errorf("cannot open the data in %s: %w; check the disk, its free space and the directory's permissions", d.path, err)
	}
}

// real reports whether the directory is on the operating system's file system, rather than a test's.
func (d *directory) real() bool { return vfs.Root(d.fs) == vfs.Default }

func (d *directory) join(name string) string { return d.fs.PathJoin(d.path, name) }

func (d *directory) release() error {
	if d.lock == nil {
		return nil
	}
	return d.lock.Close()
}
