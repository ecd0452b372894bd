package pebbledb

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

const manifestPrefix = "MANIFEST-"

// fileNumber is the number in the name of one of Pebble's files.
type fileNumber uint64

// numberOf returns the number in a file's name, or 0 if there is none.
func numberOf(path string) fileNumber {
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	number, _ := strconv.ParseUint(strings.TrimPrefix(name, manifestPrefix), 10, 64)
	return fileNumber(number)
}

// isDataFile reports whether a file is a table or a blob file.
func isDataFile(name string) bool {
	return filepath.Ext(name) == ".sst" || filepath.Ext(name) == ".blob"
}

// inPebble is the path of one of Pebble's files within the data directory. Error messages name files by that path.
func inPebble(name string) string { return filepath.Join(pebbleFolder, name) }

func logName(log fileNumber) string     { return inPebble(fmt.Sprintf("%06d.log", log)) }
func tableName(table fileNumber) string { return inPebble(fmt.Sprintf("%06d.sst", table)) }
func blobName(blob fileNumber) string   { return inPebble(fmt.Sprintf("%06d.blob", blob)) }
