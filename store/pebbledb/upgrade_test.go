package pebbledb

import (
	"errors"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/store"
)

// writeFormatOne makes a directory with only what the first release kept in one: the format file and the database.
func writeFormatOne(t *testing.T, disk vfs.FS, path, key, value string) {
	dir := &directory{fs: disk, path: path}
	expect.NoError(t, dir.create(path))
	file, err := disk.Create(dir.join(formatFile), vfs.WriteCategoryUnspecified)
	expect.NoError(t, err)
	_, err = fmt.Fprintf(file, formatLine, 1)
	expect.NoError(t, errors.Join(err, file.Sync(), file.Close()))
	db, err := pebble.Open(dir.join(pebbleFolder), &pebble.Options{FS: disk, Comparer: comparer, FormatMajorVersion: pebble.FormatValueSeparation})
	expect.NoError(t, err)
	expect.NoError(t, errors.Join(db.Flush(), db.Set([]byte(key), []byte(value), pebble.Sync), db.Close(), syncFolder(disk, path)))
}

func TestUpgradesFormatOneDespiteACrashAtAnyStep(t *testing.T) {
	disk := vfs.NewCrashableMem()
	writeFormatOne(t, disk, "data", "i", "kept")
	watched, survivors := crashAtEachStep(disk)
	expect.NoError(t, mustOpen(t, "data", watched).Close())

	for step, survivor := range *survivors {
		e := mustOpen(t, "data", survivor)
		value, _ := e.Get([]byte("i"))
		dir := &directory{fs: survivor.CrashClone(vfs.CrashCloneCfg{}), path: "data"}
		expect.NoError(t, errors.Join(dir.checkFormat(), e.Close()))
		if string(value) != "kept" || dir.format != store.FormatVersion {
			t.Fatalf("after a crash at step %d, the directory is in format %d and holds %q", step, dir.format, value)
		}
	}
}
