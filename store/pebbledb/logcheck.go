package pebbledb

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2/batchrepr"
)

const (
	logBlockBytes = 32 << 10
	// A chunk's header is its checksum (4 bytes), length (2), kind (1), the log's number (4) and the synced offset (8).
	chunkLengthAt, chunkKindAt, chunkNumberAt, chunkOffsetAt = 4, 6, 7, 11
	chunkHeaderBytes                                         = 19
	// A log that Pebble has closed ends in a header of an older kind, without the offset, that bears the next number.
	trailerKind, trailerBytes = 5, 11
	// A batch is one whole chunk, or begins with a first one.
	wholeKind, firstKind = 9, 10
	// firstLog is the number that a new database gives its first log.
	firstLog = 2
	// offsetsAsProof is how many different synced offsets after a bad chunk prove damage; see logScan.syncedPastEnd.
	offsetsAsProof = 3
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// sequence is the number that Pebble gives each key that is written. They rise by one, and none is 0.
type sequence uint64

// logScan describes a write-ahead log: how much of it Pebble will replay, and what lies beyond that.
type logScan struct {
	name string
	// length is where the good chunks at the start of the file end.
	length int64
	// ended says that the last good chunk is the trailer.
	ended bool
	// torn says that what follows is more than zeros or an earlier log's remains, or that nothing follows.
	// logFile keeps every log longer than what it has synced, so the second may be a file that was cut short.
	torn bool
	// resumes says that a good chunk follows the bad one.
	resumes bool
	// syncedPastEnd proves that this is no torn write. Each chunk gives an offset that changes only when a sync has
	// ended, and syncs run one at a time. So if it changes twice in the chunks after a bad one, the second of those
	// syncs began after the bad chunk was written. Pebble's own check trusts the offset's value, which leaves out every
	// write that fills a block, and so falls ever further behind.
	syncedPastEnd bool
	// firstSequence is that of the first batch, and nextSequence follows the last. Both are 0 if there is no batch.
	firstSequence, nextSequence sequence
}

// scanLog reads a whole write-ahead log, one block at a time.
func scanLog(file io.Reader, number fileNumber) (logScan, error) {
	s := logScanner{number: binary.LittleEndian.AppendUint32(nil, uint32(number))}
	s.name = logName(number)
	s.trailer = binary.LittleEndian.AppendUint32([]byte{chunkKindAt: trailerKind}, uint32(number)+1)
	block := make([]byte, logBlockBytes)
	for !s.ended {
		n, err := io.ReadFull(file, block)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return logScan{}, err
		}
		s.read(block[:n])
		if n < logBlockBytes {
			break
		}
	}
	return s.logScan, nil
}

// logScanner builds a logScan.
type logScanner struct {
	logScan
	// number is the log's number as its chunks encode it, and trailer the bytes that end the log.
	number, trailer []byte
	// batchHeader is as much of the current batch's header as has been read. The end of a block may divide the header.
	batchHeader []byte
	// pastEnd says that a chunk was bad.
	pastEnd bool
	// offsets counts the different synced offsets in the good chunks after the bad one, and synced is the last of them.
	offsets int
	synced  uint64
}

// read scans one block. From the first bad chunk on, it only gathers evidence of whether the log is torn or damaged.
func (s *logScanner) read(block []byte) {
	beyond := block
	if !s.pastEnd {
		block = s.readGood(block)
		beyond = s.afterBadChunk(block)
	}
	if s.pastEnd {
		s.torn = s.torn || s.holdsChunk(block)
		s.resumes = s.resumes || s.holdsChunk(beyond)
		s.countSyncsPastEnd(block)
	}
}

