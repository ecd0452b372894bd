package pebbledb

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/record"
)

// An edit of the manifest is a series of tagged fields. These come first, if it has them.
const (
	comparerTag       = 1
	oldestLogTag      = 2
	nextFileTag       = 3
	lastSequenceTag   = 4
	createdBackingTag = 105
	removedBackingTag = 106
)

// manifestScan describes a manifest as Pebble will read it.
type manifestScan struct {
	name string
	// length is where its last good record ends, and torn says that something follows.
	length int64
	torn   bool
	// oldestLog is the first log that has not been flushed.
	oldestLog fileNumber
	// nextSequence follows every sequence number that had been given out at the last edit, to batches and to ingestions.
	nextSequence sequence
}

// checkManifest requires the manifest to be readable as far as it was synced. A manifest that is newer than the sync point's
// is accepted: a crash came before its sync point was recorded, and so before any use of it.
func (c *startupCheck) checkManifest(name string) (manifestScan, error) {
	synced := c.state.Manifest
	if numberOf(name) < synced.File {
		return manifestScan{}, missing(inPebble(fmt.Sprintf("marker.manifest.*.%s%06d", manifestPrefix, synced.File)))
	}
	data, err := readFile(c.dir.fs, c.dir.join(name), nil)
	if err != nil {
		return manifestScan{}, missingIfAbsent(name, err)
	}
	manifest := scanManifest(name, data)
	if numberOf(name) == synced.File && manifest.length < synced.Length {
		return manifestScan{}, shorterThanSynced(name, manifest.length, synced.Length)
	}
	if manifest.length == 0 {
		return manifestScan{}, damaged(name, "has no record that can be read")
	}
	return manifest, nil
}

// scanManifest reads a manifest's edits, up to the first bad record.
func scanManifest(name string, data []byte) manifestScan {
	scan := manifestScan{name: name}
	records := record.NewReader(bytes.NewReader(data), 0)
	for {
		var edit []byte
		next, err := records.Next()
		if err == nil {
			edit, err = io.ReadAll(next)
		}
		if err != nil {
			scan.torn = scan.length < int64(len(data))
			return scan
		}
		scan.length = records.Offset()
		scan.noteEdit(edit)
	}
}

// noteEdit reads an edit's leading fields, up to the first that it does not know.
func (s *manifestScan) noteEdit(edit []byte) {
	fields := bytes.NewBuffer(edit)
	next := func() uint64 {
		value, _ := binary.ReadUvarint(fields) // The edit has passed its checksum, and 0 is no tag.
		return value
	}
	for {
		switch next() {
		case comparerTag:
			fields.Next(int(next()))
		case oldestLogTag:
			s.oldestLog = max(s.oldestLog, fileNumber(next()))
		case nextFileTag, removedBackingTag:
			next()
		case createdBackingTag:
			next() // its number
			next() // its size
		case lastSequenceTag:
			s.nextSequence = max(s.nextSequence, sequence(next())+1)
		default:
			return
		}
	}
}
