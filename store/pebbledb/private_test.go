package pebbledb

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/shardd/shardd/internal/test/expect"
)

func TestEveryFileIsPrivateToItsOwner(t *testing.T) {
	path := t.TempDir()
	each := func(visit func(name string, mode fs.FileMode)) {
		expect.NoError(t, filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
			if err == nil {
				visit(name, info.Mode())
			}
			return err
		}))
	}
	for _, was := range []string{"an empty directory", "a directory with data"} {
		each(func(name string, mode fs.FileMode) { expect.NoError(t, os.Chmod(name, mode|0o055)) })
		e, err := Open(path, Options{Memory: 1})
		expect.NoError(t, err)
		e.Space() // This makes the ballast.
		b := e.NewBatch(0)
		b.Set([]byte("u"), make([]byte, 2000))
		b.Commit(true)
		expect.NoError(t, e.db.Flush())
		expect.NoError(t, e.Close())
		each(func(name string, mode fs.FileMode) {
			if mode&groupAndOtherBits != 0 {
				t.Errorf("in %s that all could read, %s has the mode %v", was, name, mode)
			}
		})
	}
}
