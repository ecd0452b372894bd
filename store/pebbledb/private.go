package pebbledb

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	privateFile, privateFolder fs.FileMode = 0o600, 0o700
	groupAndOtherBits          fs.FileMode = 0o077
)

// privateFS is the real disk, on which what is created is for its owner alone. Pebble leaves that to the umask,
// which belongs to the whole process, and so to any program that embeds a node.
type privateFS struct{ vfs.FS }

func (d privateFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.Create(name, category)
	d.protect(name, err)
	return file, err
}

func (d privateFS) Lock(name string) (io.Closer, error) {
	lock, err := d.FS.Lock(name)
	d.protect(name, err)
	return lock, err
}

func (d privateFS) MkdirAll(path string, _ os.FileMode) error {
	return d.FS.MkdirAll(path, privateFolder)
}

func (d privateFS) Unwrap() vfs.FS { return d.FS }

// protect makes a file private, if it was created. That can fail only on a file system without modes, about which the
// failure of makePrivate has already warned. The folder is private already.
func (privateFS) protect(name string, creation error) {
	if creation == nil {
		_ = os.Chmod(name, privateFile)
	}
}

// makePrivate takes away the rights of others to a directory that was there before, and to the node's files in it.
// It does all that it can, and returns the first failure.
func (d *directory) makePrivate() (failure error) {
	if !d.real() {
		return nil
	}
	for _, folder := range []string{d.path, d.join(pebbleFolder), d.join(ballastFolder), d.join(scratchFolder)} {
		failure = cmp.Or(failure, revokeOthers(folder))
		entries, _ := os.ReadDir(folder) // Opening the database reports a folder that cannot be read.
		for _, entry := range entries {
			if entry.Type().IsRegular() {
				failure = cmp.Or(failure, revokeOthers(filepath.Join(folder, entry.Name())))
			}
		}
	}
	return failure
}

// revokeOthers removes the group's and others' permissions from a path, if it exists.
func revokeOthers(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || info.Mode()&groupAndOtherBits == 0 {
		return err
	}
	return os.Chmod(path, info.Mode()&^groupAndOtherBits)
}
