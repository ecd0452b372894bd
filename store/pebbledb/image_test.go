package pebbledb

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/internal/test/expect"
)

// image is the files of a directory.
type image map[string][]byte

func imageOf(t testing.TB, disk vfs.FS) image {
	files := image{}
	for _, folder := range []string{"", pebbleFolder, scratchFolder} {
		names, _ := disk.List(filepath.Join("data", folder))
		for _, name := range names {
			path := filepath.Join("data", folder, name)
			if info, err := disk.Stat(path); err == nil && !info.IsDir() {
				files[filepath.Join(folder, name)], err = readFile(disk, path, nil)
				expect.NoError(t, err)
			}
		}
	}
	return files
}

func (files image) disk(t testing.TB) *vfs.MemFS {
	disk := vfs.NewCrashableMem()
	expect.NoError(t, errors.Join(disk.MkdirAll("data/"+pebbleFolder, privateFolder), disk.MkdirAll("data/"+scratchFolder, privateFolder)))
	for name, data := range files {
		file, err := disk.Create("data/"+name, vfs.WriteCategoryUnspecified)
		expect.NoError(t, err)
		_, err = file.Write(slices.Clone(data)) // A file may change what it is given to write.
		expect.NoError(t, errors.Join(err, file.Sync(), file.Close()))
	}
	for _, folder := range []string{"", "data", "data/" + pebbleFolder} {
		expect.NoError(t, syncFolder(disk, folder))
	}
	return disk
}

// with has other contents in one file, or lacks it if they are nil.
func (files image) with(name string, data []byte) image {
	changed := maps.Clone(files)
	if changed[name] = data; data == nil {
		delete(changed, name)
	}
	return changed
}

func (files image) newest(kind string) (newest string) {
	for name := range files {
		if strings.Contains(name, kind) && !strings.Contains(name, "marker") {
			newest = max(newest, name)
		}
	}
	return newest
}
