package pebbledb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// Pebble takes a bad chunk in its newest log for a torn write, and drops all from there on, unless a chunk in a later
// block says that the log was synced past it. But the offset that chunks give leaves out every write that fills a block.
// It falls ever further behind, and under large writes damage to most of the log would pass.
//
// That offset does change only when a sync has ended, and syncs run one at a time. So if it changes twice in the chunks
// after a bad one, the second of those syncs began after the bad chunk was written, and no power cut can have torn that.

const (
	logBlockBytes = 32 << 10
	// A chunk's header is its checksum (4 bytes), length (2), kind (1), the log's number (4) and the synced offset (8).
	chunkHeaderBytes = 19
	// offsetsAsProof is how many different ones make two changes.
	offsetsAsProof = 3
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checkNewestLog fails if synced writes in it are damaged. Pebble itself lets nothing pass in the older logs.
func checkNewestLog(disk vfs.FS, folder string) error {
	logs, err := wal.Scan(wal.Dir{FS: disk, Dirname: folder})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || len(logs) == 0 {
		return err
	}
	newest := logs[len(logs)-1]
	_, path := newest.SegmentLocation(0)
	file, err := disk.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := checkLog(file, uint32(newest.Num)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func checkLog(file io.Reader, number uint32) error {
	check, block := logCheck{number: number, firstBad: -1}, make([]byte, logBlockBytes)
	for start := int64(0); ; start += logBlockBytes {
		n, err := io.ReadFull(file, block)
		if check.read(block[:n], start); check.offsets >= offsetsAsProof {
			return fmt.Errorf("%w: the chunk at byte %d was synced, and cannot be read", pebble.ErrCorruption, check.firstBad)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

type logCheck struct {
	number   uint32
	firstBad int64
	// offsets counts the different ones in the good chunks since firstBad, of which synced is the last.
	offsets int
	synced  uint64
}

// read goes on past a bad chunk as long as its header looks like one of this log's.
func (c *logCheck) read(block []byte, start int64) {
	for at := 0; len(block)-at >= chunkHeaderBytes; {
		rest := block[at:]
		size := chunkHeaderBytes + int(binary.LittleEndian.Uint16(rest[4:]))
		ours := binary.LittleEndian.Uint32(rest[7:]) == c.number && size <= len(rest)
		good := ours && binary.LittleEndian.Uint32(rest) == chunkChecksum(rest[6:size])
		switch synced := binary.LittleEndian.Uint64(rest[11:]); {
		case !good && c.firstBad < 0:
			c.firstBad = start + int64(at)
		case good && c.firstBad >= 0 && (c.offsets == 0 || synced > c.synced):
			c.offsets, c.synced = c.offsets+1, synced
		}
		if !ours {
			return
		}
		at += size
	}
}

func chunkChecksum(covered []byte) uint32 {
	sum := crc32.Checksum(covered, castagnoli)
	return (sum>>15 | sum<<17) + 0xa282ead8
}
