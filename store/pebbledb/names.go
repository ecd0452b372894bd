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

// numberOf is 0 for a file whose name has none.
func numberOf(path string) fileNumber {
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	number, _ := strconv.ParseUint(strings.TrimPrefix(name, manifestPrefix), 10, 64)
	return fileNumber(number)
}

// inPebble is a file's path within the data directory, by which messages call it.
func inPebble(name string) string { return filepath.Join(pebbleFolder, name) }

func logName(log fileNumber) string     { return inPebble(fmt.Sprintf("%06d.log", log)) }
func tableName(table fileNumber) string { return inPebble(fmt.Sprintf("%06d.sst", table)) }
func blobName(blob fileNumber) string   { return inPebble(fmt.Sprintf("%06d.blob", blob)) }
