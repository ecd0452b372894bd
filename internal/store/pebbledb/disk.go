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
	return d.wrap(name, file, err)
}

func (d carefulDisk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.ReuseForWrite(old, name, category)
	return d.wrap(name, file, err)
}

func (d carefulDisk) Unwrap() vfs.FS { return d.FS }

func (d carefulDisk) wrap(name string, file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	switch filepath.Ext(name) {
	case ".log":
		return openLog(file, d.health)
	case ".sst", ".blob":
		return bufferTable(file), nil
	default:
		return file, nil
	}
}
