package pebbledb

import (
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// carefulDisk is the file system as Pebble gets it.
type carefulDisk struct {
	*patientDisk
	marker   *marker
	rewrites *blobRewrites
}

func newCarefulDisk(disk *patientDisk, marker *marker) carefulDisk {
	return carefulDisk{patientDisk: disk, marker: marker, rewrites: &blobRewrites{disk: disk}}
}

// listener hears what the disk cannot tell from Pebble's files alone.
func (d carefulDisk) listener() *pebble.EventListener {
	listener := d.health.listener()
	listener.BlobFileRewriteBegin = d.rewrites.began
	listener.BlobFileRewriteEnd = d.rewrites.ended
	listener.ManifestCreated = func(info pebble.ManifestCreateInfo) {
		if info.Err == nil {
			d.marker.manifestSwitched()
		}
	}
	return listener
}

func (d carefulDisk) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := d.patientDisk.Open(name, options...)
	if err != nil || filepath.Ext(name) != ".blob" {
		return file, err
	}
	return openBlob(file, inPebble(d.PathBase(name)), d.health)
}

func (d carefulDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	// A marker names the current manifest. Pebble creates both before it syncs their folder, so a power cut could keep
	// the marker alone, and the database would never open again.
	if strings.HasPrefix(d.PathBase(name), "marker.") {
		if err := syncFolder(d.patientDisk, d.PathDir(name)); err != nil {
			return nil, err
		}
	}
	if category == blobRewriteCategory {
		if err := d.rewrites.creating(name); err != nil {
			return nil, err
		}
	}
	file, err := d.patientDisk.Create(name, category)
	return d.wrap(name, file, err)
}

func (d carefulDisk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.patientDisk.ReuseForWrite(old, name, category)
	return d.wrap(name, file, err)
}

func (d carefulDisk) Unwrap() vfs.FS { return d.patientDisk }

func (d carefulDisk) wrap(name string, file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	switch kind := filepath.Ext(name); {
	case kind == ".log":
		number := numberOf(name)
		return openLog(file, d.health, func(length int64) { d.marker.logSynced(mark{number, length}) })
	case kind == ".sst":
		return bufferTable(file), nil
	case kind == ".blob":
		return &blobOutput{File: bufferTable(file), patient: file.(*patientFile), name: inPebble(d.PathBase(name))}, nil
	case strings.HasPrefix(d.PathBase(name), manifestPrefix):
		return &manifestFile{File: file, marker: d.marker, written: mark{File: numberOf(name)}}, nil
	default:
		return file, nil
	}
}

// manifestFile marks each sync. Pebble deletes the files that an edit replaces only after that.
type manifestFile struct {
	vfs.File
	marker  *marker
	written mark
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
	f.marker.manifestSynced(f.written)
	return nil
}
