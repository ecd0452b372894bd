package pebbledb

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestEveryFileIsPrivateToItsOwner(t *testing.T) {
	path := t.TempDir()
	each := func(visit func(name string, mode fs.FileMode)) {
		must(t, filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
			if err == nil {
				visit(name, info.Mode())
			}
			return err
		}))
	}
	for _, was := range []string{"an empty directory", "a directory with data"} {
		each(func(name string, mode fs.FileMode) { must(t, os.Chmod(name, mode|0o055)) })
		e, err := Open(path, Options{Memory: 1})
		must(t, err)
		e.Space() // This makes the ballast.
		b := e.NewBatch(0)
		b.Set([]byte("u"), make([]byte, 2000))
		b.Commit(true)
		must(t, e.db.Flush())
		must(t, e.Close())
		each(func(name string, mode fs.FileMode) {
			if mode&othersRights != 0 {
				t.Errorf("in %s that all could read, %s has the mode %v", was, name, mode)
			}
		})
	}
}
