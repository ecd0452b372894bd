package pebbledb

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/cockroachdb/pebble/v2"
)

// damage is proof that a file is not as the engine left it.
type damage struct{ file, what string }

func (d damage) Error() string { return "its file " + d.file + " " + d.what }

// Is makes damage one of Pebble's corruption errors.
func (d damage) Is(target error) bool { return target == pebble.ErrCorruption }

func damaged(file, format string, args ...any) error {
	return damage{file: file, what: fmt.Sprintf(format, args...)}
}

func missing(file string) error { return damaged(file, "is missing") }

// missingIfAbsent turns the error of opening a file that must exist into damage, if the file does not.
func missingIfAbsent(file string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return missing(file)
	}
	return err
}

// fileInError finds the number by which Pebble's errors call a table or a blob file. The path that some of them
// come with is no use: for a blob file, it is that of the table which refers to it.
var fileInError = regexp.MustCompile(`(?:file|table) (\d{6,})`)

// nameDamagedFile adds to one of Pebble's errors the name of the table or blob file that the error is about.
func nameDamagedFile(dir *directory, err error) error {
	found := fileInError.FindStringSubmatch(err.Error())
	if found == nil {
		return err
	}
	for _, name := range []string{tableName(numberOf(found[1])), blobName(numberOf(found[1]))} {
		if _, statErr := dir.fs.Stat(dir.join(name)); statErr == nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return err
}
