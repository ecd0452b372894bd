package pebbledb

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/shardd/shardd/internal/test/expect"
	"github.com/shardd/shardd/store"
)

func FuzzFormatFile(f *testing.F) {
	for _, version := range []int{-1, 0, 1, store.FormatVersion, store.FormatVersion + 1} {
		f.Add(fmt.Sprintf(formatLine, version))
	}
	f.Fuzz(func(t *testing.T, text string) {
		disk := vfs.NewMem()
		file, err := disk.Create(formatFile, vfs.WriteCategoryUnspecified)
		expect.NoError(t, err)
		_, err = file.Write([]byte(text))
		expect.NoError(t, errors.Join(err, file.Close()))
		dir := &directory{fs: disk}
		err = dir.checkFormat()
		known := dir.format >= 1 && dir.format <= store.FormatVersion && strings.Contains(text, strconv.Itoa(dir.format))
		if err == nil && !known || err != nil && !errors.Is(err, ErrRefused) {
			t.Fatalf("%q gives %v", text, err)
		}
	})
}