// readGood consumes the good chunks at the start of a block, and returns what is left.
func (s *logScanner) readGood(block []byte) []byte {
	whole := len(block) == logBlockBytes
	for size := s.goodChunk(block); size > 0; size = s.goodChunk(block) {
		s.noteBatch(block[:size])
		s.length += int64(size)
		block = block[size:]
	}
	switch {
	case whole && len(block) < chunkHeaderBytes && bytes.Equal(block, zeros[:len(block)]):
		s.length += int64(len(block)) // A block is padded where no header fits.
	case bytes.HasPrefix(block, s.trailer):
		s.length += trailerBytes
		s.ended = true
	default:
		s.pastEnd = true
		s.torn = len(block) < chunkHeaderBytes || s.isDamagedChunk(block)
	}
	return block
}

// noteBatch takes the sequence numbers from a good chunk that completes a batch's header.
func (s *logScanner) noteBatch(chunk []byte) {
	if kind := chunk[chunkKindAt]; kind == wholeKind || kind == firstKind {
		s.batchHeader = s.batchHeader[:0]
	}
	payload := chunk[chunkHeaderBytes:]
	s.batchHeader = append(s.batchHeader, payload[:min(len(payload), batchrepr.HeaderLen-len(s.batchHeader))]...)
	if header, whole := batchrepr.ReadHeader(s.batchHeader); whole {
		s.firstSequence = cmp.Or(s.firstSequence, sequence(header.SeqNum))
		s.nextSequence = sequence(header.SeqNum) + sequence(header.Count)
	}
}

// afterBadChunk skips the bad chunk that data begins with, if its header was written. A user's value in that chunk may
// itself look like a chunk.
func (s *logScanner) afterBadChunk(data []byte) []byte {
	if !s.hasLogNumber(data) {
		return data
	}
	return data[min(chunkSize(data), len(data)):]
}

// isDamagedChunk reports whether data begins with a bad chunk of this log: either the chunk has the log's number, or the
// number is all that is wrong with it.
func (s *logScanner) isDamagedChunk(data []byte) bool {
	return s.hasLogNumber(data) || s.goodChunk(slices.Concat(data[:chunkNumberAt], s.number, data[chunkOffsetAt:])) > 0
}

// holdsChunk reports whether a good chunk starts anywhere in data. Such a chunk might be part of a user's value, so it is no
// proof of damage.
func (s *logScanner) holdsChunk(data []byte) bool {
	for len(data) >= chunkHeaderBytes {
		at := bytes.Index(data[chunkNumberAt:], s.number)
		if at < 0 {
			return false
		}
		if s.goodChunk(data[at:]) > 0 {
			return true
		}
		data = data[at+1:]
	}
	return false
}

// countSyncsPastEnd counts the synced offsets in the good chunks after a bad one. It walks on for as long as the headers
// have this log's number.
func (s *logScanner) countSyncsPastEnd(data []byte) {
	for ; s.hasLogNumber(data) && chunkSize(data) <= len(data); data = data[chunkSize(data):] {
		synced := binary.LittleEndian.Uint64(data[chunkOffsetAt:])
		if s.goodChunk(data) > 0 && (s.offsets == 0 || synced > s.synced) {
			s.offsets++
			s.synced = synced
		}
	}
	s.syncedPastEnd = s.offsets >= offsetsAsProof
}

func (s *logScanner) hasLogNumber(data []byte) bool {
	return len(data) >= chunkHeaderBytes && bytes.Equal(data[chunkNumberAt:chunkOffsetAt], s.number)
}

// goodChunk returns the size of the chunk that data begins with, or 0 unless that is a chunk of this log with a good
// checksum.
func (s *logScanner) goodChunk(data []byte) int {
	if !s.hasLogNumber(data) {
		return 0
	}
	size := chunkSize(data)
	if size > len(data) || binary.LittleEndian.Uint32(data) != pebbleChecksum(data[chunkKindAt:size]) {
		return 0
	}
	return size
}

func chunkSize(header []byte) int {
	return chunkHeaderBytes + int(binary.LittleEndian.Uint16(header[chunkLengthAt:]))
}

// pebbleChecksum is the masked CRC-32C that Pebble uses in all its files.
func pebbleChecksum(covered []byte) uint32 {
	sum := crc32.Checksum(covered, castagnoli)
	return (sum>>15 | sum<<17) + 0xa282ead8
}
