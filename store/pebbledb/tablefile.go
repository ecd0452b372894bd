package pebbledb

import (
	"bufio"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const tableWriteBytes = 256 << 10

// tableFile writes a table in large pieces. Pebble writes 4 KiB at a time, and the system then spends more on the calls
// than on their bytes.
type tableFile struct {
	vfs.File
	unwritten *bufio.Writer
}

func bufferTable(file vfs.File) vfs.File {
	return tableFile{File: file, unwritten: bufio.NewWriterSize(file, tableWriteBytes)}
}

func (f tableFile) Write(data []byte) (int, error) { return f.unwritten.Write(data) }

func (f tableFile) SyncTo(length int64) (whole bool, err error) {
	if err := f.unwritten.Flush(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}

func (f tableFile) Sync() error     { return f.afterWriting(f.File.Sync) }
func (f tableFile) SyncData() error { return f.afterWriting(f.File.SyncData) }
func (f tableFile) Close() error    { return f.afterWriting(f.File.Close) }

func (f tableFile) afterWriting(action func() error) error {
	return errors.Join(f.unwritten.Flush(), action())
}
